"""Compiled kernels, and the bound on their error."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from numpy.polynomial import chebyshev
from scipy import stats

from uat_jax import Measure, MeasureTransformer, causal, targets, worst_case
from uat_jax.analysis import certificate, certify, compile_kernel, spectrum
from uat_jax.analysis.factorization import silu_derivatives
from uat_jax.analysis.kernels import Kernel, chebyshev_nodes
from uat_jax.layers.feedforward import Affine

CDF = targets.SmoothedCDF()


def cdf_kernel(x, y):
    return stats.norm.cdf(x[:, None], y, 0.25)


def integral(kernel):
    """The in-context map of a kernel, which takes all x and all y and gives (x, y, outputs)."""
    return causal(lambda mu, x: jnp.einsum("xyo,y->xo", kernel(x, mu.points), mu.weights))


def random_kernel(seed, d, d_out):
    """A sum of waves, for NumPy or JAX."""
    rng = np.random.default_rng(seed)
    a, b = 1.5 / d * rng.normal(size=(2, d, 6))
    phases, sizes = rng.uniform(0, 7, 6), rng.normal(size=(6, d_out)) / 3
    return lambda x, y, xp=jnp: xp.cos((x @ a)[:, None] + y @ b + phases) @ sizes


def in_numpy(model, points, seen):
    """The model at its atoms. `seen` holds each atom's weights on the others."""

    def affine(layer, z):
        return z @ np.asarray(layer.kernel[...]) + np.asarray(layer.bias[...])

    z = affine(model.lift, points)
    for block in model.blocks:
        heads = block.attention
        assert not np.any(heads.query[...])
        z = z + seen @ (z @ np.asarray(heads.value[...])[:, 0].T) @ np.asarray(heads.out)[..., 0]
        hidden = affine(block.mlp.layers[0], z)
        z = z + affine(block.mlp.layers[1], hidden / (1 + np.exp(-hidden)))
    return affine(model.readout, z)


def largest_error(model, kernel, sizes):
    """On masked contexts with uneven weights, tied times, and atoms on the boundary."""
    rng, errors = np.random.default_rng(0), []
    for n in sizes:
        points = rng.uniform(-1.2, 1.2, (n, model.d)).clip(-1, 1)
        seen = rng.exponential(size=n) ** 8 * ((times := rng.integers(0, n, n)) <= times[:, None])
        seen /= seen.sum(1, keepdims=True)
        rows = rng.permutation(n)[:256]
        truth = np.einsum("xy,xyo->xo", seen[rows], kernel(points[rows], points))
        errors.append(np.linalg.norm(in_numpy(model, points, seen)[rows] - truth, axis=1).max())
    return max(errors)


def test_the_spectrum_of_a_kernel_of_legendre_polynomials(x64):
    def kernel(x, y):  # √3 x and √5 (3x² − 1)/2 have the norm 1.
        x = x[:, None]
        return 2 + 0.5 * 3 * x * y + 0.1 * 5 * (3 * x**2 - 1) * (3 * y**2 - 1) / 4

    np.testing.assert_allclose(spectrum(integral(kernel))[:4], [2, 0.5, 0.1, 0], atol=1e-12)


def test_a_gaussians_spectrum_in_the_plane_holds_the_products_of_that_on_the_line():
    line = spectrum(targets.KernelDensity(), 1)[:20]
    products = np.sort(np.outer(line, line).ravel())[::-1]
    np.testing.assert_allclose(spectrum(targets.KernelDensity(), 2)[:40], products[:40], rtol=1e-8)


@pytest.mark.parametrize(("depth", "most"), [(12, 1e-4), (16, 1e-6)])
def test_the_cdf_is_certified_at_the_theorem_size(x64, depth, most):
    model = compile_kernel(CDF, 1, depth)
    lower, upper, assumption = certify(model, CDF)
    assert (type(model), model.width, model.depth) == (MeasureTransformer, 4, depth)
    assert spectrum(CDF)[depth + 1] < lower < upper < min(most, 3 * lower)
    assert lower / 3 < largest_error(model, cdf_kernel, [1, 2, 64, 512]) < upper
    assert not assumption


def test_float32_is_compiled_for_its_own_rounding():
    model = compile_kernel(CDF, 1, 12)
    x = np.linspace(-1, 1, 201)[:, None]
    found = jax.jit(jax.vmap(lambda y: model(Measure(y[None]), x), out_axes=1))(x)
    assert found.dtype == np.float32
    assert np.abs(found - cdf_kernel(x, x)).max() < min(1e-4, certify(model, CDF).upper)


@pytest.mark.parametrize(
    ("seed", "d", "d_out", "depth", "mlp_dim"),
    [
        (0, 1, 1, 3, 16),
        (1, 1, 2, 3, 64),
        pytest.param(2, 1, 1, 9, 48, marks=pytest.mark.slow),
        pytest.param(3, 2, 2, 4, 128, marks=pytest.mark.slow),
    ],
)
def test_no_context_passes_the_bound_of_a_random_kernel(x64, seed, d, d_out, depth, mlp_dim):
    kernel = random_kernel(seed, d, d_out)
    model = compile_kernel(target := integral(kernel), d, depth, mlp_dim)
    lower, upper, assumption = certify(model, target, d)
    sampled = largest_error(model, lambda x, y: kernel(x, y, np), [1, 2, 7, 4096])
    searched = worst_case(
        model, target, d=d, n=4, key=jax.random.key(seed), masked=True, starts=16, steps=60
    )
    assert lower / 2 < max(sampled, searched.error) < upper < 10 * lower
    assert "polynomial" in assumption


@pytest.mark.parametrize("seed", range(4))
def test_the_bound_follows_changed_weights(x64, seed):
    model, rng = compile_kernel(CDF, 1, 6, 32), np.random.default_rng(seed)
    before = certify(model, CDF).upper
    first, second = model.blocks[seed].mlp.layers
    # The units after the fourth, which clear nothing. A larger gain on p makes them nonlinear.
    first.kernel[...] = first.kernel[...].at[2, 4:].multiply(1 + 10.0**seed)
    second.kernel[...] = second.kernel[...].at[4:, 3].add(0.01 * rng.normal(size=28))
    error = largest_error(model, cdf_kernel, [1, 1, 2, 3, 16, 512])
    assert before < error < certify(model, CDF).upper


def test_a_change_to_any_weight_gets_a_true_bound_or_a_refusal(x64):
    graph, state = nnx.split(compile_kernel(CDF, 1, 2, 8))
    leaves, structure = jax.tree.flatten(state)
    rng, x, refusals = np.random.default_rng(0), np.linspace(-1, 1, 41)[:, None], []
    two_atoms = jax.vmap(lambda f, y: f(Measure(y, np.array([1.0, 3])), x), (None, 0))
    pairs = rng.uniform(-1, 1, (64, 2, 1))
    answers, truth = jax.jit(two_atoms), np.asarray(two_atoms(CDF, pairs))
    for i, leaf in enumerate(leaves):
        changed = np.array(leaf)
        changed.flat[rng.integers(leaf.size)] += 0.7
        state = jax.tree.unflatten(structure, [*leaves[:i], jnp.asarray(changed), *leaves[i + 1 :]])
        try:
            upper = certify(model := nnx.merge(graph, state), CDF).upper
        except ValueError as error:
            refusals.append(str(error))
        else:
            assert np.abs(answers(model, pairs) - truth).max() < upper
    assert 0 < len(refusals) < len(leaves)
    assert all("cannot bound this model" in refusal for refusal in refusals)


def test_a_tolerance_finds_the_least_depth(x64):
    model = compile_kernel(CDF, tolerance=1e-2)
    assert certify(model, CDF).upper <= 1e-2
    assert certify(compile_kernel(CDF, 1, model.depth - 1), CDF).upper > 1e-2


def test_a_tolerance_out_of_reach_says_what_was_reached():
    with pytest.raises(ValueError, match=r"out of reach.*error was about \d.*jax_enable_x64"):
        compile_kernel(CDF, mlp_dim=32, tolerance=1e-9)


@pytest.mark.slow
def test_three_dimensions_compile_and_have_no_certificate(x64):
    kernel = random_kernel(0, 3, 1)
    model = compile_kernel(integral(kernel), 3, 14, 256)
    assert largest_error(model, lambda x, y: kernel(x, y, np), [1, 8, 64]) < 1e-2
    with pytest.raises(ValueError, match="at most 2"):
        certify(model, integral(kernel), 3)


def ignoring_the_mask(mu, x, t=None):
    return CDF(Measure(mu.points, mu.weights), x)


@pytest.mark.parametrize(
    "target", [targets.Standardize(), targets.Score(), targets.TokenCount(), ignoring_the_mask]
)
def test_a_target_that_is_not_linear_is_refused(target):
    with pytest.raises(ValueError, match="not linear in μ"):
        spectrum(target)


def test_a_model_with_random_weights_is_refused():
    with pytest.raises(ValueError, match="cannot bound this model"):
        certify(MeasureTransformer(1, 1, 2, rngs=nnx.Rngs(0)), CDF)


@pytest.mark.parametrize(
    "target", [CDF, targets.KernelDensity(), targets.MaternDensity(), targets.MeanFieldForce()]
)
@pytest.mark.parametrize("degree", [8, 20])
def test_a_polynomial_comes_as_near_as_the_target_declares(target, degree):
    x, y = chebyshev_nodes(400), np.linspace(-1, 1, 9)[:, None]
    values = Kernel(target, 1)(x[:, None], y)[:, 0]
    fitted = chebyshev.chebval(x, chebyshev.chebfit(x, values, degree)).T
    assert np.abs(fitted - values).max() < certificate._declared_error(target, 1)(degree)


def test_the_constants_of_silu(x64):
    z, function, derivatives = np.linspace(-20, 20, 4001), jax.nn.silu, []
    for _ in range(5):
        derivatives.append(jax.jit(jax.vmap(function))(z))
        function = jax.grad(function)
    np.testing.assert_allclose(list(silu_derivatives(z)), derivatives[:4], atol=1e-12)
    assert -derivatives[0].min() < certificate._SILU_DIP
    assert np.abs(derivatives[1]).max() < certificate._SILU_SLOPE
    assert np.abs(derivatives[4]).max() <= certificate._SILU_FOURTH_DERIVATIVE + 1e-15
    strip = z[:, None] + 1j * np.linspace(0, certificate._STRIP, 50)
    assert np.abs(1 / (1 + np.exp(-strip))).max() <= 1 / np.sin(certificate._STRIP)


@pytest.mark.parametrize("part", ["norm", "mlp"])
def test_a_model_with_another_layer_is_refused(part):
    model = compile_kernel(CDF, 1, 2, 8)
    if part == "norm":
        model.blocks[1].attention_norm = jnp.tanh
    else:
        model.blocks[1].mlp.layers.append(Affine(4, 4, rngs=nnx.Rngs(0)))
    with pytest.raises(ValueError, match="layers has been replaced"):
        certify(model, CDF)


def test_a_model_in_float64_has_no_bound_where_it_would_compute_in_float32():
    with jax.enable_x64(True):
        model = compile_kernel(CDF, 1, 2, 8)
    with pytest.raises(ValueError, match="jax_enable_x64"):
        certify(model, CDF)


def test_too_sharp_a_kernel_is_refused():
    with pytest.raises(ValueError, match="too sharp"):
        certify(compile_kernel(CDF, 1, 2, 8), targets.SmoothedCDF(1e-5))

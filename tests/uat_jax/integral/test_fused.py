"""What is particular to the C kernel. test_attend.py holds it to the other methods' tests."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import reference
from tests.children import ROOT
from uat_jax import attend
from uat_jax.integral import fused

from .test_attend import assert_close, both_passes, inputs, problem


def test_auto_takes_it_where_it_was_tuned():
    text = both_passes.lower("auto", *problem(0, 128, 128, 16, True)).as_text()
    assert ("uat_jax_forward" in text) == ("uat_jax_backward" in text) == fused.TUNED


@settings(max_examples=12)
@given(
    sizes=st.tuples(st.integers(1, 300), st.integers(1, 140), *[st.integers(1, 35)] * 2),
    weighted=st.booleans(),
    masked=st.booleans(),
)
def test_any_sizes_and_float_times_equal_numpy(sizes, weighted, masked):
    (m, n, k, dv), rng = sizes, np.random.default_rng(0)
    g, (q, keys, v) = rng.normal(size=(m, 2, dv)), inputs(0, m, n, k=k, dv=dv)
    clock = np.float32([-np.inf, -3e9, -1.5, -1.25, -0.0, 0.0, 1e-30, 2, np.inf])
    times = (rng.choice(clock, m), rng.choice(clock, n)) if masked else ()
    weights = rng.random(n) if weighted else None
    found = both_passes("fused", g, q, keys, v, weights, *times)
    expected = reference.both_passes(g, q, keys, v, weights if weighted else np.ones(n), *times)
    assert_close(found[: 4 + weighted], expected[: 4 + weighted], 1e-5)


def test_its_exponential_is_exact_to_rounding():
    scores = np.linspace(-80, 0, 20001, dtype=np.float32)
    keys = np.float32([0, 1]).reshape(2, 1, 1)
    found = attend(scores.reshape(-1, 1, 1), keys, keys, method="fused")
    np.testing.assert_allclose(found.ravel(), 1 / (1 + np.exp(-scores.astype(float))), rtol=4e-7)


def test_calls_from_many_threads_end_and_agree_to_the_bit():
    arguments = jax.device_put(problem(0, 600, 600, 4, True))
    with ThreadPoolExecutor(2 * os.cpu_count() + 2) as pool:
        calls = [pool.submit(both_passes, "fused", *arguments) for _ in range(40)]
        first, *others = (jax.device_get(call.result(120)) for call in calls)
    for other in others:
        np.testing.assert_equal(other, first)


def test_an_exported_program_does_without_it():
    arguments = problem(0, 128, 128, 4, True)
    exported = jax.export.export(jax.jit(lambda *a: both_passes("fused", *a)))(*arguments)
    assert "uat_jax_forward" not in exported.mlir_module()
    assert_close(exported.call(*arguments), reference.both_passes(*arguments), 1e-5)


def test_a_hessian_product_equals_that_of_blocked():
    q, k, v = (np.float32(a) for a in inputs(0, 70, 70, k=2))

    def product(method):
        gradient = jax.grad(lambda q: (attend(q, k, v, method=method) ** 2).sum())
        return jax.jit(lambda q: jax.jvp(gradient, (q,), (k,)))(q)

    assert_close(product("fused"), product("dense"), 1e-5)


@pytest.mark.parametrize(
    ("compiler", "reason"), [("no-such-cc", "no C compiler"), ("false", "failed")]
)
def test_without_a_compiler_auto_goes_on(monkeypatch, compiler, reason):
    monkeypatch.setenv("CC", compiler)
    monkeypatch.setattr(fused, "obstacle", cache(fused.obstacle.__wrapped__))
    q, k, v = inputs(0, 90 + len(compiler), 90, k=3)  # a shape that nothing has compiled
    assert "uat_jax_forward" not in jax.jit(attend).lower(q, k, v).as_text()
    np.testing.assert_allclose(attend(q, k, v), reference.attend(q, k, v), atol=2e-6)
    with pytest.raises(ValueError, match=reason):
        attend(q, k, v, method="fused")


def test_a_compiler_that_defaults_to_fast_mathematics_is_overruled():
    code = f"import {__name__} as tests; tests.test_its_exponential_is_exact_to_rounding()"
    environment = os.environ | {"CC": "cc -ffast-math"}
    root = ROOT
    subprocess.run([sys.executable, "-c", code], cwd=root, env=environment, check=True, timeout=300)


def test_many_keys_do_not_multiply_the_memory():
    g, q, k = (jax.ShapeDtypeStruct((n, 1, 2), np.float32) for n in (4096, 4096, 2**20))
    compiled = both_passes.lower("fused", g, q, k, k, None).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 96 * 2**20

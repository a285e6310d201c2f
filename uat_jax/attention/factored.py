"""Averages under a kernel Σᵣ φᵣ(q) φᵣ(k), in time and memory linear in the tokens."""

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int, Real

from ..arrays import divide, einsum
from ..measure import Measure
from .pairwise import finite_shift, safe_log


def in_time_order(
    times: Real[Array, " n"], t: Real[Array, " m"]
) -> tuple[Int[Array, " n"], Int[Array, " m"]]:
    """The order of the atoms in time, and how many of them each query sees."""
    order = jnp.argsort(times)
    return order, jnp.searchsorted(times[order], t, side="right")


def average(
    log_q: Float[Array, "m H r"],
    log_k: Float[Array, "n H r"],
    v: Float[Array, "n H dv"],
    mu: Measure,
    t: Real[Array, " m"] | None,
) -> Float[Array, "m H dv"]:
    """Σⱼ wⱼ κ(q, kⱼ) vⱼ / Σⱼ wⱼ κ(q, kⱼ), from the logarithms of the features.

    Each feature's sum is shifted by its own largest exponent so far. One shift for the whole
    context would let a large late key round every earlier one to 0.
    """
    exponents = log_k + safe_log(mu.weights)[:, None, None]
    v = jnp.concatenate([v, jnp.ones_like(v[..., :1])], -1)  # The last column sums the mass.
    if t is None or mu.times is None:
        top = jax.lax.stop_gradient(exponents).max(0, keepdims=True)
        sums = einsum("nhr,nhv->hrv", jnp.exp(exponents - finite_shift(top)), v)
        totals = einsum("mhr,hrv->mhv", _shares(log_q + top), sums)
    else:
        order, count = in_time_order(mu.times, t)
        top, sums = _running_sums(exponents[order], v[order])
        last = jnp.maximum(count - 1, 0)
        top = jnp.where(count[:, None, None] > 0, top[last], -jnp.inf)
        totals = (_shares(log_q + top)[..., None] * sums[last]).sum(2)
    return divide(totals[..., :-1], totals[..., -1:])


def _shares(exponents: Float[Array, "m H r"]) -> Float[Array, "m H r"]:
    return jnp.exp(exponents - finite_shift(exponents.max(-1, keepdims=True)))


def _running_sums(
    exponents: Float[Array, "n H r"], v: Float[Array, "n H dv"]
) -> tuple[Float[Array, "n H r"], Float[Array, "n H r dv"]]:
    """topᵢ = max_{j ≤ i} exponentsⱼ, and Σ_{j ≤ i} exp(exponentsⱼ − topᵢ) vⱼ."""
    top = jax.lax.cummax(jax.lax.stop_gradient(exponents))
    shift = finite_shift(top)
    decay = jnp.exp(jnp.concatenate([top[:1], top[:-1]]) - shift)[..., None]
    terms = jnp.exp(exponents - shift)[..., None] * v[:, :, None]

    def join(early: tuple[Array, Array], late: tuple[Array, Array]) -> tuple[Array, Array]:
        return early[0] * late[0], early[1] * late[0] + late[1]

    def step(total: Array, item: tuple[Array, Array]) -> tuple[Array, Array]:
        total = total * item[0] + item[1]
        return total, total

    if jax.default_backend() == "cpu":  # A parallel scan only adds passes over memory there.
        return top, jax.lax.scan(step, jnp.zeros_like(terms[0]), (decay, terms))[1]
    return top, jax.lax.associative_scan(join, (decay, terms))[1]

"""The formulas in plain float64 NumPy."""

import numpy as np


def attend(q, k, v, weights=None, query_times=None, key_times=None):
    q, k, v = (np.asarray(a, np.float64) for a in (q, k, v))
    weights = np.ones(len(k)) if weights is None else np.asarray(weights, np.float64)
    out = np.zeros((len(q), *v.shape[1:]))
    for i in range(len(q)):
        seen = weights > 0
        if key_times is not None:
            seen &= np.asarray(key_times) <= query_times[i]
        for h in range(q.shape[1] if seen.any() else 0):
            scores = k[seen, h] @ q[i, h] / np.sqrt(q.shape[2])
            kernel = weights[seen] * np.exp(scores - scores.max())
            out[i, h] = kernel @ v[seen, h] / kernel.sum()
    return out


def both_passes(g, q, k, v, weights, query_times=None, key_times=None):
    """Attention, and the gradients of ⟨g, attention⟩ in q, k, v and the weights."""
    present, scale = weights > 0, q.shape[2] ** -0.5
    q, k, v, g = (a.swapaxes(0, 1) for a in (q, k * present[:, None, None], v, g))
    seen = present if key_times is None else present & (key_times <= query_times[:, None])
    scores = np.where(seen, scale * q @ k.mT, -np.inf)
    p = weights * np.exp(scores - np.nan_to_num(scores.max(-1, keepdims=True)))
    p /= np.maximum(p.sum(-1, keepdims=True), 1e-300)
    out = p @ v
    ds = p * (g @ v.mT - (g * out).sum(-1, keepdims=True))
    arrays = out, scale * ds @ k, scale * ds.mT @ q, p.mT @ g
    return *(a.swapaxes(0, 1) for a in arrays), ds.sum((0, 1)) / np.where(present, weights, 1)


def displacement(layer, y, weights, x, t=None, times=None):
    matrices = (layer.query, layer.key, layer.value, layer.out)
    return sum(
        attend((x @ Q.T)[:, None], (y @ K.T)[:, None], (y @ V.T)[:, None], weights, t, times)[:, 0]
        @ W.T
        for Q, K, V, W in zip(*(np.asarray(m[...]) for m in matrices), strict=True)
    )


def affine(layer, x):
    return x @ np.asarray(layer.kernel[...]) + np.asarray(layer.bias[...])


def mlp(network, x):
    for layer in list(network.layers)[:-1]:
        x = affine(layer, x)
        x = x / (1 + np.exp(-x))
    return affine(network.layers[-1], x)


def context(seed, n=9, d=2, timed=False):
    """Points, uneven weights with some padding, and unsorted times with ties."""
    rng = np.random.default_rng(seed)
    weights = rng.uniform(0.1, 2, n) * (np.arange(n) % 4 != 2)
    times = rng.integers(0, max(2, 2 * n // 3), n).astype(float) if timed else None
    return rng.uniform(-1, 1, (n, d)), weights, times

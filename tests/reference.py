"""The formulas in plain float64 NumPy, one query at a time."""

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

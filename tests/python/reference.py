"""Float64 attention, and the inputs and error measure that the tests share."""

import numpy as np

# The documented bounds on relative L2 error, against float64 over the stored values.
KERNEL_ERROR = {"f32": 1e-5, "f16": 2e-3, "bf16": 1e-2, "fp8": 1e-2, "fib4": 1.5e-2}


def gaussian(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def qkv(seed, tokens, q_heads=4, kv_heads=2, dim=64):
    heads = (q_heads, kv_heads, kv_heads)
    return tuple(gaussian((seed, i), tokens, count, dim) for i, count in enumerate(heads))


def relative_error(actual, expected):
    actual, expected = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    assert actual.shape == expected.shape
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def attention(q, k, v, *, scale=None, causal=True, window=None, softcap=None, sinks=None):
    """Returns the output and the log-sum-exp. Every query must see a key."""
    q, k, v = (np.asarray(x, np.float64) for x in (q, k, v))
    k, v = (np.repeat(x, q.shape[1] // x.shape[1], axis=1) for x in (k, v))
    scores = np.einsum("qhd,khd->qhk", q, k) * (scale or q.shape[2] ** -0.5)
    if softcap:
        scores = softcap * np.tanh(scores / softcap)
    age = np.arange(len(k) - len(q), len(k))[:, None, None] - np.arange(len(k))
    if causal:
        scores = np.where(age >= 0, scores, -np.inf)
    if window:
        scores = np.where(age < window, scores, -np.inf)
    lse = np.logaddexp.reduce(scores, axis=-1)
    if sinks is not None:
        lse = np.logaddexp(lse, np.asarray(sinks, np.float64))
    return np.einsum("qhk,khd->qhd", np.exp(scores - lse[..., None]), v), lse

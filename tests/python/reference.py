"""Float64 attention under every mask, and the inputs and error measure that the tests share."""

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


def ancestry(parents):
    """Marks each draft's ancestors and itself."""
    sees = np.zeros((len(parents), len(parents)), bool)
    for draft in range(len(parents)):
        ancestor = draft
        while ancestor >= 0:
            sees[draft, ancestor] = True
            ancestor = parents[ancestor]
    return sees


def score_bias(
    queries, keys, *, causal=False, window=None, chunk=None, mask=None, tree=None,
    key_ranges=None, alibi_slopes=None, chunk_reveals=False, mask_reveals=False,
):  # fmt: skip
    """Returns what is added to the scores; it broadcasts to [heads, queries, keys]."""
    key_at, query_at = np.arange(keys), np.arange(keys - queries, keys)
    visible = np.ones((1, queries, keys), bool)
    if tree is not None:
        visible[..., keys - queries :] = ancestry(tree)
        query_at = key_at[keys - queries :] = keys - queries + ancestry(tree).sum(1) - 1
    age = query_at[:, None] - key_at
    if causal:
        visible &= age >= 0
    if window:
        visible &= age < window
    if chunk:
        together = query_at[:, None] // chunk == key_at // chunk
        visible = visible | together if chunk_reveals else visible & together
    bias = np.zeros(visible.shape)
    if mask is not None and mask.dtype == bool:
        visible = visible | mask if mask_reveals else visible & mask
    elif mask is not None:
        bias = bias + mask
    if key_ranges is not None:
        visible = visible & np.isin(np.arange(keys), range(*key_ranges))
    if alibi_slopes is not None:
        bias = bias - np.multiply.outer(alibi_slopes, abs(age))
    return np.where(visible, bias, -np.inf)


def masked_attention(q, k, v, *, scale=None, softcap=None, sinks=None, **masks):
    """Returns one sequence's output and log-sum-exp."""
    q, k, v = (np.asarray(x, np.float64).swapaxes(0, 1) for x in (q, k, v))
    k, v = (np.repeat(x, len(q) // len(x), axis=0) for x in (k, v))
    scores = q @ k.swapaxes(1, 2) * (scale or q.shape[2] ** -0.5)
    if softcap:
        scores = softcap * np.tanh(scores / softcap)
    scores = scores + score_bias(q.shape[1], k.shape[1], **masks)
    lse = np.logaddexp.reduce(scores, axis=-1, initial=-np.inf)
    if sinks is not None:
        lse = np.logaddexp(lse, np.asarray(sinks)[:, None])
    weights = np.exp(scores - np.where(np.isneginf(lse), 0, lse)[..., None])
    return (weights @ v).swapaxes(0, 1), lse.T


def attention(q, k, v, *, causal=True, **options):
    """The same with a cache's default, which is causal."""
    return masked_attention(q, k, v, causal=causal, **options)

"""The list of masks that the tests share, and the comparison of their results."""

import numpy as np

from tests.python.reference import KERNEL_ERROR, gaussian, relative_error

SLOPES = [0.25, 0.0625, 0.015625, 0.00390625]
SINKS = [5.0, -1.0, 0.0, 7.0]


def coin_flips(seed, *shape):
    return gaussian(seed, *shape) > 0


# For 4 query heads, as functions of the counts of queries and keys.
RULES = {
    "none": lambda n, t: {"causal": False},
    "causal": lambda n, t: {"causal": True},
    "window": lambda n, t: {"causal": True, "window": 100},
    "window, not causal": lambda n, t: {"causal": False, "window": 37},
    "chunk": lambda n, t: {"causal": True, "chunk": 96},
    "chunk, not causal": lambda n, t: {"causal": False, "chunk": 50},
    "chunk reveals": lambda n, t: {
        "causal": True,
        "window": 20,
        "chunk": 48,
        "chunk_reveals": True,
    },
    "padding": lambda n, t: {"causal": True, "key_ranges": [70, t - 3]},
    "bool": lambda n, t: {"causal": False, "mask": coin_flips(1, 4, n, t)},
    "bool by key": lambda n, t: {"causal": True, "mask": coin_flips(2, t)},
    "bool by head": lambda n, t: {"causal": True, "mask": np.arange(4).reshape(4, 1, 1) != 1},
    "bool, transposed": lambda n, t: {"causal": False, "mask": coin_flips(3, t, n).T},
    "bool reveals": lambda n, t: (
        {"causal": True, "window": 9, "mask_reveals": True} | {"mask": coin_flips(4, n, t)}
    ),
    "additive": lambda n, t: (
        {"causal": True} | {"mask": np.where(coin_flips(5, n, t), gaussian(6, n, t), -np.inf)}
    ),
    "additive f16": lambda n, t: {"causal": False, "mask": np.float16(gaussian(7, 4, 1, t))},
    "alibi": lambda n, t: {"causal": False, "alibi_slopes": SLOPES},
    "tree": lambda n, t: {"causal": True, "tree": [(i - 1) // 2 for i in range(n)]},
    "tree, window and alibi": lambda n, t: (
        {"causal": True, "window": 70, "alibi_slopes": SLOPES}
        | {"tree": [i // 3 - 1 for i in range(n)]}
    ),
    "everything": lambda n, t: (
        {"causal": True, "window": 150, "chunk": 256, "key_ranges": [9, t]}
        | {"mask": coin_flips(8, n, t), "alibi_slopes": SLOPES}
        | {"scale": 0.3, "softcap": 2.0, "sinks": SINKS}
    ),
}


def joined(states):
    """Packs each sequence's output and log-sum-exp into a ragged batch's."""
    return tuple(map(np.concatenate, zip(*states, strict=True)))


def assert_states_match(actual, expected, name="f32"):
    """Each is an output and a log-sum-exp. A row that sees no key must be exact."""
    (output, lse), (expected_output, expected_lse) = map(np.asarray, actual), expected
    empty = np.isneginf(expected_lse)
    np.testing.assert_array_equal(np.isneginf(lse), empty, strict=True)
    assert not output[empty].any()
    assert relative_error(output, expected_output) < KERNEL_ERROR[name]
    assert relative_error(lse[~empty], expected_lse[~empty]) < KERNEL_ERROR[name]

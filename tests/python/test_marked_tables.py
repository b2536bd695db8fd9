"""Slot masks, position offsets and lists of positions over a caller's pages."""

import numpy as np
import pytest
import torch

import kvsift
from tests.python.reference import KERNEL_ERROR, gaussian, masked_attention, relative_error

FREQUENCIES = 1e4 ** (-np.arange(32) / 32)
EVERY_SLOT = 2**64 - 1


def turned(keys, positions, interleaved=False):
    """RoPE as a product of complex numbers. `keys` is [tokens, heads, 64]."""
    x, y = (
        (np.s_[..., ::2], np.s_[..., 1::2]) if interleaved else (np.s_[..., :32], np.s_[..., 32:])
    )
    turns = np.exp(1j * np.multiply.outer(positions, FREQUENCIES))[:, None]
    result, pairs = np.empty(keys.shape), (keys[x] + 1j * keys[y]) * turns
    result[x], result[y] = pairs.real, pairs.imag
    return result


@pytest.mark.parametrize("interleaved", [False, True])
def test_a_context_shift_moves_no_key(interleaved):
    """Tokens 10 to 149 are dropped, and the later ones move down by 140."""
    (k, v), q = gaussian(0, 2, 256, 2, 64), gaussian(1, 1, 4, 64)
    stored = turned(k, np.arange(256), interleaved).astype(np.float32)
    stored[10:150] = np.nan
    actual = kvsift.paged_attention(
        q, stored.reshape(4, 64, 2, 64), v.reshape(4, 64, 2, 64), [0, -1, 2, 3], 256,
        slot_masks=[2**10 - 1, 0, -(2**22), EVERY_SLOT], position_offsets=[0, 0, -140, -140],
        rope=kvsift.Rope(torch.tensor(FREQUENCIES), interleaved), threads=1,
    )  # fmt: skip
    kept = np.r_[:10, 150:256]
    expected, _ = masked_attention(q, turned(k[kept], np.arange(116), interleaved), v[kept])
    assert relative_error(actual, expected) < KERNEL_ERROR["f32"]


@pytest.mark.parametrize(
    "words", [np.uint64, lambda masks: torch.tensor(np.uint64(masks).view("q"))]
)
def test_masks_may_be_signed_or_not(words):
    (k, v), q = gaussian(0, 2, 1, 64, 2, 64), gaussian(1, 1, 4, 64)
    actual = kvsift.paged_attention(q, k, v, [0], 64, slot_masks=words([2**63 + 2]))
    expected, _ = masked_attention(q, k[0, [1, 63]], v[0, [1, 63]])
    assert relative_error(actual, expected) < KERNEL_ERROR["f32"]


def test_a_list_of_positions():
    (k, v), q = gaussian(0, 2, 3, 16, 2, 64), gaussian(1, 2, 4, 64)
    actual = kvsift.paged_attention(
        q, k, v, [2, 0], 30, positions=[29, -1, 3, 4], bias=[0.5, 0, -1, 9], slot_masks=[8, -1]
    )
    at = [0, 2], [13, 3]
    expected, _ = masked_attention(q, k[at], v[at], mask=np.array([0.5, -1]))
    assert relative_error(actual, expected) < KERNEL_ERROR["f32"]


def test_a_plan_takes_marks():
    (k, v), q = gaussian(0, 2, 2, 64, 2, 64), gaussian(1, 1, 4, 64)
    marks = {"slot_masks": [5, -1], "position_offsets": [7, 0], "rope": kvsift.Rope(FREQUENCIES)}
    plan = kvsift.Plan(q_heads=4, kv_heads=2, head_dim=64, keys="f32", max_batch=1, max_keys=128)
    actual = plan.run(q, k, v, page_table=[1, 0], lengths=128, **marks)
    assert relative_error(actual, kvsift.paged_attention(q, k, v, [1, 0], 128, **marks)) < 1e-6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"slot_masks": [2**64]}, "slot_masks is 18446744073709551616"),
        ({"slot_masks": [1.0]}, "slot_masks has type float"),
        ({"slot_masks": np.int32([1])}, "slot_masks has dtype int32"),
        ({"slot_masks": [1, 1]}, "slot_masks has shape"),
        ({"position_offsets": [2**31]}, "position_offsets is 2147483648"),
        ({"position_offsets": [1]}, "rope is null"),
        ({"rope": FREQUENCIES}, "must be a kvsift.Rope"),
        ({"rope": kvsift.Rope(FREQUENCIES, start=1)}, "within key_dim = 64"),
        ({"rope": kvsift.Rope([np.nan])}, "must be finite"),
        ({"positions": [64]}, "holds positions"),
        ({"threads": 0}, "threads is 0"),
    ],
)
def test_bad_input(options, message):
    (k, v), q = gaussian(0, 2, 1, 64, 2, 64), gaussian(1, 1, 4, 64)
    with pytest.raises(kvsift.Error, match=message):
        kvsift.paged_attention(q, k, v, [0], 64, **options)


@pytest.mark.parametrize("frequencies", [[], [[1.0]], "fast", None])
def test_bad_frequencies(frequencies):
    with pytest.raises(kvsift.Error, match="frequencies"):
        kvsift.Rope(frequencies)

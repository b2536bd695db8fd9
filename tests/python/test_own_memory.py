"""kvsift.attention() and merge_states(), against float64 and PyTorch."""

import itertools
import tracemalloc

import numpy as np
import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

import kvsift
from tests.python.masks import RULES, SINKS, assert_states_match, coin_flips, joined
from tests.python.reference import (
    KERNEL_ERROR,
    gaussian,
    masked_attention,
    qkv,
    relative_error,
    score_bias,
)
from tests.python.test_arrays import COPIED, IN_PLACE, Exporter, StandardArray

Q_OFFSETS, KV_OFFSETS = [0, 1, 1, 8, 78, 81], [0, 100, 130, 300, 370, 370]
TORCH_TYPES = {"f32": torch.float32, "f16": torch.half, "bf16": torch.bfloat16}


def states(*arrays, **options):
    return kvsift.attention(*arrays, return_lse=True, **options)


def batch_of(count, queries, keys):
    return gaussian(0, count, queries, 4, 64), *gaussian(1, 2, count, keys, 2, 64)


def ragged_rows():
    return (itertools.starmap(slice, itertools.pairwise(o)) for o in (Q_OFFSETS, KV_OFFSETS))


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("queries", [1, 7, 150])
def test_every_mask_on_every_kernel(rule, queries):
    q, k, v = qkv(0, 333)
    options = RULES[rule](queries, 333)
    expected = masked_attention(q[:queries], k, v, **options)
    for kernel in ({}, {"splits": 3}, {"deterministic": True}, {"naive": True}):
        assert_states_match(states(q[:queries], k, v, **options, **kernel), expected)


@pytest.mark.parametrize("name", TORCH_TYPES)
@pytest.mark.parametrize("rule", ["none", "causal", "window", "bool", "additive", "alibi"])
def test_against_pytorch_on_its_head_major_tensors(name, rule):
    q, k, v = (torch.from_numpy(x).transpose(1, 2).contiguous() for x in batch_of(2, 130, 130))
    q, k, v = (x.to(TORCH_TYPES[name]) for x in (q, k, v))
    options = RULES[rule](130, 130)
    own = {"none": {}, "causal": {"is_causal": True}}.get(rule)
    if own is None:
        own = {"attn_mask": torch.from_numpy(score_bias(130, 130, **options))}
    expected = scaled_dot_product_attention(
        *(x.double() for x in (q, k, v)), enable_gqa=True, **own
    )
    output = kvsift.attention(*(x.transpose(1, 2) for x in (q, k, v)), **options)
    assert output.dtype == q.dtype
    assert relative_error(output.transpose(1, 2).double(), expected) < KERNEL_ERROR[name]


def test_it_is_not_causal_by_default_and_causal_aligns_at_the_bottom_right():
    values = np.repeat(np.arange(5.0), 64).reshape(5, 1, 64)
    inputs = np.zeros((2, 1, 64)), values, values
    np.testing.assert_allclose(kvsift.attention(*inputs)[:, 0, 0], [2, 2], rtol=1e-6)
    np.testing.assert_allclose(kvsift.attention(*inputs, causal=True)[:, 0, 0], [1.5, 2], rtol=1e-6)


@pytest.mark.parametrize(
    "integers", [list, np.int32, np.int64, np.uint32, np.uint64, torch.tensor, torch.IntTensor]
)
def test_a_ragged_batch_with_empty_sequences(integers):
    q, k, v = qkv(1, 370)
    offsets = {"q_offsets": integers(Q_OFFSETS), "kv_offsets": integers(KV_OFFSETS)}
    expected = joined(
        masked_attention(q[rows], k[keys], v[keys], causal=True)
        for rows, keys in zip(*ragged_rows(), strict=True)
    )
    assert_states_match(states(q[:81], k, v, causal=True, **offsets), expected)


def test_a_ragged_batchs_mask_covers_all_its_rows():
    q, k, v = qkv(2, 370)
    mask = coin_flips(0, 81, 370)
    expected = joined(
        masked_attention(q[rows], k[keys], v[keys], mask=mask[rows, keys])
        for rows, keys in zip(*ragged_rows(), strict=True)
    )
    actual = states(q[:81], k, v, mask=mask, q_offsets=Q_OFFSETS, kv_offsets=KV_OFFSETS)
    assert_states_match(actual, expected)


def test_the_defaults_of_each_kind_of_offsets():
    q, k, v = qkv(3, 30)
    own = joined(masked_attention(q[at], k[at], v[at]) for at in (slice(9), slice(9, 30)))
    assert_states_match(states(q, k, v, q_offsets=[0, 9, 30]), own)
    one_each = states(q[[0, 9]], k, v, kv_offsets=[0, 9, 30])
    assert_states_match(one_each, [x[[0, 9]] for x in own])


def test_a_batch_axis_with_lengths_padding_and_a_mask_for_each_sequence():
    q, k, v = batch_of(3, 5, 200)
    lengths, ranges = [200, 3, 131], [[64, 200], [0, 3], [7, 129]]
    mask = coin_flips(1, 3, 1, 5, 200)
    expected = [
        masked_attention(
            q[i], k[i, :t], v[i, :t], causal=True, key_ranges=ranges[i], mask=mask[i, ..., :t]
        )
        for i, t in enumerate(lengths)
    ]
    k[1, 3:] = v[1, 3:] = k[0, :64] = v[2, :7] = np.nan
    actual = states(q, k, v, causal=True, lengths=lengths, key_ranges=ranges, mask=mask)
    assert_states_match(actual, tuple(map(np.stack, zip(*expected, strict=True))))


@pytest.mark.parametrize(
    ("q_shape", "k_shape", "offsets"),
    [
        ((0,), (9,), None),
        ((3,), (0,), None),
        ((0,), (0,), [0]),
        ((0, 3), (0, 9), None),
        ((2, 0), (2, 9), None),
        ((2, 3), (2, 0), None),
    ],
    ids=str,
)
@pytest.mark.parametrize("zeros", [np.zeros, torch.zeros])
def test_nothing_to_attend(q_shape, k_shape, offsets, zeros):
    k = zeros((*k_shape, 2, 64))
    output, lse = states(zeros((*q_shape, 4, 64)), k, k, q_offsets=offsets)
    np.testing.assert_array_equal(np.asarray(output), np.zeros((*q_shape, 4, 64), "f"), strict=True)
    np.testing.assert_array_equal(
        np.asarray(lse), np.full((*q_shape, 4), -np.inf, "f"), strict=True
    )


def test_the_lowest_float_hides_as_minus_infinity_does():
    q, k, v = qkv(4, 200)
    visible = np.arange(200) >= 130
    mask = np.where(visible, 0, np.finfo(np.float32).min)
    assert_states_match(states(q, k, v, mask=mask), masked_attention(q, k, v, mask=visible))


@pytest.mark.parametrize("sliced", [True, False])
def test_values_that_are_a_slice_of_the_keys(sliced):
    q, k = gaussian(5, 2, 16, 576), gaussian(6, 200, 1, 576)
    actual = states(q, k, None, value_dim=512) if sliced else states(q, k, k[..., :512])
    assert_states_match(actual, masked_attention(q, k, k[..., :512]))


@pytest.mark.parametrize("dim", [1, 7, 20, 100])
def test_any_head_size(dim):
    q, k, v = qkv(7, 70, dim=dim)
    assert_states_match(states(q, k, v, causal=True), masked_attention(q, k, v, causal=True))


@pytest.mark.parametrize(
    "wrap",
    [lambda x: x, Exporter, lambda x: x.view(torch.uint8), lambda x: x.view(torch.uint8).numpy()],
)
@pytest.mark.parametrize("shape", [(), (2,), (150, 2)], ids=str)
def test_fp8_with_scales(wrap, shape):
    q, k, v = qkv(8, 150)
    k, v = (torch.from_numpy(8 * x).to(torch.float8_e4m3fn) for x in (k, v))
    scales = np.random.default_rng(0).uniform(0.05, 0.2, (2, *shape))
    stored = (x.double().numpy() * s[..., None] for x, s in zip((k, v), scales, strict=True))
    actual = states(q[:3], wrap(k), wrap(v), k_scale=scales[0], v_scale=scales[1].tolist())
    assert_states_match(actual, masked_attention(q[:3], *stored), "fp8")


@pytest.mark.parametrize("layout", IN_PLACE | COPIED)
def test_every_layout(layout):
    inputs = qkv(9, 70)
    assert_states_match(
        states(*map((IN_PLACE | COPIED)[layout], inputs)), masked_attention(*inputs)
    )


def test_strided_channels_and_broadcast_masks_are_not_copied():
    q, k, v = map(np.asfortranarray, qkv(10, 2000))
    mask = np.broadcast_to(coin_flips(0, 2000, 1), (4, 2000, 2000))
    out = np.empty_like(q)
    tracemalloc.start()
    returned = kvsift.attention(q, k, v, mask=mask, causal=True, window=3, out=out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert returned is out
    assert peak < k.nbytes / 10
    expected = masked_attention(
        q[:99], k[:99], v[:99], mask=mask[:, :99, :99], causal=True, window=3
    )
    assert relative_error(out[:99], expected[0]) < KERNEL_ERROR["f32"]


@pytest.mark.parametrize("wrap", [lambda x: x, StandardArray], ids=["torch", "other library"])
def test_results_have_the_kind_that_went_in(wrap):
    q, k, v = (torch.from_numpy(x).bfloat16() for x in qkv(11, 5))
    output, lse = states(wrap(q), k, v)
    for result in (output, lse, *kvsift.merge_states([output] * 2, [lse] * 2)):
        assert type(result) is type(wrap(q))


def test_deterministic_bits_ignore_threads_and_batch_mates():
    q, k, v = batch_of(5, 1, 3000)
    alone = kvsift.attention(
        q[2], k[2], v[2], deterministic=True, context=kvsift.Context(threads=1)
    )
    among = kvsift.attention(q, k, v, deterministic=True, context=kvsift.Context(threads=3))
    np.testing.assert_array_equal(among[2], alone)


@pytest.mark.parametrize("gather", [list, np.stack, lambda x: torch.from_numpy(np.stack(x))])
@pytest.mark.parametrize("batched", [False, True])
def test_merging_parts_gives_the_whole(gather, batched):
    q, k, v = qkv(12, 300)
    expected = masked_attention(q[:6], k, v, sinks=SINKS)
    parts = [states(q[:6], k[:70], v[:70], sinks=SINKS), states(q[:6], k[70:], v[70:])]
    parts.append((np.full_like(q[:6], np.nan), np.full((6, 4), -np.inf, np.float32)))
    if batched:
        *parts, expected = ([x.reshape(2, 3, *x.shape[1:]) for x in s] for s in (*parts, expected))
    assert_states_match(kvsift.merge_states(*map(gather, zip(*parts, strict=True))), expected)


@pytest.mark.parametrize("parts", [0, 2])
def test_merging_empty_states(parts):
    output, lse = kvsift.merge_states(np.zeros((parts, 1, 2, 8)), np.full((parts, 1, 2), -np.inf))
    assert output.tolist() == [[[0] * 8] * 2]
    assert lse.tolist() == [[-np.inf] * 2]

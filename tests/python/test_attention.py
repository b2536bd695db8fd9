"""Attention through the Python calls, against float64 over the stored values."""

import numpy as np
import pytest
import torch

import kvsift
from tests.python.reference import KERNEL_ERROR, attention, gaussian, qkv, relative_error


def holding(k, v, name="f32", **options):
    sequence = kvsift.Cache(1, k.shape[1], k.shape[2], 2000, name, name, **options).sequence()
    sequence.append(0, k, v)
    return sequence


@pytest.mark.parametrize("name", KERNEL_ERROR)
@pytest.mark.parametrize("new", [1, 70])
def test_new_tokens_are_attended_exactly_and_then_appended(name, new):
    sequence = holding(*qkv(0, 500)[1:], name)
    q, k, v = qkv(1, new)
    keys, values = map(np.concatenate, zip(sequence.read(0), (k, v), strict=True))
    output = sequence.attend(0, q, k, v)
    assert relative_error(output, attention(q, keys, values)[0]) < KERNEL_ERROR[name]
    assert sequence.length(0) == 500 + new


@pytest.mark.parametrize(
    "options",
    [
        {"scale": 0.3},
        {"scale": 1, "softcap": np.float32(2)},
        {"sinks": [5.0, -1.0, 0.0, 7]},
        {"sinks": torch.tensor([5.0, -1.0, 0.0, 7.0], dtype=torch.half)},
        {"causal": False},
    ],
    ids=str,
)
@pytest.mark.parametrize("splits", [None, 5])
def test_options(options, splits):
    q, k, v = qkv(2, 400)
    output, lse = holding(k, v).attend(0, q[-9:], splits=splits, return_lse=True, **options)
    expected, expected_lse = attention(q[-9:], k, v, **options)
    assert relative_error(output, expected) < KERNEL_ERROR["f32"]
    assert relative_error(lse, expected_lse) < KERNEL_ERROR["f32"]


def test_append_false_keeps_nothing():
    q, k, v = qkv(3, 100)
    sequence = holding(k[:90], v[:90])
    output = sequence.attend(0, q[90:], k[90:], v[90:], append=False)
    assert relative_error(output, attention(q[90:], k, v)[0]) < KERNEL_ERROR["f32"]
    assert sequence.length(0) == 90


def test_rows_that_see_no_key_give_zero():
    values = np.repeat(np.float32([1, 3]), 64).reshape(2, 1, 64)
    output, lse = holding(values, values).attend(0, np.zeros((5, 1, 64)), return_lse=True)
    np.testing.assert_allclose(output[:, 0, 0], [0, 0, 0, 1, 2], rtol=1e-6)
    assert np.isneginf(lse[:, 0]).tolist() == [True, True, True, False, False]


def test_a_window_counts_the_current_token():
    values = np.repeat(np.arange(200.0), 64).reshape(200, 1, 64)
    output = holding(values, values, window=128).attend(0, np.zeros((1, 1, 64)))
    np.testing.assert_allclose(output, 135.5, rtol=1e-6)


def test_shared_layers_and_values_in_keys():
    latent = kvsift.Layer(1, 96, "f32", value_dim=64, values_in_keys=True)
    sequence = kvsift.Cache([latent, kvsift.Layer(source_layer=0)], max_tokens=200).sequence()
    q, k = gaussian(4, 3, 4, 96), gaussian(5, 200, 1, 96)
    sequence.append(0, k)
    expected = attention(q, k, k[..., :64])[0]
    assert relative_error(sequence.attend(1, q), expected) < KERNEL_ERROR["f32"]


@pytest.mark.parametrize("integers", [list, np.int32, torch.tensor])
def test_a_ragged_batch_with_its_own_key_offsets(integers):
    cache = kvsift.Cache(1, 2, 64, 1000, "f32", "f32")
    batch = [cache.sequence() for _ in range(3)]
    q, k, v = qkv(6, 300)
    offsets, kv_offsets = [0, 1, 1, 8], [0, 100, 130, 300]
    output = cache.attend(
        batch, 0, q[:8], k, v, offsets=integers(offsets), kv_offsets=integers(kv_offsets)
    )
    expected = [attention(q[:1], k[:100], v[:100])[0], attention(q[1:8], k[130:], v[130:])[0]]
    assert relative_error(output, np.concatenate(expected)) < KERNEL_ERROR["f32"]
    assert [sequence.length(0) for sequence in batch] == [100, 30, 170]


def test_out_may_be_head_major():
    q, k, v = qkv(7, 100)
    out = np.empty((4, 100, 64), np.float32).transpose(1, 0, 2)
    assert holding(k, v).attend(0, q, out=out) is out
    assert relative_error(out, attention(q, k, v)[0]) < KERNEL_ERROR["f32"]


def test_an_int8_prompt_through_tensors_pages_a_plan_and_a_cache():
    q, k, v = qkv(3, 640)
    options = {"causal": True, "precision": "int8"}
    pages = (x.reshape(40, 16, *x.shape[1:]) for x in (k, v))
    plan = kvsift.Plan(
        q_heads=4, kv_heads=2, head_dim=64, max_keys=640, max_queries=640, keys="f32",
        precision="int8",
    )  # fmt: skip
    sequence = kvsift.Cache(1, 2, 64, 640, "f16", "f16").sequence()
    expected = attention(q, k, v)[0]
    for output in (
        kvsift.attention(q, k, v, **options),
        kvsift.paged_attention(q, *pages, [range(40)], [640], q_offsets=[0, 640], **options),
        plan.run(q, k, v, causal=True),
        sequence.attend(0, q, k, v, precision="int8"),
    ):
        assert KERNEL_ERROR["f16"] < relative_error(output, expected) < 0.025
    assert np.array_equal(sequence.read(0)[0], k.astype(np.float16))
    with pytest.raises(kvsift.Error, match="precision is 'int4'"):
        kvsift.attention(q, k, v, precision="int4")

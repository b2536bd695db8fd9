"""Attention with a budget, and over a caller's positions."""

import numpy as np
import pytest
import torch

import kvsift
from tests.python.reference import KERNEL_ERROR, attention, gaussian, qkv, relative_error

TOKENS = 2000
UNSEALED = [*range(64), *range(1920, TOKENS)]
_, K, V = qkv(0, TOKENS)
Q = gaussian(1, 3, 4, 64)


def filled(tokens=TOKENS, cache=None):
    sequence = (cache or kvsift.Cache(1, 2, 64, 3 * TOKENS, "f32", "f32", index=True)).sequence()
    sequence.append(0, K[:tokens], V[:tokens])
    return sequence


def attend_to(q, head, positions, bias):
    """One query head's output over a list of positions, in float64."""
    bias = np.asarray(bias, np.float64)[np.asarray(positions) >= 0]
    positions = [position for position in positions if position >= 0]
    weights = np.exp(K[positions, head // 2].astype(np.float64) @ q[head] / 8 + bias)
    return weights @ V[positions, head // 2] / weights.sum()


@pytest.mark.parametrize("rule", ["sample", "top_k"])
@pytest.mark.parametrize(("budget", "count"), [(100, 100), (0.25, 500), (np.float32(0.01), 256)])
def test_the_report_explains_the_output(rule, budget, count):
    options = {"budget": budget, "rule": rule, "always_sparse": True, "return_report": "positions"}
    output, report = filled().attend(0, Q[:1], **options)
    assert report.dense is False
    for head in range(4):
        drawn = report.positions[head // 2] >= 0
        positions, p = report.positions[head // 2, drawn], report.probabilities[head // 2, drawn]
        assert abs(len(positions) - count) <= 1
        assert report.tokens_read[0, head] == len(positions) + len(UNSEALED)
        assert (report.sampled_share[0, head] > 0) == (rule == "sample")
        expected = attend_to(
            Q[0], head, [*positions, *UNSEALED], [*-np.log(p), *[0] * len(UNSEALED)]
        )
        assert relative_error(output[0, head], expected) < KERNEL_ERROR["f32"]


def test_the_report_has_room_for_each_querys_budget():
    first = filled()
    options = {"budget": 100, "always_sparse": True, "return_report": "positions"}
    _, report = first.cache.attend([first, first.fork()], 0, Q, offsets=[0, 2, 3], **options)
    assert not report.dense.any()
    assert report.positions.shape == (2, 2, 201)
    two, one = (report.positions >= 0).sum(-1)
    assert two.min() > 110
    assert one.max() <= 101


def test_a_seed_repeats_its_draw():
    sequence = filled()
    outputs = [
        sequence.attend(0, Q, budget=100, seed=seed, always_sparse=True) for seed in (1, 1, 2)
    ]
    np.testing.assert_array_equal(outputs[0], outputs[1])
    assert not np.array_equal(outputs[0], outputs[2])


@pytest.mark.parametrize("budget", [1.0, TOKENS, 2**62])
def test_a_budget_that_covers_everything_is_dense(budget):
    sequence = filled()
    output, lse, report = sequence.attend(0, Q, budget=budget, return_lse=True, return_report=True)
    assert (report.dense, report.positions) == (True, None)
    np.testing.assert_array_equal(output, sequence.attend(0, Q))
    assert relative_error(lse, attention(Q, K, V)[1]) < KERNEL_ERROR["f32"]


def test_sampling_keeps_the_tail_that_top_k_drops():
    k, v = np.zeros((2, 32768, 1, 64), np.float32)
    k[9000, 0, 0], v[9000] = 8, 1
    sequence = kvsift.Cache(1, 1, 64, len(k), "f16", "f16", index=True).sequence()
    sequence.append(0, k, v)
    q, dense = k[9000:9001], np.exp(8) / (np.exp(8) + 32767)
    assert sequence.attend(0, q, budget=512) == pytest.approx(dense, abs=0.02)
    assert sequence.attend(0, q, budget=512, rule="top_k").min() > 0.8


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
def test_a_ragged_batch_reports_each_sequence_and_appends(convert):
    long = filled()
    batch = [long.fork(), filled(200, long.cache)]
    q, k, v = (convert(x) for x in qkv(2, 3))
    options = {"budget": 0.2, "always_sparse": True, "return_report": "positions"}
    output, report = long.cache.attend(batch, 0, q, k, v, offsets=[0, 2, 3], **options)
    alone, own = long.attend(0, q[:2], k[:2], v[:2], **options)
    assert {type(field) for field in vars(report).values()} == {type(q)}
    assert report.dense.tolist() == [False, True]
    assert (report.positions[1] == -1).all()
    np.testing.assert_array_equal(output[:2], alone)
    np.testing.assert_array_equal(report.positions[0, :, :400], own.positions[:, :400])
    assert [sequence.length() for sequence in batch] == [TOKENS + 2, 201]


@pytest.mark.parametrize("shape", [(9,), (3, 9), (3, 1, 9), (3, 2, 9), (3, 4, 9)], ids=str)
@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy, np.ndarray.tolist])
def test_positions_with_a_bias(shape, convert):
    positions = np.random.default_rng(3).integers(TOKENS, size=shape, dtype=np.int32)
    positions[..., 4] = -1
    bias = gaussian(4, *shape)
    sequence = filled(cache=kvsift.Cache(1, 2, 64, TOKENS, "f32", "f32"))
    output = sequence.attend(0, Q, positions=convert(positions), bias=convert(bias))
    for row, head in np.ndindex(3, 4):
        own = (row, head * shape[1] // 4) if len(shape) == 3 else (row,)[: len(shape) - 1]
        expected = attend_to(Q[row], head, positions[own], bias[own])
        assert relative_error(output[row, head], expected) < KERNEL_ERROR["f32"]


def test_an_empty_list_leaves_only_the_new_keys():
    q, k, v = qkv(5, 3)
    sequence = filled()
    output = sequence.cache.attend([sequence], 0, q, k, v, positions=[])
    assert relative_error(output, attention(q, k, v)[0]) < KERNEL_ERROR["f32"]

"""Two and three ranks on loopback, against one process and against float64."""

import os
import time
from unittest import mock

import numpy as np
import pytest
import torch

import kvsift
import kvsift.distributed as sharded
from kvsift.distributed import _indexer, _shard
from tests.python import ranks
from tests.python.reference import KERNEL_ERROR, attention, gaussian, qkv, relative_error

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.* may lead to deadlocks")

SHARES = pytest.mark.parametrize("shares", [(1, 1), (0, 1), (1, 1, 1), (3, 0, 1)], ids=str)
EXACT = {"keys": "f32", "values": "f32"}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    with ranks.started(3, tmp_path_factory.mktemp("ranks")) as run:
        yield run


def agreed(results):
    for result in results[1:]:
        np.testing.assert_equal(result, results[0])
    return results[0]


def new_cache(group, shares=None, layers=1, tokens=4096, **options):
    """With no group, the ordinary cache that the ranks must match."""
    options["context"] = kvsift.Context(threads=1)
    if group is None:
        return kvsift.Cache(layers, 2, 64, tokens, **options)
    return sharded.Cache(layers, 2, 64, tokens, shares=shares, group=group, **options)


def chunked(group, shares, options):
    _shard._BLOCK_ROWS = 100
    q, k, v = qkv(0, 520)
    sequence = new_cache(group, shares, **EXACT).sequence()
    cuts = [
        slice(*ends) for ends in [(0, 1), (1, 30), (30, 319), (319, 320), (320, 321), (321, 520)]
    ]
    states = [sequence.attend(0, q[c], k[c], v[c], return_lse=True, **options) for c in cuts]
    again = sequence.attend(0, q[-150:], **options)
    return *map(np.concatenate, zip(*states, strict=True)), again


@SHARES
@pytest.mark.parametrize(
    "options",
    [{}, {"window": 70}, {"scale": 0.3, "softcap": 4.0, "sinks": [0.0, 1.0, 2.0, 5.0]}],
    ids=["causal", "window", "sinks"],
)
def test_prefill_and_decode_match_float64(run, shares, options):
    output, lse, again = agreed(run(len(shares), chunked, shares, options))
    expected, expected_lse = attention(*qkv(0, 520), **options)
    assert relative_error(output, expected) < KERNEL_ERROR["f32"]
    assert relative_error(again, expected[-150:]) < KERNEL_ERROR["f32"]
    np.testing.assert_allclose(lse, expected_lse, atol=1e-4)


def tour(group, shares):
    """Every other kind of call."""
    q, k, v = qkv(1, 700)
    layers = [
        kvsift.Layer(),
        kvsift.Layer(source_layer=0),
        kvsift.Layer(value_dim=32, values_in_keys=True),
    ]
    cache = new_cache(group, shares, layers, **EXACT)
    a, b, empty = (cache.sequence() for _ in range(3))
    cache.append([a, b], 0, k[:500], v[:500], offsets=[0, 333, 500])
    fork = a.fork()
    fork.truncate(130)
    batch = [a, empty, b, fork]
    outputs = [
        empty.attend(0, q[:2]),
        cache.attend(batch, 0, q[:80], k[500:580], v[500:580], offsets=[0, 1, 1, 4, 80]),
        cache.attend(batch, 1, q[:80], offsets=[0, 1, 1, 4, 80]),
        cache.attend([a, a], 0, q[:2], offsets=[0, 0, 2]),
        a.attend(0, q[:9], k[:3], v[:3], append=False),
        b.attend(0, q[:200]),
        a.attend(0, q[:90], chunk=100),
        a.attend(0, q[:90], causal=False),
        a.attend(0, q[:90], causal=False, window=50, chunk=128),
        a.attend(2, q[:200], k[:200]),
    ]
    return outputs, [[sequence.length(layer) for layer in range(3)] for sequence in batch]


@SHARES
def test_batches_forks_and_masks_match_one_process(run, shares):
    outputs, lengths = agreed(run(len(shares), tour, shares))
    expected_outputs, expected_lengths = tour(None, shares)
    assert lengths == expected_lengths
    for output, expected in zip(outputs, expected_outputs, strict=True):
        np.testing.assert_allclose(output, expected, atol=2e-5)


def compressed(group, shares):
    q, k, v = (torch.from_numpy(x).bfloat16() for x in qkv(2, 3000))
    sequence = new_cache(group, shares).sequence()
    sequence.append(0, k, v)
    output = sequence.attend(0, q[-3:])
    assert output.dtype == torch.bfloat16
    return output.float().numpy(), sequence.positions(), *sequence.local.read(0)


@SHARES
def test_compressed_shards_hold_their_share_and_match_float64(run, shares):
    outputs, positions, keys, values = zip(*run(len(shares), compressed, shares), strict=True)
    for held, share in zip(positions, shares, strict=True):
        assert abs(len(held) - 3000 * share / sum(shares)) <= 64 * share
    order = np.argsort(np.concatenate(positions))
    np.testing.assert_array_equal(np.concatenate(positions)[order], np.arange(3000))
    k, v = np.concatenate(keys)[order], np.concatenate(values)[order]
    q, given, _ = qkv(2, 3000)
    assert relative_error(k, given) < 0.12
    expected = attention(torch.from_numpy(q[-3:]).bfloat16().float(), k, v)[0]
    assert relative_error(agreed(outputs), expected) < KERNEL_ERROR["fib4"]


def sampled(group, shares, budget):
    q, k, v = qkv(3, 4000)
    sequence = new_cache(group, shares, index=True, **EXACT).sequence()
    sequence.append(0, k, v)
    options = {"budget": budget, "always_sparse": True}
    return np.array([sequence.attend(0, 2 * q[-2:], seed=seed, **options) for seed in range(32)])


@pytest.mark.parametrize(("shares", "budget"), [((1, 1), 0.25), ((3, 0, 1), 1000)], ids=str)
def test_sparse_is_as_good_as_one_process_and_averages_out(run, shares, budget):
    draws = agreed(run(len(shares), sampled, shares, budget))
    q, k, v = qkv(3, 4000)
    expected = attention(2 * q[-2:], k, v)[0]
    ours, alone = (
        np.mean([relative_error(draw, expected) for draw in some])
        for some in (draws, sampled(None, shares, budget))
    )
    assert 0.5 * alone < ours < 1.2 * alone
    assert relative_error(draws.mean(0), expected) < 0.3 * ours


def traffic(group, tokens, budget):
    q, k, v = qkv(4, tokens)
    sequence = new_cache(group, index=True).sequence()
    sequence.append(0, k, v)
    for _ in range(2):
        before = group.bytes_sent
        sequence.attend(0, q[:1], k[:1], v[:1], budget=budget)
    return group.bytes_sent - before


@pytest.mark.parametrize(("tokens", "budget"), [(10, None), (3000, None), (3000, 0.1)])
def test_a_decode_step_sends_one_state(run, tokens, budget):
    assert run(3, traffic, tokens, budget) == [4 * (64 + 1) * 4 + 16] * 3


def own_shards(group):
    q, k, v = qkv(5, 90)
    mine = slice(*[0, 77, 77, 90][group.rank : group.rank + 2])
    state = kvsift.attention(q[None, :2], k[None, mine], v[None, mine], return_lse=True)
    return sharded.merge_states(*state, group=group)


def test_states_of_the_callers_own_shards_merge(run):
    output, lse = agreed(run(3, own_shards))
    q, k, v = qkv(5, 90)
    expected, expected_lse = attention(q[:2], k, v, causal=False)
    assert relative_error(output[0], expected) < KERNEL_ERROR["f32"]
    np.testing.assert_allclose(lse[0], expected_lse, atol=1e-5)


Q, WEIGHTS, PAGES = gaussian(6, 5, 8, 32), gaussian(7, 5, 8), gaussian(8, 8, 16, 32)
OFFSETS, BASE, CUTOFF = [0, 3, 5], [0, 40], [0, 3, 50, 41, 64]
TABLE = np.array([[7, 1, 2, 0], [3, 4, 6, 5]])


def indexer(group, cuts):
    _indexer._BLOCK_SCORES = 128
    heads = slice(*cuts[group.rank : group.rank + 2])
    mine = torch.from_numpy(Q[:, heads]), WEIGHTS[:, heads], OFFSETS
    results = (
        sharded.indexer_scores(*mine, BASE, CUTOFF, PAGES, TABLE, 128, group=group),
        *sharded.indexer_top_k(*mine, CUTOFF, PAGES, TABLE, 6, group=group),
        sharded.sum_scores(torch.full((2, 3), group.rank + 1.0), group=group),
    )
    return [result.numpy() for result in results]


@pytest.mark.parametrize("cuts", [(0, 4, 8), (0, 5, 5, 8)], ids=str)
def test_indexer_heads_are_summed_before_top_k(run, cuts):
    scores, indices, best, total = agreed(run(len(cuts) - 1, indexer, cuts))
    alone = kvsift.indexer_scores(Q, WEIGHTS, OFFSETS, BASE, CUTOFF, PAGES, TABLE, 128)
    np.testing.assert_allclose(scores, alone, atol=1e-4)
    np.testing.assert_array_equal(total, np.full((2, 3), sum(range(len(cuts)))))
    for row, request in enumerate([0, 0, 0, 1, 1]):
        entries = PAGES[TABLE[request]].reshape(-1, 32)[: CUTOFF[row]].astype(np.float64)
        exact = WEIGHTS[row] @ np.maximum(Q[row] @ entries.T, 0)
        order = np.argsort(-exact)[:6]
        assert indices[row].tolist() == [*order, *[-1] * (6 - len(order))]
        np.testing.assert_allclose(best[row, : len(order)], exact[order], atol=1e-4)


def with_value(x, row, value):
    changed = x.copy()
    changed[row] = value
    return changed


# Each is given a sequence of 100 tokens, its rank, and 100 more tokens.
BAD_CALLS = {
    "q has shape": lambda s, rank, q, k, v: s.attend(0, q[0] if rank == 1 else q, k, v),
    "k has dtype": lambda s, rank, q, k, v: s.append(0, k.astype(int) if rank else k, v),
    "v has shape": lambda s, rank, q, k, v: s.append(0, k, v[:5]),
    "same call.*q .100.*q .7": lambda s, rank, q, k, v: s.attend(0, q[:7] if rank == 2 else q),
    "same call.*layer 0.*layer 1": lambda s, rank, q, k, v: s.append(rank % 2, k, v),
    "same call.*attend.*append": lambda s, rank, q, k, v: (
        s.append(0, k, v) if rank else s.attend(0, q, k, v)
    ),
    "keys.*finite": lambda s, rank, q, k, v: s.append(0, with_value(k, 99, np.nan), v),
    "values": lambda s, rank, q, k, v: s.attend(0, q, k, with_value(v, 0, 1e6)),
    "budget": lambda s, rank, q, k, v: s.append(0, *qkv(0, 5000)[1:]),
    "index": lambda s, rank, q, k, v: s.attend(0, q[:1], budget=0.5),
    "twice": lambda s, rank, q, k, v: s.cache.append([s, s], 0, k, v, offsets=[0, 1, 100]),
    "n is 101": lambda s, rank, q, k, v: s.truncate(101),
    "shares is": lambda s, rank, q, k, v: new_cache(s.cache.group, [0, 0, 0]),
    "same call.*shares": lambda s, rank, q, k, v: new_cache(s.cache.group, [1, 1, rank]),
    "has a window": lambda s, rank, q, k, v: new_cache(s.cache.group, window=8),
}


def bad_call(group, cause):
    q, k, v = qkv(9, 100)
    size = {"tokens": None, "budget_bytes": 2**18 if group.rank == 1 else 2**24}
    sequence = new_cache(group, layers=2, **size).sequence()
    sequence.append(0, k, v)
    usage, before = sequence.cache.local.usage, sequence.attend(0, q)
    with pytest.raises(kvsift.Error, match=cause) as raised:
        BAD_CALLS[cause](sequence, group.rank, q, k, v)
    assert (sequence.length(), sequence.cache.local.usage) == (100, usage)
    np.testing.assert_array_equal(sequence.attend(0, q), before)
    sequence.close()
    with pytest.raises(kvsift.Error, match="is closed"):
        sequence.attend(0, q)
    return raised.value.code


@pytest.mark.parametrize("cause", BAD_CALLS)
def test_a_bad_call_fails_on_every_rank_and_changes_nothing(run, cause):
    agreed(run(3, bad_call, cause))


def lose_a_rank(group, fate):
    q, k, v = qkv(10, 200)
    sequence = new_cache(group).sequence()
    sequence.append(0, k, v)
    if group.rank == 1:
        return os._exit(0) if fate == "dies" else None
    began, codes = time.monotonic(), []
    for _ in range(2):
        with pytest.raises(kvsift.Error, match="a rank has died") as raised:
            sequence.attend(0, q[:1], k[:1], v[:1])
        codes.append(raised.value.code)
    return codes, sequence.length(), time.monotonic() - began


@pytest.mark.parametrize(("fate", "size", "timeout"), [("dies", 3, 3.0), ("is silent", 2, 2.0)])
def test_a_lost_rank_is_an_error_and_not_a_hang(tmp_path, fate, size, timeout):
    with ranks.started(size, tmp_path, timeout) as run:
        results = run(size, lose_a_rank, fate)
    assert results.pop(1) is None
    for codes, length, seconds in results:
        assert (codes, length) == ([kvsift.Code.UNAVAILABLE] * 2, 200)
        assert seconds < 2 * timeout  # The second call does not wait again.


def test_a_group_outside_torchrun_says_how_to_start(monkeypatch):
    monkeypatch.delenv("RANK", raising=False)
    with pytest.raises(kvsift.Error, match="torchrun"):
        sharded.Group()
    with pytest.raises(kvsift.Error, match="timeout is -1"):
        sharded.Group(timeout=-1)


def sum_over_overlapping_groups(everyone):
    """Each rank has made a different number of groups by the time it makes the next."""
    sums = []
    for members in ([0, 1], [2, 1], [0, 1], [0, 2], None):
        if members is None or everyone.rank in members:
            group, total = sharded.Group(members, timeout=20), torch.tensor([2.0**everyone.rank])
            group._sum(total)
            sums.append((group.rank, int(total)))
    torch.distributed.barrier(torch.distributed.new_group())  # The program's own still connect.
    return sums


def test_groups_may_overlap(run):
    assert run(3, sum_over_overlapping_groups) == [
        [(0, 3), (0, 3), (0, 5), (0, 7)],
        [(1, 3), (0, 6), (1, 3), (1, 7)],
        [(1, 6), (1, 5), (2, 7)],
    ]


def interrupt_an_append(group):
    q, k, v = qkv(11, 200)
    sequence = new_cache(group, **EXACT).sequence()
    sequence.append(0, k[:10], v[:10])
    append = _shard.Step.append

    def interrupted(step):
        append(step)
        raise KeyboardInterrupt

    with mock.patch.object(_shard.Step, "append", interrupted), pytest.raises(KeyboardInterrupt):
        sequence.append(0, k[10:], v[10:])
    with pytest.raises(kvsift.Error, match="was interrupted"):
        sequence.attend(0, q[:1])
    sequence.truncate(10)
    return relative_error(sequence.attend(0, q[:1]), attention(q[:1], k[:10], v[:10])[0])


def test_an_interrupted_append_is_noticed_and_can_be_cut_away(run):
    assert agreed(run(2, interrupt_an_append)) < KERNEL_ERROR["f32"]

"""Two ranks with their shards on GPUs.

On hardware they use NCCL if each has a GPU, and otherwise share one through gloo.
"""

import contextlib
import functools
import os
import time

import numpy as np
import pytest
import torch

import kvsift
import kvsift.distributed as sharded
from tests.python import emulated_nccl, gpus, ranks
from tests.python.gpus import on_gpu, on_host
from tests.python.reference import KERNEL_ERROR, attention, gaussian, qkv, relative_error

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.* may lead to deadlocks")

Q, K, V = qkv(0, 131, q_heads=2, kv_heads=1)
BY_NCCL = torch.cuda.device_count() != 1


def on_its_gpu(function, group, *arguments):
    with contextlib.ExitStack() as stack:
        if gpus.HAS_HARDWARE:
            torch.cuda.set_device(group.rank if BY_NCCL else 0)
            context = kvsift.default_context(torch.device("cuda"))
        else:
            context = gpus.context_on("emulator")
            stack.enter_context(emulated_nccl.emulating())
        no_waits = stack.enter_context(gpus.torch_on(context))
        result = function(group, context, no_waits, *arguments)
        context.check()
        return result


@contextlib.contextmanager
def two_ranks(kind, folder, timeout=60.0):
    gpus.context_on(kind)
    start = "spawn" if gpus.HAS_HARDWARE else "fork"
    with ranks.started(2, folder, timeout, start, "nccl" if BY_NCCL else "gloo") as run:
        yield lambda function, *rest: run(2, functools.partial(on_its_gpu, function), *rest)


@pytest.fixture(scope="module", params=gpus.KINDS)
def run(request, tmp_path_factory):
    with two_ranks(request.param, tmp_path_factory.mktemp("ranks")) as run:
        yield run


def new_sequence(group, context, shares=None):
    formats = {"keys": "f32", "values": "f32", "index": True}
    cache = sharded.Cache(1, 1, 64, 512, shares=shares, group=group, context=context, **formats)
    return cache.sequence()


def prefill_and_decode(group, context, no_waits, shares, options):
    q, k, v = on_gpu(Q, K, V)
    sequence = new_sequence(group, context, shares)
    sequence.append(0, k[:60], v[:60])
    outputs = [sequence.attend(0, q[60:70], k[60:70], v[60:70], **options)]
    sequence.append(0, k[70:129], v[70:129])
    for row in (slice(129, 130), slice(130, 131)):
        before = group.bytes_sent
        with no_waits() if BY_NCCL else contextlib.nullcontext():
            outputs.append(sequence.attend(0, q[row], k[row], v[row], **options))
    return on_host(torch.cat(outputs)), group.bytes_sent - before


@pytest.mark.parametrize(
    ("shares", "rules", "sparse"),
    [
        ((1, 1), {}, {"budget": 500}),
        ((1, 1), {"window": 8, "sinks": [0.0, 1.0]}, {}),
        ((0, 1), {}, {}),
    ],
    ids=["budget", "window", "empty shard"],
)
def test_shards_match_float64_and_a_step_sends_one_state(run, shares, rules, sparse):
    expected = attention(Q, K, V, **rules)[0][[*range(60, 70), 129, 130]]
    for output, sent in run(prefill_and_decode, shares, rules | sparse):
        assert relative_error(output, expected) < KERNEL_ERROR["f32"]
        assert sent == 2 * (64 + 1) * 4 + 16


WEIGHTS, PAGES, TABLE = gaussian(1, 3, 2), K[:32].reshape(4, 8, 64), [[2, 0], [1, 3]]
OFFSETS, BASE, CUTOFF = [0, 1, 3], [2, 8], [3, 9, 12]


def own_shards(group, context, no_waits):
    head, keys = slice(group.rank, group.rank + 1), slice(5 * group.rank, 5 * group.rank + 5)
    q, k, v, weights, pages, cutoff = on_gpu(Q[:3], K[keys], V[keys], WEIGHTS, PAGES, CUTOFF)
    mine = q[:, head], weights[:, head], OFFSETS
    results = (
        *sharded.merge_states(*kvsift.attention(q, k, v, return_lse=True), group=group),
        sharded.indexer_scores(*mine, BASE, cutoff, pages, TABLE, 16, group=group),
        *sharded.indexer_top_k(*mine, cutoff, pages, TABLE, 4, group=group),
    )
    return [on_host(result) for result in results]


def test_states_and_indexer_heads_are_combined_on_the_gpus(run):
    rows = Q[:3], WEIGHTS, OFFSETS
    expected = (
        *attention(Q[:3], K[:10], V[:10], causal=False),
        kvsift.indexer_scores(*rows, BASE, CUTOFF, PAGES, TABLE, 16),
        *kvsift.indexer_top_k(*rows, CUTOFF, PAGES, TABLE, 4),
    )
    for results in run(own_shards):
        for result, wanted in zip(results, expected, strict=True):
            np.testing.assert_allclose(result, wanted, atol=1e-4)


def one_rank_on_the_host(group, context, no_waits):
    sequence, (q, k, v) = new_sequence(group, context), on_gpu(Q[:1], K[:1], V[:1])
    with pytest.raises(kvsift.Error, match="k is on cpu, but the context is on"):
        sequence.append(0, K[:1] if group.rank else k, v)
    with pytest.raises(kvsift.Error, match=r"same call.*on a GPU"):
        sharded.sum_scores(Q[:1] if group.rank else q, group=group)
    return on_host(sequence.attend(0, q, k, v))[0, 0], sequence.length()


def test_a_rank_on_the_wrong_device_fails_them_all_and_changes_nothing(run):
    for output, length in run(one_rank_on_the_host):
        np.testing.assert_allclose(output, V[0, 0], atol=1e-6)
        assert length == 1


def one_rank_stores_a_nan(group, context, no_waits):
    keys = K[:70].copy()
    keys[65] = np.nan  # In the second page, which only rank 1 holds.
    sequence, (q, k, v) = new_sequence(group, context), on_gpu(Q[:1], keys, V[:70])
    sequence.append(0, k, v)
    with pytest.raises(kvsift.Error, match="not finite"):
        sequence.attend(0, q)
    sequence.truncate(65)
    return on_host(sequence.attend(0, q))


def test_a_key_that_one_gpu_stored_as_zeros_is_an_error_on_every_rank(run):
    expected = attention(Q[:1], K[:65], V[:65])[0]
    for output in run(one_rank_stores_a_nan):
        assert relative_error(output, expected) < KERNEL_ERROR["f32"]


def lose_a_rank(group, context, no_waits):
    sequence, (q, k, v) = new_sequence(group, context), on_gpu(Q[:1], K[:1], V[:1])
    sequence.attend(0, q, k, v)
    if group.rank == 1:  # It agrees to the call, and dies before its GPU sends anything.
        group._link = lambda: (time.sleep(0.3), os._exit(0))
    began = time.monotonic()
    for _ in range(2):
        with pytest.raises(kvsift.Error, match="a rank has died") as raised:
            sequence.attend(0, q, k, v)
    seconds = time.monotonic() - began
    assert gpus.HAS_HARDWARE or emulated_nccl.Group.aborts
    return raised.value.code, sequence.length(), seconds, on_host(kvsift.attention(q, k, v))[0, 0]


@pytest.mark.parametrize("kind", gpus.KINDS)
def test_a_rank_lost_in_the_exchange_is_an_error_and_the_gpu_goes_on(tmp_path, kind):
    timeout = 20.0 if kind == "hardware" else 2.0
    with two_ranks(kind, tmp_path, timeout) as run:
        (code, length, seconds, output), lost = run(lose_a_rank)
    assert (code, length, lost) == (kvsift.Code.UNAVAILABLE, 1, None)
    assert seconds < 2 * timeout
    np.testing.assert_allclose(output, V[0, 0], atol=1e-6)

"""Contexts, threads, and the lifetime of handles."""

import concurrent.futures
import copy
import gc
import pickle
import sys
import threading

import numpy as np
import pytest

import kvsift
from tests.python.reference import KERNEL_ERROR, attention, qkv, relative_error


def prefill_error(context):
    q, k, v = qkv(0, 700)
    sequence = kvsift.Cache(1, 2, 64, 700, "f32", "f32", context=context).sequence()
    sequence.append(0, k, v, context=context)
    output = sequence.attend(0, q[-200:], context=context)
    return relative_error(output, attention(q[-200:], k, v)[0])


@pytest.mark.parametrize("name", kvsift.instruction_sets())
def test_every_instruction_set(name):
    context = kvsift.Context(threads=3, instruction_set=name)
    assert (context.device, context.threads, context.instruction_set) == ("cpu", 3, name)
    assert prefill_error(context) < KERNEL_ERROR["f32"]


def test_the_default_context_is_shared_and_survives_close():
    first = kvsift.default_context()
    assert kvsift.Codec("f16", 8).context is first
    first.close()
    assert not kvsift.Codec("f16", 8).context.closed


def test_a_hosts_parallel_for_runs_the_work():
    counts = []
    with concurrent.futures.ThreadPoolExecutor(2) as workers:

        def parallel_for(count, task):
            counts.append(count)
            list(workers.map(task, range(count)))

        error = prefill_error(kvsift.Context(threads=2, parallel_for=parallel_for))
    assert error < KERNEL_ERROR["f32"]
    assert max(counts) == 2


def test_tasks_that_a_parallel_for_skips_still_run():
    context = kvsift.Context(threads=2, parallel_for=lambda count, task: task(0))
    assert prefill_error(context) < KERNEL_ERROR["f32"]


def test_children_outlive_closed_parents():
    q, k, v = qkv(1, 400)
    with (
        kvsift.Context(threads=2, parallel_for=lambda count, task: None) as context,
        kvsift.Cache(1, 2, 64, 400, context=context) as cache,
    ):
        sequence, step = cache.sequence(), cache.step(1, 400)
    del context, cache
    gc.collect()
    sequence.reserve(399)
    inputs = q[:399], k[:399], v[:399]
    assert relative_error(sequence.attend(0, *inputs), attention(*inputs)[0]) < KERNEL_ERROR["f32"]
    with step.batch([sequence]):
        step.append(0, k[399:], v[399:])
    assert sequence.length() == 400


def test_use_after_close_is_an_error():
    q, k, v = qkv(2, 1)
    context, codec, cache = kvsift.Context(), kvsift.Codec("fib4", 64), kvsift.Cache(1, 2, 64, 64)
    open_cache = kvsift.Cache(1, 2, 64, 64)
    sequence = open_cache.sequence()
    for handle in (context, codec, cache, sequence) * 2:
        handle.close()
    for call in (
        lambda: kvsift.Codec("fib4", 64, context=context),
        lambda: codec.encode(k),
        lambda: cache.bytes_used,
        cache.sequence,
        cache.__enter__,
        sequence.fork,
        sequence.length,
        lambda: sequence.read(0),
        lambda: sequence.truncate(0),
        lambda: sequence.append(0, k, v),
        lambda: sequence.attend(0, q),
        lambda: open_cache.attend([sequence], 0, q),
    ):
        with pytest.raises(kvsift.Error, match="is closed") as raised:
            call()
        assert raised.value.code == kvsift.Code.FAILED_PRECONDITION


def test_handles_refuse_pickling_and_errors_survive_it():
    for duplicate in (pickle.dumps, copy.copy):
        with pytest.raises(kvsift.Error, match="cannot be pickled") as raised:
            duplicate(kvsift.Cache(1, 2, 64, 64))
    restored = pickle.loads(pickle.dumps(raised.value))
    assert (str(restored), restored.code) == (str(raised.value), kvsift.Code.UNIMPLEMENTED)


def test_threads_that_share_a_sequence_take_turns():
    sequence = kvsift.Cache(1, 1, 8, 4000, "f32", "f32").sequence()

    def append(value):
        rows = np.full((10, 1, 8), value, np.float32)
        sequence.append(0, rows, rows)

    with concurrent.futures.ThreadPoolExecutor(4) as workers:
        list(workers.map(append, range(400)))
    assert sorted(sequence.read(0)[1][:, 0, 0]) == sorted(list(range(400)) * 10)


def test_calls_release_the_gil():
    """With switching off, the other thread can run only when this one lets go."""
    (q, k, v), context = qkv(3, 256), kvsift.Context(threads=1)
    sequence = kvsift.Cache(1, 2, 64, 256, context=context).sequence()
    sequence.append(0, k, v)
    inside, seen = [False], threading.Event()

    def watch():
        while not seen.wait(0.0001):
            if inside[0]:
                seen.set()

    interval, watcher = sys.getswitchinterval(), threading.Thread(target=watch)
    sys.setswitchinterval(1000)
    try:
        watcher.start()
        for _ in range(5000):
            inside[0] = True
            sequence.attend(0, q)
            inside[0] = False
            if released := seen.is_set():
                break
    finally:
        sys.setswitchinterval(interval)
        seen.set()
        watcher.join()
    assert released


def test_the_librarys_own_refusals_reach_python():
    q, k, v = qkv(4, 1)
    sequence = kvsift.Cache(1, 2, 64, 64).sequence()
    with pytest.raises(kvsift.Error, match=r"keys.*32"):
        sequence.attend(0, q, k[..., :32], v)
    with pytest.raises(kvsift.Error, match="budget_bytes"):
        kvsift.Cache(1, 2, 64, budget_bytes=2**62)
    assert relative_error(sequence.attend(0, q, k, v), attention(q, k, v)[0]) < KERNEL_ERROR["f32"]

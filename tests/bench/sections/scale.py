"""A million tokens, ten thousand sequences and a million operations."""

import functools
import gc
import random
import statistics
from collections.abc import Iterator

import numpy as np

import kvsift
from tests.bench import machine
from tests.bench.report import Row, Table, Target, progress
from tests.bench.shape import LONG, LONGEST
from tests.bench.timing import median_milliseconds, seconds
from tests.bench.workload import Bench, Inputs, empty_sequence

_OPERATIONS = 1_000_000


def _linear(title: str, rows: list[Row]) -> Table:
    """Each column after the first is the cost of one unit, which should stay level."""
    small, large = rows
    unit, *costs = small
    targets = [
        Target(
            f"{cost} at {large[unit]:,} {unit} over {small[unit]:,}",
            float(large[cost]) / float(small[cost]),
            "at most",
            1.1 if cost.startswith("resident") else 1.5,
        )
        for cost in costs
    ]
    return Table(title, rows, targets)


def _long_sequence(bench: Bench) -> Table:
    chunk, lengths = Inputs.random(1, LONG), (LONGEST, 8 * LONGEST)
    before = machine.resident_bytes()
    sequence = empty_sequence(bench.context, "fib4", lengths[-1] + LONG)
    rows: list[Row] = []
    steps, appends = {}, []
    for tokens in lengths:
        progress(f"filling a cache to {tokens:,} tokens")
        while sequence.length() < tokens:
            appends.append(seconds(lambda: sequence.append(0, chunk.k, chunk.v)))
        rows.append(
            {
                "tokens": tokens,
                "resident bytes a token": (machine.resident_bytes() - before) / tokens,
                "append ns a token": 1e9 * statistics.median(appends[-4:]) / LONG,
            }
        )
        steps[str(tokens)] = [functools.partial(sequence.fork().attend, 0, chunk.q)]
    times = median_milliseconds("One long sequence", steps, bench.rounds)
    for row, tokens in zip(rows, lengths, strict=True):
        row["dense decode ns a token"] = 1e6 * times[str(tokens)] / tokens
    return _linear("One sequence of fib4", rows)


def _many_sequences(bench: Bench) -> Table:
    counts, tokens = (1000, 10_000), 256
    prompt, step = Inputs.random(0, tokens, 1), Inputs.random(counts[-1], 0, 1)
    before = machine.resident_bytes()
    cache = kvsift.Cache(1, 1, prompt.k.shape[-1], budget_bytes=2**31, context=bench.context)
    sequences: list[kvsift.Sequence] = []

    def admit() -> None:
        sequences.append(cache.sequence())
        sequences[-1].append(0, prompt.k, prompt.v)

    rows: list[Row] = []
    steps = {}
    for count in counts:
        progress(f"making {count:,} sequences")
        admissions = [seconds(admit) for _ in range(len(sequences), count)]
        rows.append(
            {
                "sequences": count,
                "resident KiB a sequence": (machine.resident_bytes() - before) / count / 1024,
                "fill us a sequence": 1e6 * statistics.median(admissions[-counts[0] :]),
            }
        )
        batch = functools.partial(cache.attend, sequences[:count], 0, step.q[:count])
        steps[str(count)] = [functools.partial(batch, offsets=range(count + 1))]
    times = median_milliseconds("Many sequences", steps, bench.rounds)
    for row, count in zip(rows, counts, strict=True):
        row["batched decode us a sequence"] = 1e3 * times[str(count)] / count
    return _linear(f"Live sequences of {tokens} tokens, with one KV head", rows)


def _mix_operations(cache: kvsift.Cache, count: int, choose: random.Random) -> None:
    rows, ids = np.ones((150, 1, 8), np.float32), np.zeros(1000, np.int32)
    live = [cache.sequence() for _ in range(8)]
    for _ in range(count):
        slot, action = choose.randrange(len(live)), choose.random()
        sequence, length = live[slot], live[slot].length()
        ids[choose.randrange(len(ids))] ^= action < 0.01
        if action < 0.3 and length < 800:
            fresh = rows[: choose.choice((1, 5, 150))]
            sequence.append(0, fresh, fresh)
        elif action < 0.4:
            sequence.truncate(choose.randint(length // 2, length))
        elif action < 0.5:
            sequence.attend(0, rows[:1], rows[:1], rows[:1], append=False)
        elif action < 0.55:
            sequence.reserve(choose.randrange(100))
        elif action < 0.7:
            sequence.publish(ids[:length])
        elif action < 0.8:
            live[slot] = cache.find_prefix(ids[: choose.randrange(800)])
        elif action < 0.9:
            live[slot] = choose.choice(live).fork()
        elif action < 0.91:
            live[slot] = cache.load(sequence.to_bytes())
        elif action < 0.92:
            cache.evict_prefixes(choose.randrange(10_000))
        else:
            live[slot] = cache.sequence()


def run_leaks(bench: Bench) -> Iterator[Table]:
    cache = kvsift.Cache(1, 1, 8, budget_bytes=2**19, index=True, context=bench.context)
    choose = random.Random(0)
    heaps, warm_up = [], _OPERATIONS // 50
    for count in (warm_up, _OPERATIONS):
        progress(f"running {count:,} operations")
        _mix_operations(cache, count, choose)
        gc.collect()
        cache.evict_prefixes()
        heaps.append(machine.heap_bytes())
    growth = heaps[1] - heaps[0]
    rows: list[Row] = [
        {
            "bytes evicted": cache.prefix_usage.bytes_evicted,
            "bytes of pages left": cache.bytes_used,
            "heap bytes added": growth,
        }
    ]
    targets = [
        Target("bytes of pages left by a million operations", cache.bytes_used, "at most", 0),
        # Zero, but for the heap's own lists and for tables that reach a new peak.
        Target("heap added by a million operations, KiB", growth / 1024, "at most", 64),
    ]
    note = f"The heap is compared with its size after {warm_up:,} operations."
    yield Table(f"{_OPERATIONS:,} mixed operations on one cache", rows, targets, [note])


def run(bench: Bench) -> Iterator[Table]:
    yield _long_sequence(bench)
    yield _many_sequences(bench)

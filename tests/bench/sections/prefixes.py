"""What many continuations of one prefix cost, how look-up grows, and what preemption costs."""

import functools
from collections.abc import Iterator

import numpy as np

import kvsift
from tests.bench import machine
from tests.bench.report import Row, Table, Target, progress
from tests.bench.shape import LONG, LONGEST
from tests.bench.timing import median_milliseconds, seconds
from tests.bench.workload import Bench

_LAYERS = 32
_FORKS = 1000
_PROMPTS = (LONG // 4, LONG, LONGEST)
_STORES = (1, 100_000)


def _thin_sequence(bench: Bench, layers: int, tokens: int) -> kvsift.Sequence:
    """Page tables and the store do not depend on the size of a page."""
    sequence = kvsift.Cache(layers, 1, 8, budget_bytes=2**30, context=bench.context).sequence()
    rows = np.random.default_rng(0).standard_normal((tokens, 1, 8), np.float32)
    for layer in range(layers):
        sequence.append(layer, rows, rows)
    return sequence


def _forks(bench: Bench) -> Table:
    prefix, ids = _thin_sequence(bench, _LAYERS, LONG), np.arange(LONG, dtype=np.int32)
    cache, token = prefix.cache, np.ones((1, 1, 8), np.float32)
    prefix.publish(ids)
    entries = _FORKS * _LAYERS * LONG // kvsift.PAGE_TOKENS
    rows: list[Row] = []
    targets = []
    for name, make in (("fork", prefix.fork), ("find", lambda: cache.find_prefix(ids))):
        used, heap = cache.bytes_used, machine.heap_bytes()
        forks: list[kvsift.Sequence] = []
        took = sum(seconds(lambda: forks.append(make())) for _ in range(_FORKS))  # noqa: B023
        copied, shared = cache.bytes_used - used, (machine.heap_bytes() - heap) / entries
        for fork in forks:
            for layer in range(_LAYERS):
                fork.append(layer, token, token)
        written = (machine.heap_bytes() - heap) / entries
        rows.append(
            {
                "call": name,
                "microseconds": 1e6 * took / _FORKS,
                "bytes of pages copied": copied,
                "bytes a page": shared,
                "after a token each": written,
            }
        )
        targets.append(Target(f"{name}: bytes of pages copied", copied, "at most", 0))
        targets.append(Target(f"{name}: bytes for each page of each layer", written, "at most", 8))
        for fork in forks:
            fork.close()
    return Table(f"{_FORKS:,} continuations of {LONG:,} tokens in {_LAYERS} layers", rows, targets)


def _lookups(bench: Bench) -> Table:
    random = np.random.default_rng(0)
    ids = random.integers(2**17, size=LONGEST, dtype=np.int32)
    contestants = {}
    for size in _STORES:
        progress(f"publishing {size:,} prefixes")
        sequence = _thin_sequence(bench, 1, LONGEST)
        sequence.publish(ids)
        # They begin with the prompt's first page, so that they crowd its path.
        for rest in random.integers(2**17, size=(size - 1, 192), dtype=np.int32):
            sequence.publish(np.concatenate([ids[:64], rest]))
        for tokens in _PROMPTS:
            contestants[f"{size} {tokens}"] = [
                functools.partial(sequence.cache.find_prefix, ids[:tokens])
            ]
    times = median_milliseconds("Look-up", contestants, bench.rounds)
    each = {(s, t): 1e6 * times[f"{s} {t}"] / t for s in _STORES for t in _PROMPTS}
    rows: list[Row] = [
        {"prefixes": s, "prompt": t, "microseconds": ns * t / 1e3, "ns a token": ns}
        for (s, t), ns in each.items()
    ]
    small, large = _STORES
    by_prompt = each[large, _PROMPTS[-1]] / each[large, _PROMPTS[0]]
    by_store = max(each[large, tokens] / each[small, tokens] for tokens in _PROMPTS)
    targets = [
        Target("look-up, time a token at 128k over 8k", by_prompt, "at most", 1.5),
        Target(f"look-up, time among {large:,} prefixes over {small}", by_store, "at most", 1.5),
    ]
    return Table("Finding a whole prompt, then closing its sequence", rows, targets)


def _preemption(bench: Bench) -> Table:
    """A request with 100 tokens of its own is saved and loaded."""
    shared = LONG // 4
    rows = np.random.default_rng(0).standard_normal((shared, 8, 128), np.float32)
    cache = kvsift.Cache(1, 8, 128, 3 * shared, context=bench.context)
    prefix = cache.sequence()
    prefix.append(0, rows, rows)
    prefix.publish(np.arange(shared))
    request = prefix.fork()
    request.append(0, rows[:100], rows[:100])
    calls = {
        "whole": [lambda: cache.load(request.to_bytes())],
        "partial": [lambda: cache.load(request.to_bytes(start=shared), onto=prefix)],
    }
    times = median_milliseconds("Preemption", calls, bench.rounds)
    sizes = {"whole": len(request.to_bytes()), "partial": len(request.to_bytes(start=shared))}
    table: list[Row] = [
        {"file": name, "KiB": sizes[name] / 1024, "ms to save and load": times[name]}
        for name in calls
    ]
    ratio = sizes["partial"] / request.private_bytes
    target = Target("a partial file's size over what closing frees", ratio, "at most", 1.1)
    return Table(f"Preempting 100 tokens after {shared:,} shared ones, one layer", table, [target])


def run(bench: Bench) -> Iterator[Table]:
    yield _forks(bench)
    yield _lookups(bench)
    yield _preemption(bench)

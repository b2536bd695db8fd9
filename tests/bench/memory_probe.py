"""Prints memory use in bytes. It runs as a fresh process, in which nothing freed can be reused.

python -m tests.bench.memory_probe THREADS resident FORMAT TOKENS
python -m tests.bench.memory_probe THREADS scratch FORMAT TOKENS QUERIES
"""

import sys

import numpy as np
from numpy.typing import NDArray

import kvsift
from tests.bench import machine
from tests.bench.shape import HEAD_DIM, KV_HEADS, Q_HEADS

_FILL_CHUNK = 256


def _random(rows: int, heads: int) -> NDArray[np.float32]:
    return np.random.default_rng(0).standard_normal((rows, heads, HEAD_DIM), np.float32)


def _filled(threads: int, name: str, tokens: int, chunk: NDArray[np.float32]) -> kvsift.Sequence:
    context = kvsift.Context(threads=threads)
    sequence = kvsift.Cache(1, KV_HEADS, HEAD_DIM, tokens, name, name, context=context).sequence()
    for _ in range(tokens // _FILL_CHUNK):
        sequence.append(0, chunk, chunk)
    return sequence


def resident(threads: int, name: str, tokens: int) -> tuple[int, ...]:
    """The process's growth from before the context to after a decode step, and `bytes_used`."""
    chunk, query = _random(_FILL_CHUNK, KV_HEADS), _random(1, Q_HEADS)
    before = machine.resident_bytes()
    sequence = _filled(threads, name, tokens, chunk)
    sequence.attend(0, query)
    return machine.resident_bytes() - before, sequence.cache.bytes_used


def scratch(threads: int, name: str, tokens: int, queries: int) -> tuple[int, ...]:
    """How far the first call of attention raises the process's peak."""
    chunk, q, out = (
        _random(_FILL_CHUNK, KV_HEADS),
        _random(queries, Q_HEADS),
        _random(queries, Q_HEADS),
    )
    sequence = _filled(threads, name, tokens, chunk)
    machine.reset_peak_resident_bytes()
    before = machine.peak_resident_bytes()
    sequence.attend(0, q, out=out)
    return (machine.peak_resident_bytes() - before,)


if __name__ == "__main__":
    thread_count, measure, format_name, *sizes = sys.argv[1:]
    if measure == "resident":
        print(*resident(int(thread_count), format_name, *map(int, sizes)))
    else:
        print(*scratch(int(thread_count), format_name, *map(int, sizes)))

"""How the time of a sparse decode step grows with the context, up to a million tokens."""

from collections.abc import Iterator

from tests.bench.report import Row, Table, Target, progress
from tests.bench.shape import LONG, LONGEST
from tests.bench.sparse_workload import (
    BUDGET,
    indexed_sequence,
    layers_to_rotate_sparse,
    sparse_steps,
    sparse_work,
)
from tests.bench.timing import Contestant, median_milliseconds
from tests.bench.workload import Bench, Inputs

_LENGTHS = (LONGEST, 2 * LONGEST, 4 * LONGEST, 8 * LONGEST)


def _steps_at_each_length(bench: Bench) -> dict[str, Contestant]:
    """Each is a fork of one growing sequence, which repeats a chunk of random tokens."""
    chunk = Inputs.random(1, LONG)
    most_layers = layers_to_rotate_sparse(_LENGTHS[0])
    sequence = indexed_sequence(bench.context, "fib1", _LENGTHS[-1], most_layers)
    contestants = {}
    for held, tokens in zip((0, *_LENGTHS), _LENGTHS, strict=False):
        progress(f"filling a cache to {tokens:,} tokens")
        layers = layers_to_rotate_sparse(tokens)
        for layer in range(layers):
            for _ in range(held, tokens, LONG):
                sequence.append(layer, chunk.k, chunk.v)
        contestants[str(tokens)] = sparse_steps(sequence.fork(), layers, chunk.q)
    return contestants


def run(bench: Bench) -> Iterator[Table]:
    limits = bench.limits("bytes")
    times = median_milliseconds(
        "Growth", _steps_at_each_length(bench) | limits.contestants, bench.rounds
    )
    rates = limits.rates(times)
    each = {tokens: 1e6 * times[str(tokens)] / tokens for tokens in _LENGTHS}
    rows: list[Row] = [
        {
            "tokens": tokens,
            "ms": times[str(tokens)],
            "ns a token": each[tokens],
            **rates.columns(sparse_work("fib1", tokens), times[str(tokens)]),
        }
        for tokens in _LENGTHS
    ]
    growth = each[_LENGTHS[-1]] / each[_LENGTHS[0]]
    target = Target("sparse decode, time a token at 1M over 128k", growth, "at most", 1)
    title = f"Sparse decode over fib4, with a fib1 index and a {BUDGET:.0%} budget"
    yield rates.record(Table(title, rows, [target]))

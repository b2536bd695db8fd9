"""Decode at other sizes of the query group and of the head."""

from collections.abc import Iterator

from tests.bench.contestants.contest import DECODE_PEERS, contest, with_released
from tests.bench.report import Table
from tests.bench.shape import GROUP, HEAD_DIM, LONG
from tests.bench.workload import Bench, Inputs, decode_work

_SHAPES = (*((group, HEAD_DIM) for group in (1, 3, 7, 8)), (GROUP, 64), (GROUP, 256))
_FORMATS = ("f16", "fib4")


def run(bench: Bench) -> Iterator[Table]:
    limits = bench.limits("f32", "bytes")
    ours = {f"kvsift {name}": name for name in _FORMATS}
    for group, dim in _SHAPES:
        title = f"Decode at {LONG:,} tokens, with groups of {group} and heads of {dim}"
        inputs = Inputs.random(1, LONG, group=group, dim=dim)
        results = contest(
            bench, title, inputs, DECODE_PEERS, with_released(ours), limits.contestants
        )
        rates = limits.rates(results.times)
        shape = {"group": group, "head size": dim}
        rows = [results.row(results.peers[0]) | shape]
        rows += [
            results.row(name)
            | shape
            | rates.columns(decode_work(formats, inputs), results.times[name])
            for name, formats in ours.items()
        ]
        yield rates.record(Table(title, rows, notes=results.notes()))

"""Decode at other sizes of the query group and of the head."""

from collections.abc import Iterator

from tests.bench import peer_torch
from tests.bench.report import Table
from tests.bench.shape import GROUP, HEAD_DIM, LONG
from tests.bench.timing import median_milliseconds
from tests.bench.workload import Bench, Inputs, decode_work, kvsift_decode

_SHAPES = (*((group, HEAD_DIM) for group in (1, 3, 7, 8)), (GROUP, 64), (GROUP, 256))
_FORMATS = ("f16", "fib4")


def run(bench: Bench) -> Iterator[Table]:
    limits = bench.limits("f32", "bytes")
    for group, dim in _SHAPES:
        title = f"Decode at {LONG:,} tokens, with groups of {group} and heads of {dim}"
        inputs = Inputs.random(1, LONG, group=group, dim=dim)
        peers = peer_torch.decode(inputs, forms=("folded",))
        ours = {name: kvsift_decode(bench.context, name, inputs) for name in _FORMATS}
        times = median_milliseconds(title, peers | ours | limits.contestants, bench.rounds, peers)
        rates = limits.rates(times)
        best_peer = min(peers, key=times.__getitem__)
        shape = {"group": group, "head size": dim}
        table = Table(title, [{"kernel": best_peer, **shape, "ms": times[best_peer]}])
        table.rows += [
            {
                "kernel": f"kvsift {name}",
                **shape,
                "ms": times[name],
                "x best peer": times[best_peer] / times[name],
                **rates.columns(decode_work(name, inputs), times[name]),
                "error %": peer_torch.percent_error(calls, peers["torch f32 folded"]),
            }
            for name, calls in ours.items()
        ]
        yield rates.record(table)

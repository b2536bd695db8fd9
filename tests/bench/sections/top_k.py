"""Exact top-k against torch.topk. Both sort their results."""

import functools
from collections.abc import Iterator

import torch

import kvsift
from tests.bench.limits import Work
from tests.bench.report import Table, Target
from tests.bench.timing import Contestant, layers_to_rotate, median_milliseconds
from tests.bench.workload import Bench

_COLUMNS = 262144
_K = 1024


def run(bench: Bench) -> Iterator[Table]:
    table = Table(f"Top-k of {_K:,} from {_COLUMNS:,} random f32 scores", [])
    limits = bench.limits()
    for rows in (1, 32):
        layers = torch.randn(layers_to_rotate(4 * rows * _COLUMNS), rows, _COLUMNS)
        ours = functools.partial(kvsift.top_k, k=_K, context=bench.context)
        if not torch.equal(ours(layers[0])[1], torch.topk(layers[0], _K).values):
            raise RuntimeError("kvsift and PyTorch disagree about the largest scores")
        contestants: dict[str, Contestant] = {
            "torch": [functools.partial(torch.topk, scores, _K) for scores in layers],
            "kvsift": [functools.partial(ours, scores) for scores in layers],
        }
        times = median_milliseconds(
            f"Top-k of {rows} rows", contestants | limits.contestants, bench.rounds
        )
        speedup = times["torch"] / times["kvsift"]
        table.rows.append(
            {
                "rows": rows,
                **{f"{name} ms": ms for name, ms in times.items() if name in contestants},
                "x torch": speedup,
                **limits.rates(times).columns(Work(layers[0].nbytes), times["kvsift"]),
            }
        )
        table.targets.append(Target(f"top-k of {rows} x 256k, x torch", speedup, "at least", 3))
    yield table

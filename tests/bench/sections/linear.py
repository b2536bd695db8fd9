"""GEMV against NumPy's and PyTorch's BLAS, and what an adapter adds to it."""

import functools
from collections.abc import Iterator

import numpy as np
import threadpoolctl
import torch

import kvsift
from tests.bench.limits import Limits, Work
from tests.bench.report import Table, Target
from tests.bench.timing import Contestant, layers_to_rotate, median_milliseconds
from tests.bench.workload import Bench, peer_copy

_OUTPUTS, _INPUTS = 14336, 4096
_RANK = 16
_TYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
_BOUNDS = {"f32": 0.95, "f16": 1.7, "bf16": 1.7}


def _adapters(bench: Bench, x: torch.Tensor) -> Contestant:
    """Each row has its own, and they are as cold as a model's would be."""
    rows = len(x)
    layers = layers_to_rotate(4 * rows * _RANK * (_INPUTS + _OUTPUTS))
    a = peer_copy(torch.randn(layers, rows, _RANK, _INPUTS)).numpy()
    b = peer_copy(torch.randn(layers, rows, _OUTPUTS, _RANK)).numpy()
    y = np.zeros((rows, _OUTPUTS), np.float32)
    add = functools.partial(kvsift.lora, y, x.numpy(), context=bench.context)
    if rows == 1:
        return [functools.partial(add, a[i, 0], b[i, 0], 32) for i in range(layers)]
    return [functools.partial(add, a[i], b[i], 32, np.arange(rows)) for i in range(layers)]


def _contest(
    bench: Bench, weights: dict[str, torch.Tensor], rows: int, limits: Limits
) -> dict[str, float]:
    """Each matrix alone exceeds the last-level cache."""
    x = torch.randn(rows, _INPUTS)
    vectors, a = x.squeeze(0), weights["f32"]
    contestants: dict[str, Contestant] = {
        "NumPy": [functools.partial(np.matmul, vectors.numpy(), a.numpy().T)],
        "PyTorch": [functools.partial(torch.nn.functional.linear, vectors, a)],
        "LoRA": _adapters(bench, x),
    }
    for name, matrix in weights.items():
        ours = functools.partial(kvsift.gemv, matrix, vectors, context=bench.context)
        if not torch.allclose(ours(), vectors @ matrix.float().T, atol=1e-2):
            raise RuntimeError(f"kvsift and PyTorch disagree about the product with {name} weights")
        contestants[name] = [ours]
    with threadpoolctl.threadpool_limits(bench.context.threads, "blas"):
        return median_milliseconds(
            f"GEMV of {rows} rows", contestants | limits.contestants, bench.rounds
        )


def run(bench: Bench) -> Iterator[Table]:
    table = Table(f"GEMV of {_OUTPUTS:,} x {_INPUTS:,}, and a rank-{_RANK} LoRA for each row", [])
    table.notes.append("The peers have f32 weights; x is each kernel's speed-up over the faster.")
    drawn = torch.randn(_OUTPUTS, _INPUTS)
    weights = {name: peer_copy(drawn, dtype) for name, dtype in _TYPES.items()}
    limits = bench.limits("f32")
    for rows in (1, 4, 16):
        times = _contest(bench, weights, rows, limits)
        rates = limits.rates(times)
        works = {name: Work(a.nbytes, {"f32": rows * a.numel()}) for name, a in weights.items()}
        speedups = {name: min(times["NumPy"], times["PyTorch"]) / times[name] for name in weights}
        table.rows.append(
            {
                "rows": rows,
                **{
                    f"{name} ms": ms for name, ms in times.items() if name not in limits.contestants
                },
                **{f"{name} floor ms": rates.floor(work) for name, work in works.items()},
                **{f"{name} x": speedup for name, speedup in speedups.items()},
            }
        )
        if rows == 1:
            for name, bound in _BOUNDS.items():
                title = f"GEMV with {name} weights, x the best f32 BLAS"
                table.targets.append(Target(title, speedups[name], "at least", bound))
            added = 100 * times["LoRA"] / min(times[name] for name in weights)
            table.targets.append(Target("f32 LoRA, % of the fastest GEMV", added, "at most", 5))
    yield table

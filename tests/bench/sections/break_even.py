"""The context lengths at which compression and sampling start to pay."""

import functools
from collections.abc import Iterator

import kvsift
from tests.bench import peer_torch
from tests.bench.report import Row, Table
from tests.bench.shape import HEAD_DIM, KV_HEADS
from tests.bench.sparse_workload import BUDGET
from tests.bench.timing import Contestant, layers_to_rotate, median_milliseconds
from tests.bench.workload import Bench, Inputs

_LENGTHS = (128, 256, 512, 1024, 2048, 4096, 8192, 16384, 65536)
_MODES = {"f16": ("f16", None), "fib4": ("fib4", None), f"fib4 at {BUDGET:.0%}": ("fib4", BUDGET)}


def _mode(
    bench: Bench, inputs: Inputs, formats: str, budget: float | None
) -> tuple[Contestant, int]:
    """Also gives one layer's bytes. Sampling is forced, where the library would go dense."""
    tokens = len(inputs.k)
    layers = layers_to_rotate(max(tokens, 1024) * KV_HEADS * HEAD_DIM)
    cache = kvsift.Cache(
        layers, KV_HEADS, HEAD_DIM, tokens, formats, formats, bool(budget), context=bench.context
    )
    sequence = cache.sequence()
    for layer in range(layers):
        sequence.append(layer, inputs.k, inputs.v)
    attend = sequence.attend
    if budget:
        attend = functools.partial(attend, budget=budget, always_sparse=True)
    calls = [functools.partial(attend, layer, inputs.q) for layer in range(layers)]
    return calls, cache.bytes_used // layers


def _row(bench: Bench, tokens: int) -> Row:
    inputs = Inputs.random(1, tokens)
    peers = peer_torch.decode(inputs)
    modes = {name: _mode(bench, inputs, *mode) for name, mode in _MODES.items()}
    contestants = peers | {name: calls for name, (calls, _) in modes.items()}
    times = median_milliseconds(f"{tokens:,} tokens", contestants, min(bench.rounds, 3))
    return {
        "tokens": tokens,
        "PyTorch us": 1e3 * min(times[name] for name in peers),
        **{f"{name} us": 1e3 * times[name] for name in modes},
        **{f"{name} KiB": size / 1024 for name, (_, size) in modes.items()},
    }


def run(bench: Bench) -> Iterator[Table]:
    rows = [_row(bench, tokens) for tokens in _LENGTHS]
    yield Table("One layer's decode step and size, by length", rows)

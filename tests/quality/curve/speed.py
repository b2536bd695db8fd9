"""Times each point: one decode step of one layer, at the benchmark's standard shape."""

import functools
import itertools
import time

import kvsift
from tests.bench import machine
from tests.bench.shape import HEAD_DIM, KV_HEADS, LONGEST
from tests.bench.timing import layers_to_rotate, median_milliseconds
from tests.bench.workload import Inputs
from tests.quality.plan import CURVE_DENSE

THREADS = 2
TOKENS = LONGEST
_ROUNDS = 9


def timed(points: list[dict]) -> tuple[list[dict], float]:
    """Adds `milliseconds`, and `index_bytes` for each token and KV head.

    Also returns how many cores other processes kept busy meanwhile.
    """
    context = kvsift.Context(threads=THREADS)
    inputs = Inputs.random(1, TOKENS)
    filled = functools.cache(lambda index: _filled(context, index, inputs))
    seeds = itertools.count()

    def step(sequence: kvsift.Sequence, layer: int, share: float | None) -> object:
        """A new seed reads other tokens than the last step did, as a model's step would."""
        return sequence.attend(layer, inputs.q, budget=share, seed=next(seeds), always_sparse=True)

    contestants = {}
    for number, point in enumerate(points):
        sequence = filled(point["index"])
        contestants[str(number)] = [
            functools.partial(step, sequence, layer, point["share"])
            for layer in range(len(sequence.cache.layers))
        ]
    began, used = time.monotonic(), machine.others_cpu_seconds()
    times = median_milliseconds("curve", contestants, _ROUNDS).values()
    other_load = max(machine.others_cpu_seconds() - used, 0) / (time.monotonic() - began)
    points = [
        point | {"milliseconds": taken, "index_bytes": _index_bytes(point["index"])}
        for point, taken in zip(points, times, strict=True)
    ]
    return points, other_load


def _cache(index: str | None, layers: int = 1, context=None) -> kvsift.Cache:
    formats = CURVE_DENSE.keys, CURVE_DENSE.values, index or False
    return kvsift.Cache(layers, KV_HEADS, HEAD_DIM, TOKENS, *formats, context=context)


def _token_bytes(index: str | None) -> float:
    return _cache(index).layers[0].sealed_page_bytes / kvsift.PAGE_TOKENS / KV_HEADS


def _index_bytes(index: str | None) -> float:
    return _token_bytes(index) - _token_bytes(None)


def _filled(context: kvsift.Context, index: str | None, inputs: Inputs) -> kvsift.Sequence:
    """Has enough layers that what a step scans is no longer in the processor's cache."""
    scanned = TOKENS * KV_HEADS * (_index_bytes(index) or _token_bytes(None))
    sequence = _cache(index, layers_to_rotate(int(scanned)), context).sequence()
    for layer in range(len(sequence.cache.layers)):
        sequence.append(layer, inputs.k, inputs.v)
    return sequence

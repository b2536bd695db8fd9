"""Times each point: one decode step of one layer, at the benchmark's standard shape."""

import functools

import kvsift
from tests.bench.shape import HEAD_DIM, KV_HEADS, LONGEST
from tests.bench.timing import median_milliseconds
from tests.bench.workload import Inputs, layers_to_rotate
from tests.quality.plan import CURVE_DENSE

THREADS = 2
TOKENS = LONGEST
_ROUNDS = 9


def timed(points: list[dict]) -> list[dict]:
    """Adds `milliseconds`, and `index_bytes` for each token and KV head."""
    context = kvsift.Context(threads=THREADS)
    inputs = Inputs.random(1, TOKENS)
    filled = functools.cache(lambda index: _filled(context, index, inputs))
    contestants = {}
    for number, point in enumerate(points):
        sequence = filled(point["index"])
        step = functools.partial(sequence.attend, budget=point["share"], always_sparse=True)
        layers = range(len(sequence.cache.layers))
        contestants[str(number)] = [functools.partial(step, layer, inputs.q) for layer in layers]
    times = median_milliseconds("curve", contestants, _ROUNDS).values()
    return [
        point | {"milliseconds": time, "index_bytes": _index_bytes(point["index"])}
        for point, time in zip(points, times, strict=True)
    ]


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

"""What a context shift costs, and how fast a shifted sequence decodes."""

import functools
import statistics
from collections.abc import Iterator

import numpy as np

import kvsift
from tests.bench.report import Row, Table, Target, progress
from tests.bench.shape import HEAD_DIM, KV_HEADS, LONG, LONGEST, SHORT
from tests.bench.timing import layers_to_rotate, median_milliseconds, seconds
from tests.bench.workload import Bench, Inputs, page_bytes

_LAYERS = 32
_KEEP = 256
_SHIFTS = 8


def _rope(dim: int) -> kvsift.Rope:
    return kvsift.Rope(5e5 ** -np.arange(0, 1, 2 / dim))


def _shifting(bench: Bench) -> Table:
    """A page table does not depend on the size of a page, so the heads are thin."""
    rows: list[Row] = []
    each = []
    for tokens in (SHORT, LONG, LONGEST):
        cache = kvsift.Cache(
            _LAYERS,
            1,
            8,
            None,
            "f16",
            "f16",
            budget_bytes=2**30,
            rope=_rope(8),
            context=bench.context,
        )
        sequence, zeros = cache.sequence(), np.zeros((tokens, 1, 8), np.float16)
        for layer in range(_LAYERS):
            sequence.append(layer, zeros, zeros)
        shift = functools.partial(sequence.shift, _KEEP, kvsift.PAGE_TOKENS)
        took = statistics.median(seconds(shift) for _ in range(_SHIFTS))
        each.append(1e9 * took / (_LAYERS * tokens // kvsift.PAGE_TOKENS))
        rows.append({"tokens": tokens, "microseconds": 1e6 * took, "ns a page": each[-1]})
    target = Target("shift, time a page at 128k over 4k", each[-1] / each[0], "at most", 1.5)
    return Table(f"Dropping one page of each of {_LAYERS} layers", rows, [target])


def _decoder(bench: Bench, formats: str, inputs: Inputs, shifts: int) -> kvsift.Sequence:
    """Holds all the inputs' tokens in each layer, after so many shifts."""
    tokens, drop = len(inputs.k), 2 * kvsift.PAGE_TOKENS
    layers = layers_to_rotate(page_bytes(formats) * tokens // kvsift.PAGE_TOKENS)
    cache = kvsift.Cache(
        layers, KV_HEADS, HEAD_DIM, 2 * tokens, formats, formats, index=formats == "fib4",
        rope=_rope(HEAD_DIM), context=bench.context,
    )  # fmt: skip
    sequence = cache.sequence()
    for count in [tokens, *[drop] * shifts]:
        if sequence.length():
            sequence.shift(_KEEP, drop)
        for layer in range(layers):
            sequence.append(layer, inputs.k[:count], inputs.v[:count])
    return sequence


def _decoding(bench: Bench) -> Table:
    rows: list[Row] = []
    targets = []
    for tokens in bench.decode_lengths[:2]:
        inputs = Inputs.random(1, tokens)
        for formats, budgets in (("f16", [None]), ("fib4", [None, 0.05])):
            progress(f"filling {formats} caches of {tokens:,} tokens")
            sequences = [_decoder(bench, formats, inputs, shifts) for shifts in (0, _SHIFTS)]
            for budget in budgets:
                name = formats if budget is None else f"{formats}, sampling {budget:.0%}"
                contestants = {
                    kind: [
                        functools.partial(sequence.attend, layer, inputs.q, budget=budget)
                        for layer in range(len(sequence.cache.layers))
                    ]
                    for kind, sequence in zip(("unshifted", "shifted"), sequences, strict=True)
                }
                times = median_milliseconds(name, contestants, bench.rounds)
                ratio = times["shifted"] / times["unshifted"]
                rows.append({"format": name, "tokens": tokens, **times, "ratio": ratio})
                label = f"{name}, {tokens:,} tokens: decode, shifted over unshifted"
                targets.append(Target(label, ratio, "at most", 1.05))
    return Table(f"Decode after {_SHIFTS} shifts, in milliseconds", rows, targets)


def run(bench: Bench) -> Iterator[Table]:
    yield _shifting(bench)
    yield _decoding(bench)

"""Awkward calls, each against the ordinary call that does the most similar work."""

import functools
from collections.abc import Iterator

import torch

import kvsift
from tests.bench.report import Table, Target
from tests.bench.shape import HEAD_DIM, LONG
from tests.bench.timing import Call, median_milliseconds
from tests.bench.workload import Bench, Inputs, empty_sequence

_SEQUENCES = 64
_SCORES = 262144

# A name, the awkward call, the ordinary one, and the most that their times' ratio should be.
Pair = tuple[str, Call, Call, float]


def _decode(context: kvsift.Context) -> Iterator[Pair]:
    inputs = Inputs.random(_SEQUENCES, LONG)
    q = inputs.q[:1]
    whole = empty_sequence(context, "fib4", 3 * LONG)
    whole.append(0, inputs.k, inputs.v)
    dense = functools.partial(whole.attend, 0, q)

    batch = [whole.cache.sequence() for _ in range(_SEQUENCES)]
    for sequence, k, v in zip(
        batch, inputs.k.chunk(_SEQUENCES), inputs.v.chunk(_SEQUENCES), strict=True
    ):
        sequence.append(0, k, v)
    short = functools.partial(whole.cache.attend, batch, 0, inputs.q, offsets=range(_SEQUENCES + 1))
    yield f"{_SEQUENCES} sequences of {LONG // _SEQUENCES} / one as long", short, dense, 2

    shuffled = torch.randperm(LONG, dtype=torch.int32)[None, None]
    yield "a shuffled list / dense", functools.partial(dense, positions=shuffled), dense, 2.5

    keys = inputs.k[None, : LONG // 4]
    transposed = keys.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2)
    attend = functools.partial(kvsift.attention, q[None], context=context)
    awkward, plain = (functools.partial(attend, x, x) for x in (transposed, keys))
    yield "transposed keys and values / plain", awkward, plain, 5


def _others(context: kvsift.Context) -> Iterator[Pair]:
    top = functools.partial(kvsift.top_k, torch.randn(1, _SCORES), context=context)
    quarter, few = (functools.partial(top, k) for k in (_SCORES // 4, 1024))
    yield "top-k of a quarter / of 1,024", quarter, few, 20

    a, x = torch.randn(4096, 4096), torch.randn(4096)
    awkward, plain = (functools.partial(kvsift.gemv, m, x, context=context) for m in (a.T, a))
    yield "a transposed GEMV / plain", awkward, plain, 5

    index = functools.partial(kvsift.Index, torch.randn(64, HEAD_DIM), context=context)
    trained, named = (functools.partial(index, format=name) for name in ("fib(4,32)", "fib1"))
    yield "another fib(4,32) index / fib1", trained, named, 10


def run(bench: Bench) -> Iterator[Table]:
    table = Table("Awkward calls against ordinary ones", [])
    for name, awkward, ordinary, most in (*_decode(bench.context), *_others(bench.context)):
        contestants = {"awkward": [awkward], "ordinary": [ordinary]}
        times = median_milliseconds(name, contestants, bench.rounds)
        ratio = times["awkward"] / times["ordinary"]
        table.rows.append(
            {"calls": name, **{f"{kind} ms": ms for kind, ms in times.items()}, "ratio": ratio}
        )
        table.targets.append(Target(name, ratio, "at most", most))
    yield table

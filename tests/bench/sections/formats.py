"""Decode with mixed key and value formats, and with one KV head shared among threads."""

from collections.abc import Iterator

import kvsift
from tests.bench.report import Row, Table
from tests.bench.shape import LONG, LONGEST
from tests.bench.timing import median_milliseconds
from tests.bench.workload import Bench, Inputs, decode_work, kvsift_decode

_PAIRS = (
    *("f16/f16", "fib4/fib4", "fib5/fib4", "fib6/fib4", "fib8/fib4", "fib4/fib3", "fib5/fib3"),
    *("fib4/fib2", "fib2/fib6", "fp8/fib4", "fib4/fp8", "f16/fib4", "fib4/bf16", "f16/fp8"),
    *("f32/f32", "fib(4,32)/fib(4,32)", "fib4/fib(2,256)"),
)


def run_pairs(bench: Bench) -> Iterator[Table]:
    inputs = Inputs.random(1, LONG)
    contestants = {pair: kvsift_decode(bench.context, pair, inputs) for pair in _PAIRS}
    title = f"Decode at {LONG:,} tokens, by pair of formats"
    limits = bench.limits("f32", "words", "bytes")
    times = median_milliseconds(title, contestants | limits.contestants, bench.rounds)
    rates = limits.rates(times)
    rows: list[Row] = [
        {
            "keys/values": pair,
            "ms": times[pair],
            "x f16": times["f16/f16"] / times[pair],
            **rates.columns(decode_work(pair, inputs), times[pair]),
        }
        for pair in _PAIRS
    ]
    yield rates.record(Table(title, rows))


def run_split(bench: Bench) -> Iterator[Table]:
    inputs = Inputs.random(1, LONGEST, kv_heads=1)
    alone = kvsift.Context(threads=1)
    title = f"Decode of one KV head at {LONGEST:,} tokens"
    rows: list[Row] = []
    for name in ("f16", "fib4"):
        contestants = {
            "alone": kvsift_decode(alone, name, inputs),
            "shared": kvsift_decode(bench.context, name, inputs),
        }
        times = median_milliseconds(f"{title}, {name}", contestants, bench.rounds)
        rows.append(
            {
                "format": name,
                "ms on one thread": times["alone"],
                f"ms on {bench.context.threads} threads": times["shared"],
                "speed-up": times["alone"] / times["shared"],
            }
        )
    yield Table(title, rows)

"""One decode step, dense and sparse, against the peers, the released commit and the floors."""

from collections.abc import Collection, Iterator, Mapping

import kvsift
from tests.bench.contestants.contest import DECODE_PEERS, Results, contest, with_released
from tests.bench.report import Table, Target
from tests.bench.shape import LONG, LONGEST, SHORT
from tests.bench.sparse_workload import BUDGET, INDEX_FORMATS, sparse_work
from tests.bench.workload import NAMED_FORMATS, Bench, Inputs, decode_work

_FORMATS = ("f16", "bf16", "fp8", *NAMED_FORMATS)
_FORCED_AVX2 = "kvsift fib4 on avx2"
_LEAST_SPEEDUPS = {
    SHORT: {"fib4": 2.5},
    LONG: {"fib4": 3.5, "f16": 1.5, "bf16": 1.5},
    LONGEST: {"fib4": 3.5, "f16": 1.5, "bf16": 1.5},
}


def run(bench: Bench) -> Iterator[Table]:
    peers: Collection[str] = DECODE_PEERS
    for tokens in sorted(bench.decode_lengths):
        table, results = _contest(bench, tokens, peers)
        yield table
        if tokens >= LONG:  # Longer caches for them all would fill the memory.
            peers = results.finalists()


def _sparse_name(index: str) -> str:
    return f"kvsift fib4 sampled by {index}"


def _contest(bench: Bench, tokens: int, peers: Collection[str]) -> tuple[Table, Results]:
    inputs = Inputs.random(1, tokens)
    works = {f"kvsift {name}": decode_work(name, inputs) for name in _FORMATS}
    for index in INDEX_FORMATS if tokens >= LONG else ():
        works[_sparse_name(index)] = sparse_work(index, tokens)
    forced = [_FORCED_AVX2] if tokens == LONG and "avx2" in kvsift.instruction_sets() else []
    title = f"Decode at {tokens:,} tokens"
    limits = bench.limits("f32", "words", "bytes")
    results = contest(
        bench, title, inputs, peers, with_released(works) + forced, limits.contestants
    )

    times = results.times
    best_peer = times[results.peers[0]]
    rates = limits.rates(times)
    floor = 2 * (inputs.k.numel() + inputs.v.numel()) / rates.bytes
    rows = [
        results.row(name)
        | {"x 16-bit floor": floor / times[name]}
        | (rates.columns(works[name], times[name]) if name in works else {})
        for name in (*results.peers, *works, *forced)
    ]
    rows.append({"kernel": "16-bit floor", "ms": floor, "x best peer": best_peer / floor})
    notes = [
        *results.notes(),
        "The 16-bit floor reads 16-bit K and V once. A kernel's own floor is for its own bytes or "
        "products, whichever take longer, and leaves out all unpacking.",
    ]
    if tokens >= LONG:
        notes.append(
            f"Random values average to nearly 0, so a {BUDGET:.0%} sample's error is large."
        )
    table = Table(title, rows, _targets(tokens, times, best_peer, floor), notes)
    return rates.record(table), results


def _targets(
    tokens: int, times: Mapping[str, float], best_peer: float, floor: float
) -> list[Target]:
    where = f"decode at {tokens // 1024}k"
    targets = [
        Target(
            f"{name} {where}, x best peer", best_peer / times[f"kvsift {name}"], "at least", least
        )
        for name, least in _LEAST_SPEEDUPS.get(tokens, {}).items()
    ]
    if tokens in (LONG, LONGEST):
        slowest = max(NAMED_FORMATS, key=lambda name: times[f"kvsift {name}"])
        speedup = times["kvsift f16"] / times[f"kvsift {slowest}"]
        targets.append(Target(f"slowest named {where} ({slowest}), x f16", speedup, "at least", 1))
        targets += [
            Target(
                f"{name} {where}, x 16-bit floor",
                floor / times[f"kvsift {name}"],
                "at least",
                least,
            )
            for name, least in (("f16", 0.85), ("bf16", 0.85), ("fib4", 3))
        ]
    if _FORCED_AVX2 in times:
        speedup = best_peer / times[_FORCED_AVX2]
        targets.append(Target(f"fib4 {where} on AVX2, x best peer", speedup, "at least", 2))
    if tokens == LONGEST:
        sparse = times[_sparse_name("fib1")]
        targets.append(Target(f"sparse {where}, x best peer", best_peer / sparse, "at least", 12))
        targets.append(Target(f"sparse {where}, x 16-bit floor", floor / sparse, "at least", 12))
    return targets

"""One decode step, dense and sparse, against the dense peers and the 16-bit floor."""

from collections.abc import Iterator, Mapping

import kvsift
from tests.bench import peer_ggml, peer_torch
from tests.bench.native_build import UnavailableError
from tests.bench.report import Row, Table, Target, progress
from tests.bench.shape import LONG, LONGEST, SHORT
from tests.bench.sparse_workload import BUDGET, INDEX_FORMATS, kvsift_sparse_decode, sparse_work
from tests.bench.timing import median_milliseconds
from tests.bench.workload import NAMED_FORMATS, Bench, Inputs, decode_work, kvsift_decode

_FORMATS = ("f16", "bf16", "fp8", *NAMED_FORMATS)
_FORCED_AVX2 = "kvsift fib4, forced to AVX2"
_LEAST_SPEEDUPS = {
    SHORT: {"fib4": 2.5},
    LONG: {"fib4": 3.5, "f16": 1.5, "bf16": 1.5},
    LONGEST: {"fib4": 3.5, "f16": 1.5, "bf16": 1.5},
}


def run(bench: Bench) -> Iterator[Table]:
    try:
        ggml = peer_ggml.Ggml(bench)
        ggml_note = f"ggml is that of llama-cpp-python {peer_ggml.VERSION}, built for this machine."
    except UnavailableError as failure:
        ggml = None
        ggml_note = f"ggml was SKIPPED: {failure}"
    for tokens in bench.decode_lengths:
        table = _contest(bench, tokens, ggml)
        table.notes.append(ggml_note)
        yield table


def _sparse_name(index: str) -> str:
    return f"kvsift fib4 at {BUDGET:.0%}, {index} index"


def _contest(bench: Bench, tokens: int, ggml: peer_ggml.Ggml | None) -> Table:
    progress(f"preparing the peers at {tokens:,} tokens")
    inputs = Inputs.random(1, tokens)
    peers = peer_torch.decode(inputs) | (ggml.decode(inputs) if ggml else {})
    ours = {f"kvsift {name}": kvsift_decode(bench.context, name, inputs) for name in _FORMATS}
    works = {f"kvsift {name}": decode_work(name, inputs) for name in _FORMATS}
    if tokens == LONG and "avx2" in kvsift.instruction_sets():
        forced = kvsift.Context(threads=bench.context.threads, instruction_set="avx2")
        ours[_FORCED_AVX2] = kvsift_decode(forced, "fib4", inputs)
    for index in INDEX_FORMATS if tokens >= LONG else ():
        ours[_sparse_name(index)] = kvsift_sparse_decode(bench.context, index, inputs)
        works[_sparse_name(index)] = sparse_work(index, tokens)
    kernels = peers | ours
    exact = peers["torch f32 folded"]
    errors = {name: peer_torch.percent_error(calls, exact) for name, calls in kernels.items()}
    title = f"Decode at {tokens:,} tokens"
    limits = bench.limits("f32", "words", "bytes")
    times = median_milliseconds(title, kernels | limits.contestants, bench.rounds, peers)

    best_peer = min(peers, key=times.__getitem__)
    rates = limits.rates(times)
    floor = 2 * (inputs.k.numel() + inputs.v.numel()) / rates.bytes
    rows: list[Row] = [
        {
            "kernel": name,
            "ms": times[name],
            "x best peer": times[best_peer] / times[name],
            "x 16-bit floor": floor / times[name],
            **(rates.columns(works[name], times[name]) if name in works else {}),
            "error %": errors[name],
        }
        for name in kernels
    ]
    rows.append({"kernel": "16-bit floor", "ms": floor, "x best peer": times[best_peer] / floor})
    notes = [
        f"The best peer is {best_peer}. Errors are against PyTorch in f32.",
        "The 16-bit floor reads 16-bit K and V once. A kernel's own floor is for its own bytes or "
        "products, whichever take longer, and leaves out all unpacking.",
    ]
    if tokens >= LONG:
        notes.append("Random values average to nearly 0, so a sample's relative error is large.")
    return rates.record(Table(title, rows, _targets(tokens, times, times[best_peer], floor), notes))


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

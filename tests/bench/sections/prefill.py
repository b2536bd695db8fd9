"""A whole prompt against PyTorch, and a chunk over a long cache. kvsift also appends the tokens."""

from collections.abc import Iterator

import kvsift
from tests.bench import peer_torch
from tests.bench.report import Row, Table, Target, progress
from tests.bench.shape import HEAD_DIM, LONG, Q_HEADS
from tests.bench.timing import Contestant, median_milliseconds
from tests.bench.workload import Bench, Inputs, empty_sequence

_PROMPT = 2048
_CHUNK = 512


def run(bench: Bench) -> Iterator[Table]:
    yield _whole_prompt(bench)
    yield _chunk_over_a_long_cache(bench)


def _prefill(sequence: kvsift.Sequence, inputs: Inputs) -> Contestant:
    cached = sequence.length(0)

    def call() -> object:
        sequence.truncate(cached)
        return sequence.attend(0, inputs.q, inputs.k, inputs.v)

    return [call]


def _gigaflops(cached: int, queries: int, milliseconds: float) -> float:
    visible_pairs = queries * cached + queries * (queries + 1) // 2
    return 4 * Q_HEADS * HEAD_DIM * visible_pairs / milliseconds / 1e6


def _whole_prompt(bench: Bench) -> Table:
    title = f"Causal prefill of {_PROMPT:,} tokens"
    progress(title)
    inputs = Inputs.random(_PROMPT, _PROMPT)
    peers = peer_torch.causal_prefill(inputs)
    kernels = peers | {
        f"kvsift {name}": _prefill(empty_sequence(bench.context, name, _PROMPT), inputs)
        for name in ("f32", "f16", "fib4")
    }
    exact = peers["torch f32 enable_gqa"]
    errors = {name: peer_torch.percent_error(calls, exact) for name, calls in kernels.items()}
    times = median_milliseconds(title, kernels, bench.rounds)
    best_peer = min(times[name] for name in peers)
    rows: list[Row] = [
        {
            "kernel": name,
            "ms": time,
            "GFLOP/s": _gigaflops(0, _PROMPT, time),
            "x PyTorch": best_peer / time,
            "error %": errors[name],
        }
        for name, time in times.items()
    ]
    targets = [
        Target(
            f"2k prefill into {name}, x PyTorch f32",
            best_peer / times[f"kvsift {name}"],
            "at least",
            1,
        )
        for name in ("f32", "fib4")
    ]
    return Table(title, rows, targets)


def _chunk_over_a_long_cache(bench: Bench) -> Table:
    title = f"A chunk of {_CHUNK} tokens over {LONG:,}"
    progress(title)
    history = Inputs.random(0, LONG)
    chunk = Inputs.random(_CHUNK, _CHUNK)
    contestants = {}
    for name in ("f16", "fib4"):
        sequence = empty_sequence(bench.context, name, LONG + _CHUNK)
        sequence.append(0, history.k, history.v)
        contestants[name] = _prefill(sequence, chunk)
    times = median_milliseconds(title, contestants, min(bench.rounds, 5))
    rows: list[Row] = [
        {"cache": name, "ms": time, "GFLOP/s": _gigaflops(LONG, _CHUNK, time)}
        for name, time in times.items()
    ]
    ratio = times["fib4"] / times["f16"]
    return Table(
        title, rows, [Target("chunk over 32k, fib4's time / f16's", ratio, "at most", 1.15)]
    )

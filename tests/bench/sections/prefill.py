"""A whole prompt against PyTorch, and a chunk over a long cache. kvsift also appends the tokens."""

from collections.abc import Iterator

import kvsift
from tests.bench import peer_torch
from tests.bench.report import Row, Table, Target, progress
from tests.bench.shape import LONG
from tests.bench.timing import Contestant, median_milliseconds
from tests.bench.workload import Bench, Inputs, causal_work, chunk_work, empty_sequence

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
    limits = bench.limits("f32")
    times = median_milliseconds(title, kernels | limits.contestants, bench.rounds)
    rates = limits.rates(times)
    best_peer = min(times[name] for name in peers)
    rows: list[Row] = [
        {
            "kernel": name,
            "ms": times[name],
            "x PyTorch": best_peer / times[name],
            **rates.columns(causal_work(_PROMPT), times[name]),
            "error %": errors[name],
        }
        for name in kernels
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
    return rates.record(Table(title, rows, targets))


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
    limits = bench.limits("f32", "bytes")
    times = median_milliseconds(title, contestants | limits.contestants, min(bench.rounds, 3))
    rates = limits.rates(times)
    works = {name: chunk_work(name, LONG, _CHUNK) for name in contestants}
    rows: list[Row] = [
        {"cache": name, "ms": times[name], **rates.columns(work, times[name])}
        for name, work in works.items()
    ]
    share = 100 * rates.floor(works["f16"]) / times["f16"]
    targets = [
        Target(
            "chunk over 32k, fib4's time / f16's", times["fib4"] / times["f16"], "at most", 1.15
        ),
        Target("chunk over 32k in f16, % of peak", share, "at least", 80),
    ]
    return rates.record(Table(title, rows, targets))

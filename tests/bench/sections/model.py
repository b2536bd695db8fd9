"""SmolLM2-135M end to end, through kvsift.transformers and through stock transformers."""

import contextlib
import multiprocessing
import statistics
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from typing import Any

from tests.bench import model_worker
from tests.bench.contestants import installs
from tests.bench.model_worker import SHORT, Setup
from tests.bench.report import Row, Table, Target, progress
from tests.bench.workload import Bench

_STOCK = "stock transformers"
_DEFAULT = "kvsift fib4"
_SETUPS = {_STOCK: Setup(), _DEFAULT: Setup("fib4"), "kvsift fib4 at 5%": Setup("fib4", 0.05)}
_RELEASED = "released fib4"
_SHORTER = (2048, 512)
_LONGEST = 8192


def _ask(worker: Executor, method: str, *arguments: object) -> Any:
    return worker.submit(model_worker.call, method, *arguments).result()


def _start(
    stack: contextlib.ExitStack, setup: Setup, bench: Bench, within: installs.Environment
) -> Executor:
    spawn = multiprocessing.get_context("spawn")
    worker = stack.enter_context(ProcessPoolExecutor(1, spawn, initializer=within.adopt))
    worker.submit(model_worker.start, setup, bench.context.threads).result()
    return worker


def _decode_rates(workers: dict[str, Executor], length: int, rounds: int) -> dict[str, float]:
    progress(f"decoding at {length:,} tokens")
    turns = [[_ask(worker, "turn", length) for worker in workers.values()] for _ in range(rounds)]
    columns = zip(*turns, strict=True)
    return {name: 1 / statistics.median(own) for name, own in zip(workers, columns, strict=True)}


def run(bench: Bench) -> Iterator[Table]:
    with contextlib.ExitStack() as stack:
        workers: dict[str, Executor] = {}
        rows: dict[str, Row] = {}
        for name, setup in _SETUPS.items():
            progress(f"prefilling with {name}")
            workers[name] = _start(stack, setup, bench, installs.Environment())
            prefill = _ask(workers[name], "prefill")
            rows[name] = {"attention": name, "prefill": prefill["tokens/s"]}

        longest = prefill["tokens"]
        rates = {f"f32 {longest}": _decode_rates(workers, longest, bench.rounds)}
        for name, worker in workers.items():
            rows[name] |= _ask(worker, "memory")
            _ask(worker, "narrow")
        for length in (longest, *_SHORTER):
            rates[f"bf16 {length}"] = _decode_rates(workers, length, bench.rounds)

    for name, row in rows.items():
        row |= {f"decode {column}": own[name] for column, own in rates.items()}
    targets = [
        Target(f"SmolLM2 decode, {column}, x stock", own[_DEFAULT] / own[_STOCK], "at least", 1.5)
        for column, own in rates.items()
        if column.endswith(str(longest))
    ]
    notes = [
        "Rates are tokens a second, by the weights' type and the context's length.",
        "Prefill is one call in f32. The peak is the process's, through it and the f32 decode.",
    ]
    yield Table(f"SmolLM2-135M at {longest:,} tokens", list(rows.values()), targets, notes)


def run_threads(bench: Bench) -> Iterator[Table]:
    """What sharing PyTorch's threads must give, each with its default settings."""
    own, released = installs.Environment(), installs.released(bench.build_dir, bench.released)
    rows: list[Row] = []
    targets = []
    with contextlib.ExitStack() as stack:
        progress("loading the model")
        ours = _start(stack, _SETUPS[_DEFAULT], bench, own)
        rivals = {
            _STOCK: (_start(stack, _SETUPS[_STOCK], bench, own), SHORT, 1.0),
            _RELEASED: (_start(stack, _SETUPS[_DEFAULT], bench, released), _LONGEST, 1.25),
        }
        for weights in ("f32", "bf16"):
            for name, (rival, length, goal) in rivals.items():
                for worker in (ours, rival):
                    _ask(worker, "fill", length)
                    if weights == "bf16":
                        _ask(worker, "narrow")
                rates = _decode_rates({_DEFAULT: ours, name: rival}, length, bench.rounds)
                rows.append({"weights": weights, "tokens": length, **rates})
                title = f"SmolLM2 decode, {weights} {length}, x {name}"
                targets.append(Target(title, rates[_DEFAULT] / rates[name], "at least", goal))
            turns = [_ask(ours, "attention_turn", _LONGEST) for _ in range(bench.rounds)]
            inside, alone = map(statistics.median, zip(*turns, strict=True))
            rows[-1] |= {"attention us": 1e6 * inside, "alone us": 1e6 * alone}
            title = f"SmolLM2 attention, {weights} {_LONGEST}, x alone"
            targets.append(Target(title, inside / alone, "at most", 1.15))
    notes = ["Rates are tokens a second. Attention is one layer's, in the model and without it."]
    yield Table("SmolLM2-135M on PyTorch's threads", rows, targets, notes)

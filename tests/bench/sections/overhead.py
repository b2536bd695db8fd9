"""What Rust, Go and Python add to a decode call, over the same call from C."""

import contextlib
import os
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeAlias

import numpy as np
import torch

import kvsift
from tests.bench.report import Table, Target, progress
from tests.bench.timing import wait_for_idle_workers
from tests.bench.workload import Bench

# Makes some calls. Returns the nanoseconds that each took, and the first value of the output.
Caller: TypeAlias = Callable[[int], tuple[float, float]]

_ROOT = Path(__file__).resolve().parents[3]
_TOKENS, _HEADS, _DIM = 16, 4, 64
_CALLS = 300
_TURNS_A_ROUND = 15
_MICROSECONDS_ALLOWED = {"Rust": 1, "Go": 2, "Python": 25}
# Each builds a program and runs it. $0 is a place for it.
_PROGRAMS = {
    "C": "cc -O2 tests/bench/native/decode_call.c $(pkg-config --cflags --libs kvsift)"
    ' -o "$0" && "$0"',
    "Rust": "cd bindings/rust && cargo bench --quiet --bench decode_call",
    "Go": "cd bindings/go && go run ./internal/decodecall",
}


@contextlib.contextmanager
def _program(language: str, build_dir: Path) -> Iterator[Caller]:
    progress(f"building the caller in {language}")
    build_dir.mkdir(parents=True, exist_ok=True)
    with subprocess.Popen(
        [_ROOT / ".ci/with-bindings", "sh", "-c", _PROGRAMS[language], build_dir / "decode_call"],
        cwd=_ROOT,
        env=os.environ | {"KVSIFT_LIBRARY": str(kvsift.LIBRARY_PATH.absolute())},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:

        def call(count: int) -> tuple[float, float]:
            assert process.stdin is not None
            assert process.stdout is not None
            print(count, file=process.stdin, flush=True)
            if not (line := process.stdout.readline()):
                raise RuntimeError(f"the caller in {language} failed")
            nanoseconds, value = map(float, line.split())
            return nanoseconds, value

        call(1)
        yield call


def _python(convert: Callable[[np.ndarray], object], *, reuses_output: bool) -> Caller:
    sequence = kvsift.Cache(1, 1, _DIM, 1024, context=kvsift.Context(threads=1)).sequence()
    data = (np.arange(_TOKENS * _DIM, dtype=np.float32) % 7 / 8).reshape(_TOKENS, 1, _DIM)
    sequence.append(0, data, data)
    rows = data[:_HEADS].reshape(1, _HEADS, _DIM)
    q, k, v = convert(rows), convert(data[:1]), convert(data[:1])
    out = convert(np.empty_like(rows)) if reuses_output else None

    def call(count: int) -> tuple[float, float]:
        start = time.perf_counter_ns()
        for _ in range(count):
            output = sequence.attend(0, q, k, v, append=False, out=out)
        return (time.perf_counter_ns() - start) / count, float(output[0, 0, 0])

    return call


def run(bench: Bench) -> Iterator[Table]:
    with contextlib.ExitStack() as programs:
        # Processors differ in their load by more than the languages do, so all take the same one.
        processors = os.sched_getaffinity(0)
        os.sched_setaffinity(0, {max(processors)})
        programs.callback(os.sched_setaffinity, 0, processors)
        callers = {
            language: programs.enter_context(_program(language, bench.build_dir))
            for language in _PROGRAMS
        }
        for kind, convert in {"NumPy": np.asarray, "PyTorch": torch.from_numpy}.items():
            callers[f"Python, {kind}"] = _python(convert, reuses_output=False)
            callers[f"Python, {kind}, out="] = _python(convert, reuses_output=True)
        if len({np.float32(call(_CALLS)[1]) for call in callers.values()}) != 1:
            raise RuntimeError("the languages disagree about the output")
        wait_for_idle_workers()
        turns = [
            {name: call(_CALLS)[0] / 1e3 for name, call in callers.items()}
            for _ in range(_TURNS_A_ROUND * bench.rounds)
        ]

    title = f"A decode call: {_HEADS} query heads of size {_DIM} over {_TOKENS} tokens, one thread"
    table = Table(title, [], notes=["The overhead is the median of the differences in each turn."])
    for name in callers:
        microseconds = statistics.median(turn[name] for turn in turns)
        over = statistics.median(turn[name] - turn["C"] for turn in turns)
        table.rows.append({"caller": name, "microseconds": microseconds, "over C": over})
        if allowed := _MICROSECONDS_ALLOWED.get(name.partition(",")[0]):
            table.targets.append(Target(f"{name}: microseconds over C", over, "at most", allowed))
    yield table

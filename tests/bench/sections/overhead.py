"""Every feature through C, Rust, Go and Python, at a small shape and a large one."""

import contextlib
import dataclasses
import math
import os
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import torch

import kvsift
from tests.bench.features import Shape, features
from tests.bench.report import Row, Table, Target, progress
from tests.bench.timing import wait_for_idle_workers
from tests.bench.workload import Bench

# Makes some calls of a feature. Returns the nanoseconds that each took, and the first value of the
# output, or None if it has no floats.
Caller: TypeAlias = Callable[[int, str], tuple[float, float | None]]

_ROOT = Path(__file__).resolve().parents[3]
# No kernel was tuned for these.
_SMALL = Shape(tokens=70, heads=1, q_heads=4, dim=64, rows=5, batch=3)
_LARGE = Shape(tokens=9000, heads=3, q_heads=15, dim=96, rows=90, batch=40)
_TURN_NANOSECONDS = 2e6
_DECODE_MICROSECONDS = {"Rust": 1, "Go": 2, "NumPy": 25, "PyTorch": 25}
# Each builds a program and runs it. $0 is a place for it.
_PROGRAMS = {
    "C": 'cc -O2 tests/bench/native/features.c $(pkg-config --cflags --libs kvsift) -o "$0"'
    ' && "$0" "$@"',
    "Rust": 'cd bindings/rust && cargo bench --quiet --bench features -- "$@"',
    "Go": 'cd bindings/go && go run ./internal/features "$@"',
}


@contextlib.contextmanager
def _program(language: str, shape: Shape, build_dir: Path) -> Iterator[Caller]:
    progress(f"building the caller in {language}")
    build_dir.mkdir(parents=True, exist_ok=True)
    command = [_ROOT / ".ci/with-bindings", "sh", "-c", _PROGRAMS[language], build_dir / "features"]
    with subprocess.Popen(
        list(map(str, [*command, *dataclasses.astuple(shape)])),
        cwd=_ROOT,
        env=os.environ | {"KVSIFT_LIBRARY": str(kvsift.LIBRARY_PATH.absolute())},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:

        def call(count: int, feature: str) -> tuple[float, float]:
            assert process.stdin is not None
            assert process.stdout is not None
            print(count, feature, file=process.stdin, flush=True)
            if not (line := process.stdout.readline()):
                raise RuntimeError(f"the caller in {language} failed in {feature}")
            nanoseconds, value = map(float, line.split())
            return nanoseconds, value

        call(1, "decode")
        yield call


def _python(calls: dict[str, Callable[[], Any]]) -> Caller:
    def call(count: int, feature: str) -> tuple[float, float | None]:
        work = calls[feature]
        start = time.perf_counter_ns()
        for _ in range(count):
            output = work()
        nanoseconds = (time.perf_counter_ns() - start) / count
        return nanoseconds, None if output is None else float(output.reshape(-1)[0])

    return call


def _microseconds(callers: dict[str, Caller], feature: str, turns: int) -> dict[str, float]:
    """C's time, and what each other caller adds to it in the same turn."""
    progress(feature)
    results = {name: call(1, feature)[1] for name, call in callers.items()}
    if len({np.float32(value) for value in results.values() if value is not None}) > 1:
        raise RuntimeError(f"the languages disagree about {feature}: {results}")
    count = math.ceil(_TURN_NANOSECONDS / callers["NumPy"](1, feature)[0])
    times = [
        {name: call(count, feature)[0] for name, call in callers.items()} for _ in range(turns)
    ]
    return {
        name: statistics.median(turn[name] - (name != "C") * turn["C"] for turn in times) / 1e3
        for name in callers
    }


def _table(bench: Bench, shape: Shape, turns: int) -> Table:
    with contextlib.ExitStack() as programs:
        # Processors differ in their load by more than the languages do, so all take the same one.
        processors = os.sched_getaffinity(0)
        os.sched_setaffinity(0, {max(processors)})
        programs.callback(os.sched_setaffinity, 0, processors)
        callers = {
            language: programs.enter_context(_program(language, shape, bench.build_dir))
            for language in _PROGRAMS
        }
        calls = features(shape, np.asarray)
        callers |= {"NumPy": _python(calls), "PyTorch": _python(features(shape, torch.from_numpy))}
        wait_for_idle_workers()
        rows: list[Row] = [{"call": name, **_microseconds(callers, name, turns)} for name in calls]
    return Table(f"Microseconds from C, and what each binding adds, at {shape}", rows)


def run(bench: Bench) -> Iterator[Table]:
    small = _table(bench, _SMALL, 5 * bench.rounds)
    for name, allowed in _DECODE_MICROSECONDS.items():
        over = float(small.rows[0][name])
        small.targets.append(Target(f"{name}: a decode call over C", over, "at most", allowed))
    yield small
    yield _table(bench, _LARGE, bench.rounds)

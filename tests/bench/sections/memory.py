"""Resident memory, scratch memory, and the cost of a fork."""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from tests.bench.report import Row, Table, Target, progress
from tests.bench.shape import LONG, Q_HEADS
from tests.bench.timing import median_milliseconds
from tests.bench.workload import Bench, Inputs, empty_sequence

_MIB = 2**20


def run(bench: Bench) -> Iterator[Table]:
    yield _resident(bench)
    yield _scratch(bench)
    yield _fork(bench)


def _probe(bench: Bench, *arguments: str | int) -> list[float]:
    """Runs memory_probe.py, and returns its figures in MiB."""
    words = [str(argument) for argument in arguments]
    progress(f"measuring memory: {' '.join(words)}")
    command = [sys.executable, "-m", "tests.bench.memory_probe", str(bench.context.threads), *words]
    output = subprocess.check_output(command, cwd=Path(__file__).resolve().parents[3], text=True)
    return [int(figure) / _MIB for figure in output.split()]


def _resident(bench: Bench) -> Table:
    sizes = {name: _probe(bench, "resident", name, LONG) for name in ("f16", "fp8", "fib4", "fib2")}
    dense = sizes["f16"][0]
    rows: list[Row] = [
        {
            "format": name,
            "resident MiB": resident,
            "MiB in pages": used,
            "x smaller": dense / resident,
        }
        for name, (resident, used) in sizes.items()
    ]
    target = Target(
        "fib4 resident at 32k, x smaller than f16", dense / sizes["fib4"][0], "at least", 3.5
    )
    note = "Resident is a fresh process's growth: threads, tables, code and scratch are counted."
    return Table(f"Memory of one layer at {LONG:,} tokens", rows, [target], [note])


def _scratch(bench: Bench) -> Table:
    shapes = ((128, LONG), (512, LONG // 16), (512, LONG))
    peaks = [_probe(bench, "scratch", "fib4", keys, queries)[0] for queries, keys in shapes]
    rows: list[Row] = [
        {
            "queries": queries,
            "keys": keys,
            "scratch MiB": peak,
            "MiB that all scores would take": 4 * Q_HEADS * queries * keys / _MIB,
        }
        for (queries, keys), peak in zip(shapes, peaks, strict=True)
    ]
    # Zero, but for the noise in a process's resident size.
    target = Target("scratch added by 16 times the keys, MiB", peaks[2] - peaks[1], "at most", 1)
    return Table("Peak scratch of one call over fib4", rows, [target])


def _fork(bench: Bench) -> Table:
    inputs = Inputs.random(0, LONG + 1)  # The last page is open.
    parent = empty_sequence(bench.context, "fib4", LONG + 2)
    parent.append(0, inputs.k, inputs.v)
    times = median_milliseconds("Fork", {"fork": [lambda: parent.fork().close()]}, bench.rounds)

    before = parent.cache.usage
    child = parent.fork()
    forked = parent.cache.usage
    child.append(0, inputs.k[:1], inputs.v[:1])
    written = parent.cache.usage
    rows: list[Row] = [
        {
            "after": step,
            "bytes added": usage.bytes_used - before.bytes_used,
            "sealed pages added": usage.sealed_pages - before.sealed_pages,
        }
        for step, usage in (("the fork", forked), ("its first token", written))
    ]
    rows[0]["microseconds, with closing"] = 1e3 * times["fork"]
    copied = written.sealed_pages - before.sealed_pages
    target = Target("sealed pages copied by a fork", copied, "at most", 0)
    return Table(f"Forking {LONG + 1:,} tokens of fib4", rows, [target])

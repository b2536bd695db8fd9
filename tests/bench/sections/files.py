"""Saving and loading a gigabyte, beside plain writes and reads of the same bytes."""

import os
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from tests.bench import machine
from tests.bench.report import Row, Table, Target, progress
from tests.bench.timing import seconds
from tests.bench.workload import Bench, Inputs, empty_sequence

_LAYERS = 32
_TOKENS = 32_000  # In fib4, just over 2^30 bytes.
_MIB = 2**20


def _write(path: Path, data: np.ndarray) -> None:
    with path.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def _read(path: Path) -> np.ndarray:
    """Into new memory, as a load does; NumPy asks for huge pages."""
    data = np.empty(path.stat().st_size, np.uint8)
    with path.open("rb") as file:
        file.readinto(data)
    return data


def _drop_from_page_cache(path: Path) -> None:
    with path.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _measure(call: Callable[[], object]) -> tuple[float, int]:
    """Seconds, less those to free the result, and the rise in peak memory."""
    kept = []
    machine.reset_peak_resident_bytes()
    before = machine.peak_resident_bytes()
    return seconds(lambda: kept.append(call())), machine.peak_resident_bytes() - before


def run(bench: Bench) -> Iterator[Table]:
    progress("filling a gigabyte")
    inputs = Inputs.random(0, _TOKENS)
    sequence = empty_sequence(bench.context, "fib4", 2 * _TOKENS, layers=_LAYERS)
    for layer in range(_LAYERS):
        sequence.append(layer, inputs.k, inputs.v)
    cache = sequence.cache

    samples = defaultdict(list)
    bench.build_dir.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=bench.build_dir) as folder:
        path = Path(folder, "sequence.safetensors")
        sequence.save(path)
        data = _read(path)
        writers = {"plain": lambda: _write(path, data), "kvsift": lambda: sequence.save(path)}
        readers = {"plain": lambda: _read(path), "kvsift": lambda: cache.load(path)}
        for finished in range(bench.rounds):
            progress(f"Files: round {finished + 1} of {bench.rounds}")
            for name in sorted(writers, reverse=finished % 2 == 1):
                path.unlink()
                samples["save, with sync", name].append(_measure(writers[name]))
                samples["load from the page cache", name].append(_measure(readers[name]))
                _drop_from_page_cache(path)
                samples["load from the disk", name].append(_measure(readers[name]))

    rows: list[Row] = []
    targets = []
    for work in dict.fromkeys(work for work, _ in samples):
        plain, ours = (statistics.median(s for s, _ in samples[work, name]) for name in readers)
        pages = cache.bytes_used if work.startswith("load") else 0
        extra = max(0, *(peak - pages for _, peak in samples[work, "kvsift"])) / _MIB
        rows.append({"work": work, "plain s": plain, "kvsift s": ours, "extra MiB": extra})
        targets.append(Target(f"{work}, x a plain one's time", ours / plain, "at most", 1.5))
        targets.append(Target(f"{work}, extra MB", extra * _MIB / 1e6, "at most", 64))
    yield Table(f"A file of {data.size / _MIB:,.0f} MiB: {_LAYERS} layers of fib4", rows, targets)

"""The machine's limits, and the floor that they set under a kernel's time."""

import ctypes
import dataclasses
import functools
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, TypeAlias

import numpy as np

from tests.bench import machine, native_build
from tests.bench.report import Row, Table
from tests.bench.timing import Contestant

Arithmetic: TypeAlias = Literal["f32", "words", "bytes"]

_ARITHMETICS: tuple[Arithmetic, ...] = ("f32", "words", "bytes")  # As in limits.c.
_STREAM_COUNTS = (1, 4, 8)
_LINE_BYTES = 64
_PEAK_ROUNDS = 2**21


@dataclasses.dataclass(frozen=True)
class Work:
    """What a kernel cannot do without: bytes read from memory, and multiply-adds."""

    bytes: float
    products: Mapping[Arithmetic, float] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Rates:
    """For each millisecond."""

    bytes: float
    products: Mapping[Arithmetic, float]

    def memory_floor(self, work: Work) -> float:
        return work.bytes / self.bytes

    def arithmetic_floor(self, work: Work) -> float:
        return sum(count / self.products[kind] for kind, count in work.products.items())

    def floor(self, work: Work) -> float:
        return max(self.memory_floor(work), self.arithmetic_floor(work))

    def columns(self, work: Work, milliseconds: float) -> Row:
        by_memory = self.memory_floor(work) >= self.arithmetic_floor(work)
        return {
            "floor ms": self.floor(work),
            "set by": "memory" if by_memory else " and ".join(work.products),
            "% of limit": 100 * self.floor(work) / milliseconds,
        }

    def record(self, table: Table) -> Table:
        table.limits = {
            "read GB/s": self.bytes / 1e6,
            **{f"{kind} Gop/s": 2 * rate / 1e6 for kind, rate in self.products.items()},
        }
        return table


class _Probes:
    def __init__(self, threads: int, build_dir: Path) -> None:
        self._threads = threads
        self._library = native_build.load("limits", build_dir)
        self._library.read_memory.argtypes = [ctypes.c_void_p, *[ctypes.c_int64] * 3]
        self._library.multiply_add.argtypes = [ctypes.c_int64] * 3
        self._library.read_memory.restype = self._library.multiply_add.restype = ctypes.c_uint64
        # Streams that lie a power of two apart would compete for the same sets of the caches.
        stripe = threads * math.lcm(*_STREAM_COUNTS) * _LINE_BYTES
        stripes = max(2**28, 8 * machine.last_level_cache_bytes()) // stripe + 37
        self.words = np.arange(stripes * stripe // 8, dtype=np.uint64)
        self.products: dict[Arithmetic, int] = {}

    def read(self, streams: int) -> None:
        count = self.words.size
        total = self._library.read_memory(self.words.ctypes.data, count, self._threads, streams)
        if total != count * (count - 1) // 2:
            raise RuntimeError("the bandwidth test did not read its whole buffer")

    def multiply(self, kind: Arithmetic) -> None:
        done = self._library.multiply_add(_ARITHMETICS.index(kind), _PEAK_ROUNDS, self._threads)
        if done == 0:
            raise RuntimeError("the test of peak arithmetic could not start its threads")
        self.products[kind] = done


_shared_probes = functools.cache(_Probes)


class Limits:
    """Its contestants take turns with the kernels, because the limits move with the host's load."""

    def __init__(self, threads: int, build_dir: Path, *arithmetics: Arithmetic) -> None:
        self._probes = _shared_probes(threads, build_dir)
        self._arithmetics = arithmetics
        self._reads: dict[str, Contestant] = {
            f"read, {streams} streams": [functools.partial(self._probes.read, streams)]
            for streams in _STREAM_COUNTS
        }
        self.contestants = self._reads | {
            f"peak, {kind}": [functools.partial(self._probes.multiply, kind)]
            for kind in arithmetics
        }

    def rates(self, times: Mapping[str, float]) -> Rates:
        return Rates(
            self._probes.words.nbytes / min(times[name] for name in self._reads),
            {k: self._probes.products[k] / times[f"peak, {k}"] for k in self._arithmetics},
        )

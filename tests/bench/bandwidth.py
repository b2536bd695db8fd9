"""Measures read bandwidth, which sets the floor for any dense 16-bit kernel."""

import ctypes
import functools
import math
from collections.abc import Mapping

import numpy as np

from tests.bench import machine, native_build
from tests.bench.timing import Contestant
from tests.bench.workload import Bench

_STREAM_COUNTS = (1, 4, 8)
_LINE_BYTES = 64


class Bandwidth:
    """Its contestants take turns with the kernels, because bandwidth moves with the host's load."""

    def __init__(self, bench: Bench) -> None:
        self._threads = bench.context.threads
        self._read_memory = native_build.load("read_memory", bench.build_dir).read_memory
        self._read_memory.argtypes = [ctypes.c_void_p, *[ctypes.c_int64] * 3]
        self._read_memory.restype = ctypes.c_uint64
        # Streams that lie a power of two apart would compete for the same sets of the caches.
        stripe = self._threads * math.lcm(*_STREAM_COUNTS) * _LINE_BYTES
        stripes = max(2**28, 8 * machine.last_level_cache_bytes()) // stripe + 37
        self._words = np.arange(stripes * stripe // 8, dtype=np.uint64)
        self.contestants: dict[str, Contestant] = {
            f"read, {streams} streams": [functools.partial(self._read, streams)]
            for streams in _STREAM_COUNTS
        }

    def _read(self, streams: int) -> None:
        count = self._words.size
        total = self._read_memory(self._words.ctypes.data, count, self._threads, streams)
        if total != count * (count - 1) // 2:
            raise RuntimeError("the bandwidth test did not read its whole buffer")

    def bytes_per_millisecond(self, times: Mapping[str, float]) -> float:
        return self._words.nbytes / min(times[name] for name in self.contestants)

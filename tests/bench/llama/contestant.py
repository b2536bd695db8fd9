"""Times one setup of llama.cpp, and measures its memory. It runs in a Worker."""

import contextlib
import functools
import math
import statistics
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from kvsift.llama_cpp import Device
from tests.bench import machine
from tests.bench.llama.worker import BATCH, Setup
from tests.bench.timing import wait_for_idle_workers
from tests.llama import states
from tests.llama.driver import Host

_STEPS = 64  # In a turn, so that each turn fills and seals one page.
_TURN_SECONDS = 0.8  # A slower turn stops early.
_REFILLED = 512  # Up to this depth a turn starts from a new restore, and past it from a cut.


@contextlib.contextmanager
def hosted(model: Path, setup: Setup, **options: int) -> Iterator[Host]:
    """A host that must have run on kvsift by the end, if its setup has formats."""
    with contextlib.ExitStack() as stack:
        device = None
        if setup.formats:
            device = Device(keys=setup.formats, values=setup.formats, budget=setup.budget)
            stack.enter_context(device)
            stack.enter_context(device.checked())
        own = {"flash": setup.flash, "cache": setup.cache, "unified": setup.unified}
        yield stack.enter_context(Host(model, device, **own, **options))
        if device and not device.usage.attentions:
            raise RuntimeError("kvsift was idle")


class Contestant:
    def __init__(self, model: Path, setup: Setup, threads: int, depth: int, sequences: int) -> None:
        self._depth, self._sequences = depth, range(sequences)
        self._stack = contextlib.ExitStack()
        options = {"sequences": sequences, "threads": threads, "batch": BATCH}
        cells = sequences * BATCH * (math.ceil(depth / BATCH) + 1)
        self._host = self._stack.enter_context(hosted(model, setup, cells=cells, **options))
        self._random = np.random.default_rng(0)
        self._batch()
        self._sample = self._host.save()
        self._host.clear()
        self._state: NDArray[np.uint8] | None = None

    def _tokens(self, count: int) -> NDArray[np.int64]:
        return self._random.integers(0, self._host.vocabulary, count)

    def _batch(self, outputs: int = 1) -> float:
        self._host.append(self._tokens(BATCH), outputs=outputs)
        return self._host.decode_seconds

    def _step(self) -> float:
        ends = [self._host.end(sequence) for sequence in self._sequences]
        self._host.decode(self._tokens(len(ends)), ends, self._sequences)
        return self._host.decode_seconds

    def _cut(self) -> None:
        for sequence in self._sequences:
            self._host.remove(sequence, self._depth)

    def _rewind(self) -> None:
        """Returns to the depth, after a step that wakes the cores."""
        if self._state is not None:
            self._host.restore(self._state)
        self._cut()
        self._step()
        self._cut()

    def restore(self) -> None:
        """Fills the cache with values like those of the model's own first batch."""
        state = states.synthetic(self._sample, self._depth, len(self._sequences))
        self._host.restore(state)
        self._state = state if self._depth <= _REFILLED else None
        self._step()
        wait_for_idle_workers()

    def write(self) -> None:
        """Fills the cache as a server does, with one token of each sequence in each step."""
        for _ in range(self._depth):
            self._step()
        wait_for_idle_workers()

    def decode(self) -> float:
        """Tokens a second, over all sequences."""
        self._rewind()
        steps: list[float] = []
        while len(steps) < _STEPS and sum(steps) < _TURN_SECONDS:
            steps.append(self._step())
        wait_for_idle_workers()
        return len(self._sequences) / statistics.mean(steps)

    def prefill(self, outputs: int) -> float:
        """Tokens a second, in one batch of sequence 0 whose last `outputs` have logits."""
        self._rewind()
        elapsed = self._batch(outputs)
        wait_for_idle_workers()
        return BATCH / elapsed

    def close(self) -> None:
        self._stack.close()


class Footprint:
    """How far a cache raises the process's resident memory."""

    def __init__(self, model: Path, setup: Setup, threads: int) -> None:
        self._hosted = functools.partial(hosted, model, setup, threads=threads, batch=8)

    def measure(self, depth: int) -> dict[str, int]:
        """In bytes: a full cache after a step, and the peaks of two restores and their steps.

        The baseline has the model, the state and a context of 256 cells that has run, so what is
        left is the cache and whatever else grows with it.
        """
        text = np.arange(BATCH)
        with self._hosted(cells=BATCH) as small:
            small.append(text)
            state = states.synthetic(small.save(), depth)
            small.clear()
            small.append(text[:1])
            machine.trim_heap()
            before = machine.resident_bytes()
        measured = {}
        with self._hosted(cells=depth + BATCH) as host:
            host.append(text[:1])
            machine.trim_heap()
            for name in ("into an empty cache", "over a full one"):
                machine.reset_peak_resident_bytes()
                host.restore(state)
                host.append(text[:1])
                measured[name] = machine.peak_resident_bytes() - before
                measured.setdefault("resident", machine.resident_bytes() - before)
        return measured

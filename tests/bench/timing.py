"""Times contestants in turn, so that a change in the machine's load falls on all alike."""

import functools
import gc
import itertools
import math
import statistics
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Protocol, TypeAlias

from tests.bench import machine
from tests.bench.report import progress

Call: TypeAlias = Callable[[], object]
# The same work on each of several layers, which together exceed the last-level cache.
Contestant: TypeAlias = Sequence[Call]

_TURN_SECONDS = 0.06
_HOPELESS = 2.5  # Times the fastest rival's time.
_QUIET_SECONDS = 0.012  # Longer than a scheduler tick, at which running threads are charged.
_QUIET_TIMEOUT_SECONDS = 2.0


class Remote(Protocol):
    """A contestant in another process, which times itself."""

    def turn_seconds(self) -> float: ...


def layers_to_rotate(layer_bytes: int) -> int:
    """Enough that a layer has left the last-level cache before its next turn."""
    return math.ceil(2 * machine.last_level_cache_bytes() / layer_bytes)


def wait_for_idle_workers() -> None:
    """OpenMP's workers spin after a call, and would take the next contestant's cores."""
    deadline = time.monotonic() + _QUIET_TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        used = time.process_time()
        time.sleep(_QUIET_SECONDS)
        if time.process_time() - used < _QUIET_SECONDS / 10:
            return
    raise RuntimeError("worker threads never go idle; unset OMP_WAIT_POLICY and GOMP_SPINCOUNT")


def seconds(call: Call) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def turn_seconds(calls: Iterator[Call]) -> float:
    """In each turn a contestant runs layer after layer, as a model would, for at least one call."""
    end_of_turn = time.perf_counter() + _TURN_SECONDS
    turn = [seconds(next(calls))]
    while time.perf_counter() < end_of_turn:
        turn.append(seconds(next(calls)))
    # Cores that have just woken are slow, so the turn's first half is a warm-up.
    return statistics.median(turn[len(turn) // 2 :])


def median_milliseconds(
    label: str,
    contestants: Mapping[str, Contestant | Remote],
    rounds: int,
    rivals: Collection[str] = (),
) -> dict[str, float]:
    """Only the fastest of `rivals` matters, so those far behind it stop after two turns."""
    players = {
        name: functools.partial(turn_seconds, itertools.cycle(own))
        if isinstance(own, Sequence)
        else own.turn_seconds
        for name, own in contestants.items()
    }
    samples: dict[str, list[float]] = {name: [] for name in contestants}
    gc.disable()
    try:
        for finished in range(rounds):
            progress(f"{label}: round {finished + 1} of {rounds}")
            for name, take_turn in players.items():
                wait_for_idle_workers()
                samples[name].append(take_turn())
            if finished == 1 and rivals:
                best = min(min(samples[name]) for name in rivals)
                for name in rivals:
                    if min(samples[name]) > _HOPELESS * best:
                        del players[name]
    finally:
        gc.enable()
    return {name: 1e3 * statistics.median(turns) for name, turns in samples.items()}

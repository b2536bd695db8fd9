"""Holds several locks for one call, so that Ctrl-C cannot leave one held.

Python raises KeyboardInterrupt as a function starts, after a call, and as a loop repeats. So
`with lock:` is safe, but a context manager or a loop that is written in Python is not.
"""

import _thread
from collections.abc import Callable, Iterable
from typing import TypeVar

_Result = TypeVar("_Result")

_acquire = _thread.LockType.acquire
_release = _thread.LockType.release


def with_locks(locks: Iterable[_thread.LockType], work: Callable[[], _Result]) -> _Result:
    """Calls `work` while it holds them all. Callers give them in one order, so none deadlocks."""
    held: list[_thread.LockType] = []
    releases = map(_release, held)
    try:
        held.extend(filter(_acquire, locks))  # One call takes each lock and records it.
        return work()
    finally:
        any(releases)  # One call, with none before it, releases them all.

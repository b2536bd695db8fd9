"""Holds several locks for one call, so that Ctrl-C cannot leave one held.

Python raises KeyboardInterrupt as a function starts, after a call, and as a loop repeats. So
`with lock:` is safe, but a context manager or a loop that is written in Python is not.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

_Result = TypeVar("_Result")

_acquire = operator.methodcaller("acquire")
_release = operator.methodcaller("release")


def with_locks(locks: Iterable[Any], work: Callable[..., _Result], *arguments: Any) -> _Result:
    """Calls `work` while it holds them all. Callers give them in one order, so none deadlocks."""
    held: list[Any] = []
    releases = map(_release, held)
    try:
        held.extend(filter(_acquire, locks))  # One call takes each lock and records it.
        return work(*arguments)
    finally:
        any(releases)  # One call, with none before it, releases them all.

"""Makes one call on several sequences, while it holds the lock of each."""

import _thread
import operator
import threading
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias, TypeVar

from kvsift import _arguments
from kvsift._batch import Batch, Pool
from kvsift._errors import Error
from kvsift._library import ffi
from kvsift._sequence import Sequence

_Result = TypeVar("_Result")
Sequences: TypeAlias = list[Sequence] | tuple[Sequence, ...]

_lock_of = operator.attrgetter("_lock")
_acquire = _thread.LockType.acquire
_release = _thread.LockType.release
_SEQUENCE_ARRAY = ffi.typeof("kvs_sequence*[]")


def on_batch(
    cache: Pool, sequences: Sequences, work: Callable[..., _Result], arguments: tuple[Any, ...]
) -> _Result:
    """Calls `work(batch, *arguments)` while it holds the lock of each sequence."""
    if not isinstance(sequences, (list, tuple)):
        raise _arguments.wrong_type("sequences", sequences, "a list of kvsift.Sequence")
    sequences = tuple(sequences)
    for i, sequence in enumerate(sequences):
        if not isinstance(sequence, Sequence):
            raise _arguments.wrong_type(f"sequences[{i}]", sequence, "a kvsift.Sequence")
        if sequence.cache is not cache:
            raise Error(f"sequences[{i}] belongs to another cache", sequence=i)

    def call() -> _Result:
        pointers = ffi.new(_SEQUENCE_ARRAY, [sequence._pointer() for sequence in sequences])
        batch = Batch(pointers, len(sequences), cache.layers, cache.context._location, True)
        return work(batch, *arguments)

    if len(sequences) == 1:  # Saves a tenth of a short decode call.
        with sequences[0]._lock:
            return call()
    return with_locks(locks_of(sequences), call)


def locks_of(sequences: Iterable[Sequence]) -> list[threading.Lock]:
    """Returns each lock once, in an order that all threads share, so that none deadlocks."""
    return sorted(set(map(_lock_of, sequences)), key=id)


def with_locks(locks: Iterable[threading.Lock], work: Callable[[], _Result]) -> _Result:
    """Calls `work` while it holds all the locks, and leaves none held after Ctrl-C.

    Python raises KeyboardInterrupt as a function starts, after a call, and as a loop repeats. So
    `with lock:` is safe, but a context manager or a loop that is written in Python is not.
    """
    held: list[threading.Lock] = []
    releases = map(_release, held)
    try:
        held.extend(filter(_acquire, locks))  # One call takes each lock and records it.
        return work()
    finally:
        any(releases)  # One call, with none before it, releases them all.

"""Makes one call on several sequences."""

import operator
import threading
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from kvsift import _arguments
from kvsift._batch import Batch
from kvsift._errors import Error
from kvsift._library import ffi
from kvsift._locked import with_locks
from kvsift._sequence import Sequence

if TYPE_CHECKING:
    from kvsift._cache import Cache

_Result = TypeVar("_Result")
Sequences: TypeAlias = list[Sequence] | tuple[Sequence, ...]

_lock_of = operator.attrgetter("_lock")
_SEQUENCE_ARRAY = ffi.typeof("kvs_sequence*[]")


def on_batch(
    cache: "Cache", sequences: Sequences, work: Callable[..., _Result], arguments: tuple[Any, ...]
) -> _Result:
    """Calls `work(batch, *arguments)` while it holds the lock of each sequence."""
    if not isinstance(sequences, (list, tuple)):
        raise _arguments.wrong_type("sequences", sequences, "a list of kvsift.Sequence")
    sequences = tuple(sequences)
    for i, sequence in enumerate(sequences):
        if not isinstance(sequence, Sequence):
            raise _arguments.wrong_type(f"sequences[{i}]", sequence, "a kvsift.Sequence")
        if sequence.cache is not cache:
            raise Error(f"sequences[{i}] belongs to another cache")

    def call() -> _Result:
        pointers = ffi.new(_SEQUENCE_ARRAY, [sequence._pointer() for sequence in sequences])
        batch = Batch(pointers, len(sequences), cache.layers, cache.context._location, True)
        return work(batch, *arguments)

    if len(sequences) == 1:  # Saves a tenth of a short decode call.
        with sequences[0]._lock:
            return call()
    return with_locks(locks_of(sequences), call)


def locks_of(sequences: Iterable[Sequence]) -> list[threading.Lock]:
    """Each once, and always in one order."""
    return sorted(set(map(_lock_of, sequences)), key=id)

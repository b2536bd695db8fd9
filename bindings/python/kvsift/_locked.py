"""Takes the locks of several sequences, for one call on them all."""

from typing import TYPE_CHECKING, TypeAlias

from kvsift import _arguments
from kvsift._batch import Batch
from kvsift._errors import Error
from kvsift._library import ffi
from kvsift._sequence import Sequence

if TYPE_CHECKING:
    from kvsift._cache import Cache

Sequences: TypeAlias = list[Sequence] | tuple[Sequence, ...]

_SEQUENCE_ARRAY = ffi.typeof("kvs_sequence*[]")


class Locked:
    """Holds a batch's locks. A generator and an ExitStack would double a decode call's overhead."""

    __slots__ = ("_held", "_layers", "_location", "_sequences")

    def __init__(self, cache: "Cache", sequences: Sequences) -> None:
        if not isinstance(sequences, (list, tuple)):
            raise _arguments.wrong_type("sequences", sequences, "a list of kvsift.Sequence")
        self._sequences = sequences = tuple(sequences)
        for i, sequence in enumerate(sequences):
            if not isinstance(sequence, Sequence):
                raise _arguments.wrong_type(f"sequences[{i}]", sequence, "a kvsift.Sequence")
            if sequence.cache is not cache:
                raise Error(f"sequences[{i}] belongs to another cache")
        self._layers, self._location = cache.layers, cache.context._location
        self._held: list[Sequence] = []

    def __enter__(self) -> Batch:
        sequences = self._sequences
        try:
            # One order, so no deadlock.
            for sequence in sequences if len(sequences) == 1 else sorted(set(sequences), key=id):
                sequence._lock.acquire()
                self._held.append(sequence)
            pointers = ffi.new(_SEQUENCE_ARRAY, [sequence._pointer() for sequence in sequences])
        except BaseException:
            self.__exit__()
            raise
        return Batch(pointers, len(sequences), self._layers, self._location, True)

    def __exit__(self, *exception: object) -> None:
        for sequence in self._held:
            sequence._lock.release()

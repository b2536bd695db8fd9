"""A GPU's memory, and copies to and from it on the current stream."""

import collections
import functools
import weakref

from kvsift._context import any_context
from kvsift._current import address_of, current_stream, thread
from kvsift._handle import create
from kvsift._library import CData, check, ffi, lib
from kvsift._location import Location

_LARGEST_SPARE = 2**20
_SMALLEST = 256


@functools.lru_cache(maxsize=32)
def _spares(where: Location, stream: int, size: int) -> collections.deque[CData]:
    """Freeing waits for the whole device, so small buffers are reused in their stream's order."""
    return collections.deque(maxlen=8)


class Allocation:
    """Memory that nothing reuses or frees until the work that was queued on it has finished."""

    __slots__ = ("__weakref__", "_buffer", "_context", "_reuse", "_stream", "address")

    def __init__(self, where: Location, size: int) -> None:
        self._context = any_context(where)
        self._stream = address_of(current_stream(where))
        spares = None
        if size <= _LARGEST_SPARE and thread.recorded is None:
            size = max(1 << (size - 1).bit_length(), _SMALLEST)
            spares = _spares(where, self._stream, size)
        try:
            self._buffer = (spares or []).pop()
        except IndexError:
            make, destroy = lib.kvs_buffer_create, lib.kvs_buffer_destroy
            self._buffer = create("kvs_buffer", make, destroy, self._context, size)
        # Not __del__: in a cycle, the collector would destroy the buffer too.
        self._reuse = (
            None if spares is None else weakref.finalize(self, spares.append, self._buffer)
        )
        self.address = address_of(lib.kvs_buffer_data(self._buffer))

    def note_use(self, stream: int | None) -> None:
        """None stands for a stream that is not known."""
        if stream != self._stream and self._reuse is not None:
            self._reuse.detach()


def copy_to_gpu(contents: bytes, where: Location, address: int) -> None:
    to, stream = ffi.cast("void*", address), current_stream(where)
    check(lib.kvs_copy_to_device(any_context(where), contents, len(contents), to, stream))


def copy_to_host(where: Location, address: int, contents: CData) -> None:
    source, stream = ffi.cast("void*", address), current_stream(where)
    check(lib.kvs_copy_to_host(any_context(where), source, len(contents), contents, stream))


def copy_on_gpu(where: Location, source: int, size: int, to: int) -> None:
    ends = ffi.cast("void*", source), size, ffi.cast("void*", to)
    check(lib.kvs_copy_on_device(any_context(where), *ends, current_stream(where)))

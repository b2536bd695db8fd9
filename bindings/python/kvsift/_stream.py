"""A GPU's queue of work."""

import sys
import weakref
from typing import Any

from kvsift import _arguments
from kvsift._context import Context, resolve
from kvsift._current import Choice, address_of, current_stream, thread
from kvsift._errors import Error
from kvsift._library import CData, check, ffi, lib
from kvsift._location import Location, torch_gpu


class Stream:
    """In a `with` block, this thread's calls on the context's device go to this stream.

    PyTorch's do too. Outside one, calls follow PyTorch's current stream or CuPy's, so their users
    need none. It is freed when it is collected. On a CPU it does nothing.

    The current stream is passed to each array's `__dlpack__`, so its earlier work comes first.

    Args:
        context: Names the device.
        handle: A `cudaStream_t` or `hipStream_t` of the caller's, which must outlive its use. By
            default, a new stream that runs apart from the default one.
    """

    def __init__(self, context: Context, handle: int | None = None) -> None:
        self.context = resolve(context)
        self._device = self.context._pointer()
        if handle is None:
            self._stream = _new_stream(self._device)
        else:
            self._stream = ffi.cast("void*", _arguments.integer("handle", handle, 0, 2**64 - 1))

    @classmethod
    def current(cls, context: Context) -> "Stream":
        """The one that this thread's calls go to now."""
        stream = cls(context, 0)
        stream._stream = current_stream(stream.context._location)
        return stream

    @property
    def handle(self) -> int:
        """The vendor's handle; 0 for the default stream."""
        return address_of(self._stream)

    def synchronize(self) -> None:
        """Waits for its work. Context.check() also reports bad contents."""
        check(lib.kvs_stream_synchronize(self._device, self._stream))

    def wait(self, other: "Stream") -> None:
        """Makes its later work follow what `other` has been given so far. The host goes on."""
        if not isinstance(other, Stream):
            raise _arguments.wrong_type("other", other, "a kvsift.Stream")
        if other.context._location is not self.context._location:
            devices = other.context._location, self.context._location
            raise Error("other is on {}, but this stream is on {}".format(*devices))
        check(lib.kvs_stream_wait(self._device, other._stream, self._stream))

    def __enter__(self) -> "Stream":
        where, depth = self.context._location, len(thread.choices)
        block = _torch_block(where, self.handle)
        if block is not None:
            block.__enter__()
        try:
            thread.choices.append(Choice(where, self._stream, block))
        except BaseException:  # Ctrl-C, after which __exit__ is not called.
            del thread.choices[depth:]
            if block is not None:
                block.__exit__(None, None, None)
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        # It also ends any inner block whose own exit Ctrl-C cut short.
        while thread.choices:
            choice = thread.choices[-1]
            block: Any = choice.torch_block
            try:
                if block is not None:
                    block.__exit__(*exception)
            finally:
                del thread.choices[-1]
            if choice.stream is self._stream:
                return

    def __repr__(self) -> str:
        return f"<Stream {self.handle:#x} on {self.context._location}>"


def _new_stream(context: CData) -> CData:
    made = ffi.new("void**")
    check(lib.kvs_stream_create(context, made))
    stream = made[0]
    # Not ffi.gc(): in a cycle, the collector might destroy the context first.
    weakref.finalize(stream, _destroy, context, made[0]).atexit = False
    return stream


def _destroy(context: CData, stream: CData) -> None:
    # Spare memory is kept by the stream's address, which a new stream may be given.
    lib.kvs_error_destroy(lib.kvs_stream_synchronize(context, stream))
    lib.kvs_stream_destroy(context, stream)


def _torch_block(where: Location, handle: int) -> Any:
    """Its allocator and its own kernels must be on the stream that reads its tensors."""
    torch = sys.modules.get("torch")
    if torch is None or torch_gpu(where.id) is not where or not torch.cuda.is_available():
        return None
    cuda = torch.cuda
    stream = cuda.ExternalStream(handle, where.id) if handle else cuda.default_stream(where.id)
    return cuda.stream(stream)

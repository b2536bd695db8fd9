"""The stream that this thread's calls go to, and the graph that is recording them."""

import sys
import threading
from typing import NamedTuple, TypeVar

from kvsift._library import NULL, CData, ffi, lib
from kvsift._location import HOST, Location, torch_gpu

_VOID_POINTER = ffi.typeof("void*")
_Kept = TypeVar("_Kept")


class Choice(NamedTuple):
    """A Stream whose block has been entered."""

    location: Location
    stream: CData
    torch_block: object  # If not None, PyTorch has been told, and knows of any later choice.


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.choices: list[Choice] = []
        self.recorded: list[object] | None = None  # What a Graph that is being made must keep.


thread = _ThreadState()


def current_stream(where: Location) -> CData:
    """That of the innermost Stream block; or else PyTorch's, CuPy's or the default one."""
    if where is HOST:
        return NULL
    own = next((choice for choice in reversed(thread.choices) if choice.location is where), None)
    if own is not None and own.torch_block is None:
        return own.stream
    stream = ffi.cast(_VOID_POINTER, _stream_of_libraries(where))
    return own.stream if own is not None and own.stream == stream else stream  # Keeps it alive.


def _stream_of_libraries(where: Location) -> int:
    torch = sys.modules.get("torch")
    if torch is not None and torch.cuda.is_initialized() and torch_gpu(where.id) is where:
        # torch.cuda.current_stream() gives the same, but takes microseconds.
        return int(torch._C._cuda_getCurrentRawStream(where.id))
    cupy = sys.modules.get("cupy")
    return 0 if cupy is None else int(cupy.cuda.get_current_stream(where.id).ptr)


def address_of(pointer: CData) -> int:
    return int(ffi.cast("uintptr_t", pointer))


def dlpack_stream(where: Location, array: object) -> int | None:
    """The current stream, as DLPack numbers it for that array's library."""
    if thread.recorded is not None:
        # No ordering: a capture cannot wait for work outside it. JAX would take -1 for a stream's
        # handle, and with None it waits on the host.
        library = type(array).__module__.partition(".")[0]
        return None if library in ("jax", "jaxlib") else -1
    return address_of(current_stream(where)) or int(where.type == lib.KVS_DEVICE_CUDA)


def recorded(value: _Kept) -> _Kept:
    """Makes a Graph that is being recorded keep something that its kernels will use."""
    if thread.recorded is not None:
        thread.recorded.append(value)
    return value

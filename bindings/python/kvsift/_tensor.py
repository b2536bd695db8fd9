"""An array of each kind, with the `kvs_tensor*` that describes it.

PyTorch is never imported here: whoever holds a tensor has imported it already.
"""

import functools
import sys
from typing import Any

import numpy as np

from kvsift import _dlpack
from kvsift._current import recorded
from kvsift._errors import Error
from kvsift._gpu_array import GpuArray, Shape, allocate_on, too_large
from kvsift._gpu_memory import copy_to_gpu
from kvsift._library import CData, ffi, lib
from kvsift._location import HOST, Location, torch_gpu
from kvsift._types import CARRIED, TYPES, Array, from_bfloat16

_TENSOR_POINTER = ffi.typeof("kvs_tensor*")
_VOID_POINTER = ffi.typeof("void*")
_LARGEST_OFFSET = 2**44  # Most real addresses are above this, which spares them a slower test.


class Tensor:
    """A NumPy array. The pointer is valid while this object lives."""

    __slots__ = ("_owner", "array", "pointer", "type_name")

    location: Location = HOST

    def __init__(self, array: Array, type_name: str) -> None:
        self.array = array
        self.type_name = type_name
        if type_name in CARRIED:
            code, bits = CARRIED[type_name]
            array = _dlpack.Relabelled(array.view(bits), code)
        try:
            self._owner = array.__dlpack__()
        except BufferError:
            self._owner = _dlpack.export(array)
        self.pointer: CData = _dlpack.tensor_in(self._owner)

    def empty(self, shape: Shape, type_name: str | None = None) -> "Tensor":
        """Makes an output of this kind of array, and by default of this type."""
        array = allocate(shape, type_name or self.array.dtype)
        return Tensor(array, type_name or self.type_name)

    def beside(self, other: "Tensor") -> "Tensor":
        """Brings a small argument from the host to this tensor's device."""
        return other

    def reshaped(self, shape: Shape) -> "Tensor":
        return type(self)(self.array.reshape(shape), self.type_name)

    def with_axes(self, count: int) -> "Tensor":
        """Views it with leading axes of size 1, if it has fewer than `count`."""
        missing = count - self.array.ndim
        return type(self)(self.array[(None,) * missing], self.type_name) if missing > 0 else self

    def swapped(self, first: int, second: int) -> "Tensor":
        return type(self)(self.array.swapaxes(first, second), self.type_name)

    def repeated(self, count: int) -> "Tensor":
        """Views it `count` times, along a new first axis."""
        shape, strides = (count, *self.array.shape), (0, *self.array.strides)
        return Tensor(np.lib.stride_tricks.as_strided(self.array, shape, strides), self.type_name)

    def numpy(self) -> Array:
        """Views host memory as a NumPy array, or waits for a GPU and copies. Not for bfloat16."""
        return self.array

    def to_bytes(self) -> bytes:
        """For a tensor on the host."""
        return bytes(self.array.tobytes())

    def to_float32(self, name: str) -> "Tensor":
        if self.type_name == "bfloat16":
            return Tensor(from_bfloat16(self.array), "float32")
        return Tensor(self.array.astype(np.float32, copy=False), "float32")

    def to_int64(self, name: str) -> "Tensor":
        given = self.numpy()
        if self.type_name == "uint64":  # The largest must not become -1, which means padding.
            given = np.minimum(given, np.uint64(np.iinfo(np.int64).max))
        return Tensor(np.array(given, np.int64, order="C"), "int64")

    def result(self, like: Array) -> Array:
        """Hands this output over as the kind of array that `like` is."""
        if isinstance(like, np.ndarray):
            return self.array
        library = _library_of(like)
        if library is None:
            return from_bfloat16(self.array) if self.type_name == "bfloat16" else self.array
        if self.type_name == "bfloat16":
            bits = self.array.view(np.uint16)
            return library.from_dlpack(_dlpack.Relabelled(bits, lib.KVS_TYPE_BFLOAT))
        return library.from_dlpack(self.array)


class TorchTensor(Tensor):
    """A PyTorch tensor on the host."""

    __slots__ = ()

    def __init__(self, array: Array, type_name: str) -> None:
        self.array = array
        self.type_name = type_name
        # Quicker than a DLPack capsule, and older versions of PyTorch cannot export fp8.
        described = _descriptor(type_name, array.shape, array.stride(), memory_of(array))
        self.pointer, self._owner = described

    def empty(self, shape: Shape, type_name: str | None = None) -> Tensor:
        torch, model = sys.modules["torch"], self.array
        try:
            if type_name is None and shape == model.shape and model.is_contiguous():
                array = torch.empty_like(model)  # Twice as fast, and what a decode step needs.
            else:
                array = model.new_empty(shape, dtype=getattr(torch, type_name or self.type_name))
        except RuntimeError:
            raise too_large(shape) from None
        return type(self)(array, type_name or self.type_name)

    def repeated(self, count: int) -> Tensor:
        return type(self)(self.array.expand(count, *self.array.shape), self.type_name)

    def numpy(self) -> Array:
        return self.array.numpy(force=True)

    def to_bytes(self) -> bytes:
        compact = self.array.contiguous()
        return bytes(ffi.buffer(ffi.cast("char*", compact.data_ptr()), compact.nbytes))

    def to_float32(self, name: str) -> Tensor:
        return type(self)(self.array.float(), "float32")

    def result(self, like: Array) -> Array:
        return self.array


class TorchGpuTensor(TorchTensor):
    """A PyTorch tensor on a GPU. Its allocator frees in the order of the current stream."""

    __slots__ = ("location",)

    def __init__(self, array: Array, type_name: str) -> None:
        self.array = recorded(array)
        self.type_name = type_name
        self.location = where = torch_gpu(array.get_device())
        described = _descriptor(type_name, array.shape, array.stride(), memory_of(array), where)
        self.pointer, self._owner = described

    def beside(self, other: Tensor) -> Tensor:
        return _uploaded(self, other)

    def numpy(self) -> Array:
        return self.array.detach().cpu().numpy()

    def to_int64(self, name: str) -> Tensor:
        wide = self.array.long()
        if self.type_name == "uint64":
            wide = wide.masked_fill(wide < 0, np.iinfo(np.int64).max)
        return TorchGpuTensor(wide, "int64")


class GpuTensor(Tensor):
    """A GpuArray, which may be a view of another library's array."""

    __slots__ = ("location",)

    def __init__(self, array: GpuArray, type_name: str) -> None:
        array._note_use()
        self.array = array
        self.type_name = type_name
        self.location = where = array._location
        described = _descriptor(type_name, array.shape, array.strides, array.address, where)
        self.pointer, self._owner = described

    def empty(self, shape: Shape, type_name: str | None = None) -> Tensor:
        return empty_on(self.location, shape, type_name or self.type_name)

    def beside(self, other: Tensor) -> Tensor:
        return _uploaded(self, other)

    def repeated(self, count: int) -> Tensor:
        view = self.array._view((count, *self.array.shape), (0, *self.array.strides))
        return GpuTensor(view, self.type_name)

    def numpy(self) -> Array:
        return self.array.numpy()

    def to_float32(self, name: str) -> Tensor:
        return self if self.type_name == "float32" else self._unconverted(name, "float32")

    def to_int64(self, name: str) -> Tensor:
        return self._unconverted(name, "int32 or int64")

    def _unconverted(self, name: str, wanted: str) -> Tensor:
        raise Error(f"{name} has dtype {self.type_name}, but on a GPU must be {wanted}")

    def result(self, like: Array) -> Array:
        library = _library_of(like)
        return self.array if library is None else library.from_dlpack(self.array)


def allocate(shape: Shape, dtype: Any) -> Array:
    try:
        return np.empty(shape, dtype)
    except (MemoryError, ValueError):
        raise too_large(shape) from None


def empty_on(where: Location, shape: Shape, type_name: str) -> Tensor:
    """Makes a NumPy array or a GpuArray."""
    if where is HOST:
        return Tensor(allocate(shape, type_name), type_name)
    return GpuTensor(allocate_on(where, shape, type_name), type_name)


class _NoMemoryError(Error, ValueError):
    """Also a ValueError, so that borrow() adds the argument's name."""


def memory_of(array: Array) -> int:
    """Returns a PyTorch tensor's address. One without memory would give its offset instead."""
    address: int = array.data_ptr()
    doubtful = address < _LARGEST_OFFSET and array.numel()
    if doubtful and address == array.storage_offset() * array.itemsize:
        raise _NoMemoryError("the tensor has no memory of its own")
    return address


def _uploaded(model: Tensor, given: Tensor) -> Tensor:
    if given.location is not HOST:
        return given
    contents, shape = given.to_bytes(), tuple(given.array.shape)
    if len(contents) % 4 == 0:
        copy = model.empty(shape, given.type_name)
    else:  # Only whole words can be captured in a graph.
        count = len(contents) // TYPES[given.type_name][1].itemsize
        padded = model.empty((count + 3,), given.type_name)
        copy = type(padded)(padded.array[:count].reshape(shape), given.type_name)
        contents += bytes(-len(contents) % 4)
    copy_to_gpu(contents, model.location, int(ffi.cast("uintptr_t", copy.pointer.data)))
    return copy


def _library_of(array: Array) -> Any:
    """The module that makes more such arrays by DLPack; None for NumPy, or if there is none."""
    if hasattr(array, "__array_namespace__"):
        library = array.__array_namespace__()
    else:
        library = sys.modules.get(type(array).__module__.partition(".")[0])
    return library if library is not np and hasattr(library, "from_dlpack") else None


@functools.lru_cache(maxsize=256)
def _template(type_name: str, shape: Shape, strides: Shape, where: Location) -> tuple[Any, Any]:
    """Returns a `kvs_tensor` without data, and what must outlive copies of it."""
    code, bits = TYPES[type_name]
    axes = ffi.new("int64_t[]", [*shape, *strides])
    fields = ffi.NULL, where, len(shape), (code, 8 * bits.itemsize, 1), axes, axes + len(shape)
    return ffi.new(_TENSOR_POINTER, fields)[0], axes


@functools.lru_cache(maxsize=1024)
def _descriptor(
    type_name: str, shape: Shape, strides: Shape, address: int, where: Location = HOST
) -> tuple[CData, object]:
    """Decoding meets the same few buffers again and again. The result must not be changed."""
    template, axes = _template(type_name, shape, strides, where)
    pointer = ffi.new(_TENSOR_POINTER, template)
    pointer.data = ffi.cast(_VOID_POINTER, address)
    return pointer, axes

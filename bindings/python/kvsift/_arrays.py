"""Lends the caller's arrays to the C ABI, and makes results of the same kind.

PyTorch is never imported here: whoever holds a tensor has imported it already.
"""

import functools
import sys
from typing import Any, TypeAlias

import numpy as np

from kvsift import _dlpack
from kvsift._arguments import INT64_MAX, wrong_type
from kvsift._errors import Code, Error
from kvsift._library import NULL, CData, ffi, lib

Array: TypeAlias = Any  # A NumPy array, a PyTorch tensor, or anything with __dlpack__.

FLOATS = ("float32", "float16", "bfloat16")
FP8 = "float8_e4m3fn"
BYTES = ("uint8",)
INTEGERS = ("int32", "int64")

_OTHER_INTEGERS = ("int8", "int16", "uint8", "uint16", "uint32", "uint64")

# Types that NumPy lacks: their DLPack codes, and the integers that carry their bits. Another
# library's array of one is viewed as a record whose one field has the type's name.
_CARRIED: dict[str, tuple[int, np.dtype[Any]]] = {
    "bfloat16": (lib.KVS_TYPE_BFLOAT, np.dtype(np.uint16)),
    FP8: (lib.KVS_TYPE_FLOAT8_E4M3FN, np.dtype(np.uint8)),
}
_RECORDS = {np.dtype([(name, bits)]): name for name, (_, bits) in _CARRIED.items()}
_PLAIN_FLOATS = {np.dtype(name): name for name in ("float32", "float16")}
_KIND_CODES = {
    "i": lib.KVS_TYPE_INT,
    "u": lib.KVS_TYPE_UINT,
    "f": lib.KVS_TYPE_FLOAT,
    "b": lib.KVS_TYPE_BOOL,
}
_TENSOR_POINTER = ffi.typeof("kvs_tensor*")
_VOID_POINTER = ffi.typeof("void*")


@functools.cache
def _type_name(dtype: Any) -> str:
    if isinstance(dtype, np.dtype):
        return _RECORDS.get(dtype, dtype.name)
    return str(dtype).removeprefix("torch.")


class Tensor:
    """A NumPy array, with the `kvs_tensor*` that describes it while this object lives."""

    __slots__ = ("_owner", "array", "pointer", "type_name")

    def __init__(self, array: Array, type_name: str) -> None:
        self.array = array
        self.type_name = type_name
        if type_name in _CARRIED:
            code, bits = _CARRIED[type_name]
            array = _dlpack.Relabelled(array.view(bits), code)
        self._owner = _dlpack.export(array)
        self.pointer: CData = _dlpack.tensor_in(self._owner)

    def empty(self, shape: tuple[int, ...], type_name: str | None = None) -> "Tensor":
        """Makes an output of this kind of array, and by default of this type."""
        array = allocate(shape, type_name or self.array.dtype)
        return Tensor(array, type_name or self.type_name)

    def reshaped(self, shape: tuple[int, ...]) -> "Tensor":
        return type(self)(self.array.reshape(shape), self.type_name)

    def with_axes(self, count: int) -> "Tensor":
        """Views it with leading axes of size 1, if it has fewer than `count`."""
        missing = count - self.array.ndim
        return type(self)(self.array[(None,) * missing], self.type_name) if missing > 0 else self

    def swapped(self, first: int, second: int) -> "Tensor":
        return type(self)(self.array.swapaxes(first, second), self.type_name)

    def numpy(self) -> Array:
        """Views the same memory as a NumPy array. Not for bfloat16."""
        return self.array

    def to_float32(self) -> "Tensor":
        if self.type_name == "bfloat16":
            widened = self.array.view(np.uint16).astype(np.uint32) << 16
            return Tensor(widened.view(np.float32), "float32")
        return Tensor(self.array.astype(np.float32, copy=False), "float32")

    def result(self, like: Array) -> Array:
        """Hands this output over as the kind of array that `like` is."""
        if isinstance(like, np.ndarray):
            return self.array
        if hasattr(like, "__array_namespace__"):
            library = like.__array_namespace__()
        else:
            library = sys.modules.get(type(like).__module__.partition(".")[0])
        if library is np or not hasattr(library, "from_dlpack"):
            return self.to_float32().array if self.type_name == "bfloat16" else self.array
        if self.type_name == "bfloat16":
            bits = self.array.view(np.uint16)
            return library.from_dlpack(_dlpack.Relabelled(bits, lib.KVS_TYPE_BFLOAT))
        return library.from_dlpack(self.array)


@functools.lru_cache(maxsize=256)
def _template(type_name: str, shape: tuple[int, ...], strides: tuple[int, ...]) -> tuple[Any, Any]:
    """Returns a `kvs_tensor` without data, and what must outlive copies of it."""
    code, carrier = _CARRIED.get(type_name) or (None, np.dtype(type_name))
    axes = ffi.new("int64_t[]", [*shape, *strides])
    dtype = (_KIND_CODES[carrier.kind] if code is None else code, 8 * carrier.itemsize, 1)
    fields = NULL, (lib.KVS_DEVICE_CPU, 0), len(shape), dtype, axes, axes + len(shape)
    return ffi.new(_TENSOR_POINTER, fields)[0], axes


@functools.lru_cache(maxsize=1024)
def _descriptor(
    type_name: str, shape: tuple[int, ...], strides: tuple[int, ...], address: int
) -> tuple[CData, object]:
    """Decoding meets the same few buffers again and again. The result must not be changed."""
    template, axes = _template(type_name, shape, strides)
    pointer = ffi.new(_TENSOR_POINTER, template)
    pointer.data = ffi.cast(_VOID_POINTER, address)
    return pointer, axes


class _TorchTensor(Tensor):
    """The same for a PyTorch tensor."""

    __slots__ = ()

    def __init__(self, array: Array, type_name: str) -> None:
        self.array = array
        self.type_name = type_name
        # Quicker than a DLPack capsule, and older versions of PyTorch cannot export fp8.
        described = _descriptor(type_name, array.shape, array.stride(), array.data_ptr())
        self.pointer, self._owner = described

    def empty(self, shape: tuple[int, ...], type_name: str | None = None) -> Tensor:
        torch, model = sys.modules["torch"], self.array
        try:
            if type_name is None and shape == model.shape and model.is_contiguous():
                array = torch.empty_like(model)  # Twice as fast, and what a decode step needs.
            else:
                array = model.new_empty(shape, dtype=getattr(torch, type_name or self.type_name))
        except RuntimeError:
            raise _too_large(shape) from None
        return _TorchTensor(array, type_name or self.type_name)

    def numpy(self) -> Array:
        return self.array.detach().numpy()

    def to_float32(self) -> Tensor:
        return _TorchTensor(self.array.float(), "float32")

    def result(self, like: Array) -> Array:
        return self.array


def _too_large(shape: tuple[int, ...]) -> Error:
    return Error(f"an array of shape {shape} does not fit in memory", Code.RESOURCE_EXHAUSTED)


def allocate(shape: tuple[int, ...], dtype: Any) -> Array:
    try:
        return np.empty(shape, dtype)
    except (MemoryError, ValueError):
        raise _too_large(shape) from None


def borrow(
    name: str, array: Array, types: tuple[str, ...] = FLOATS, any_stride: bool = False
) -> Tensor:
    """Describes an input, which is copied only if the library cannot read it where it lies.

    `any_stride` is for a call that does not need the last axis to be adjacent.
    """
    if type(array) is np.ndarray:
        type_name = _PLAIN_FLOATS.get(array.dtype, "")
        if type_name in types and array.flags.carray:  # Compact, aligned and writable.
            return Tensor(array, type_name)
        return _borrow_numpy(name, array, types, any_stride)
    torch = sys.modules.get("torch")
    try:
        if torch is not None and isinstance(array, torch.Tensor):
            return _borrow_torch(name, array, types, any_stride)
        return _borrow_numpy(name, _view_with_numpy(name, array), types, any_stride)
    except (BufferError, RuntimeError, TypeError, ValueError) as failure:
        raise Error(f"{name} cannot be read in place: {failure}") from None


def borrow_float32(name: str, array: Array, unit: str, any_stride: bool = False) -> Tensor:
    """Describes a number, or a list or an array of floats, one for each `unit`, as float32."""
    if isinstance(array, (list, tuple, float, np.floating)) or type(array) is int:
        try:
            array = np.array(array, np.float64)
        except (TypeError, ValueError, OverflowError):
            raise Error(f"{name} must hold one number for each {unit}") from None
    tensor = borrow(name, array, FLOATS, any_stride)
    return tensor if tensor.type_name == "float32" else tensor.to_float32()


def borrow_integers(name: str, array: Array) -> Tensor:
    """Describes an integer, or a list or an array of them, as int32 or int64."""
    if isinstance(array, (list, tuple, range, int, np.integer)):
        try:
            array = np.array(array)
        except (TypeError, ValueError):
            raise Error(f"{name} must hold integers, in rows of equal length") from None
        if array.size == 0:  # NumPy makes an empty list float64.
            array = array.astype(np.int64)
    tensor = borrow(name, array, INTEGERS + _OTHER_INTEGERS)
    if tensor.type_name in INTEGERS:
        return tensor
    # Saturating keeps the largest uint64 from becoming -1, which means padding.
    given = tensor.numpy()
    if tensor.type_name == "uint64":
        given = np.minimum(given, np.uint64(INT64_MAX))
    return Tensor(np.array(given, np.int64, order="C"), "int64")


def float64_view(array: Array) -> Array | None:
    """For an array that borrow() has taken: the values that it rounded, if it did."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(array, torch.Tensor):
        return array.numpy(force=True) if array.dtype == torch.float64 else None
    view = _view_with_numpy("array", array)
    return view if _type_name(view.dtype) == "float64" else None


def borrow_output(
    name: str, array: Array, types: tuple[str, ...] = FLOATS, any_stride: bool = False
) -> Tensor:
    """Describes an array of the caller's that the library will write to."""
    tensor = borrow(name, array, types, any_stride)
    if tensor.array is not array or (isinstance(array, np.ndarray) and not array.flags.writeable):
        raise Error(
            f"{name} must be a writable NumPy array or PyTorch tensor of {', '.join(types)}"
            + ("" if any_stride else ", with a contiguous last axis")
        )
    return tensor


def _converted_type(name: str, type_name: str, types: tuple[str, ...]) -> str:
    if type_name == "float64" and "float32" in types:
        return "float32"
    expected = "an integer type" if "int64" in types else " or ".join(types)
    raise Error(f"{name} has dtype {type_name}, but must be {expected}")


def _borrow_numpy(name: str, array: Array, types: tuple[str, ...], any_stride: bool) -> Tensor:
    dtype = array.dtype
    type_name = _type_name(dtype)
    if type_name not in types:
        type_name = _converted_type(name, type_name, types)
        return _copy_numpy(array, np.dtype(type_name), type_name)
    flags = array.flags
    readable = any_stride or flags.c_contiguous or array.strides[-1] == dtype.itemsize
    if not (readable and flags.aligned and dtype.isnative):
        return _copy_numpy(array, dtype.newbyteorder("="), type_name)
    try:
        return Tensor(array, type_name)
    except (BufferError, TypeError):  # NumPy before 2.1 cannot export a read-only array.
        return _copy_numpy(array, dtype, type_name)


def _copy_numpy(array: Array, dtype: Any, type_name: str) -> Tensor:
    copy = allocate(array.shape, dtype)
    with np.errstate(over="ignore"):  # The library reports the infinity.
        copy[...] = array
    return Tensor(copy, type_name)


def _borrow_torch(name: str, array: Array, types: tuple[str, ...], any_stride: bool) -> Tensor:
    if not array.is_cpu:
        raise Error(f"{name} is on the device {array.device}, but must be on the CPU")
    type_name = _type_name(array.dtype)
    if type_name not in types:
        type_name = _converted_type(name, type_name, types)
        array = array.float()
    if array.is_neg():  # Its memory lacks the pending negation.
        array = array.resolve_neg()
    if not (any_stride or array.is_contiguous() or array.stride(-1) == 1):
        array = array.contiguous()
    return _TorchTensor(array, type_name)


def _view_with_numpy(name: str, array: Array) -> Array:
    if isinstance(array, np.ndarray):
        if np.ma.is_masked(array):
            raise Error(f"{name} has masked elements, which kvsift cannot skip")
        return np.asarray(array)
    if not hasattr(array, "__dlpack__"):
        raise wrong_type(name, array, "a NumPy array, a PyTorch tensor or have __dlpack__")
    capsule = _dlpack.export(array)
    described = _dlpack.tensor_in(capsule)
    if described.device.type != lib.KVS_DEVICE_CPU:
        raise Error(f"{name} is on DLPack device type {described.device.type}, not on the CPU")
    for carried, (code, bits) in _CARRIED.items():
        if (described.dtype.code, described.dtype.bits) == (code, 8 * bits.itemsize):
            integers = np.from_dlpack(_dlpack.Relabelled(array, lib.KVS_TYPE_UINT))
            return integers.view([(carried, bits)])
    return np.from_dlpack(array)

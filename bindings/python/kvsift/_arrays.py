"""Lends the caller's arrays to the C ABI."""

import sys
from typing import Any

import numpy as np

from kvsift import _dlpack
from kvsift._arguments import wrong_type
from kvsift._context import use_torch_threads
from kvsift._errors import Error
from kvsift._gpu_array import GpuArray, on_a_gpu, view_on_gpu
from kvsift._library import lib
from kvsift._tensor import GpuTensor, Tensor, TorchGpuTensor, TorchTensor, allocate, memory_of
from kvsift._types import CARRIED, FLOATS, INTEGERS, OTHER_INTEGERS, Array, name_of

_PLAIN_TYPES = {np.dtype(name): name for name in ("float32", "float16", *INTEGERS)}
_ANY_INTEGERS = INTEGERS + OTHER_INTEGERS
_HOST_MEMORY = lib.KVS_DEVICE_CPU, lib.KVS_DEVICE_CUDA_HOST, lib.KVS_DEVICE_HIP_HOST


def borrow(
    name: str, array: Array, types: tuple[str, ...] = FLOATS, any_stride: bool = False
) -> Tensor:
    """Describes an input, which is copied only if the library cannot read it where it lies.

    `any_stride` is for a call that does not need the last axis to be adjacent.
    """
    if type(array) is np.ndarray:
        type_name = _PLAIN_TYPES.get(array.dtype, "")
        if type_name in types and array.flags.carray:  # Compact, aligned and writable.
            return Tensor(array, type_name)
        return _borrow_numpy(name, array, types, any_stride)
    torch = sys.modules.get("torch")
    try:
        if torch is not None and isinstance(array, torch.Tensor):
            if type(array) is not torch.Tensor:
                _check_subclass(name, type(array), torch.Tensor)
            return _borrow_torch(name, array, types, any_stride)
        if on_a_gpu(array):
            return _borrow_on_gpu(name, array, types)
        return _borrow_numpy(name, _view_with_numpy(name, array), types, any_stride)
    except (BufferError, RuntimeError, TypeError, ValueError) as failure:
        raise Error(f"{name} cannot be read in place: {failure}") from None


def from_list(name: str, given: Any, contents: str, dtype: Any = None) -> Array:
    try:
        return np.array(given, dtype)
    except (TypeError, ValueError, OverflowError):
        raise Error(f"{name} must hold {contents}") from None


def borrow_float32(name: str, array: Array, unit: str, any_stride: bool = False) -> Tensor:
    """Describes a number, or a list or an array of floats, one for each `unit`, as float32."""
    if isinstance(array, (list, tuple, float, np.floating)) or type(array) is int:
        array = from_list(name, array, f"one number for each {unit}", np.float64)
    tensor = borrow(name, array, FLOATS, any_stride)
    return tensor if tensor.type_name == "float32" else tensor.to_float32(name)


def borrow_integers(name: str, array: Array) -> Tensor:
    """Describes an integer, or a list or an array of them, as int32 or int64."""
    if isinstance(array, (list, tuple, range, int, np.integer)):
        array = from_list(name, array, "integers, in rows of equal length")
        if array.size == 0:  # NumPy makes an empty list float64.
            array = array.astype(np.int64)
    tensor = borrow(name, array, _ANY_INTEGERS)
    return tensor if tensor.type_name in INTEGERS else tensor.to_int64(name)


def float64_view(array: Array) -> Array | None:
    """For an array that borrow() has taken: the values that it rounded, if it did."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(array, torch.Tensor):
        if array.dtype == torch.float64 and not array.is_cpu:
            raise Error("scores has dtype float64, which a GPU cannot compare; give float32")
        return array.numpy(force=True) if array.dtype == torch.float64 else None
    if on_a_gpu(array):
        return None
    view = _view_with_numpy("array", array)
    return view if name_of(view.dtype) == "float64" else None


def borrow_output(
    name: str, array: Array, types: tuple[str, ...] = FLOATS, any_stride: bool = False
) -> Tensor:
    """Describes an array of the caller's that the library will write to."""
    tensor = borrow(name, array, types, any_stride)
    if tensor.array is array and type(array) is not GpuArray:
        writable = not isinstance(array, np.ndarray) or array.flags.writeable
    else:
        writable = isinstance(tensor, GpuTensor) and tensor.array._writable
    if not writable:
        raise Error(
            f"{name} must be a writable NumPy array, PyTorch tensor or array on a GPU, "
            f"of {', '.join(types)}" + ("" if any_stride else ", with a contiguous last axis")
        )
    return tensor


def _converted_type(name: str, type_name: str, types: tuple[str, ...]) -> str:
    if type_name == "float64" and "float32" in types:
        return "float32"
    raise _wrong_dtype(name, type_name, types)


def _wrong_dtype(name: str, type_name: str, types: tuple[str, ...]) -> Error:
    expected = "an integer type" if "int64" in types else " or ".join(types)
    return Error(f"{name} has dtype {type_name}, but must be {expected}")


def _borrow_numpy(name: str, array: Array, types: tuple[str, ...], any_stride: bool) -> Tensor:
    dtype = array.dtype
    type_name = name_of(dtype)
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


def _check_subclass(name: str, kind: Any, plain: Any) -> None:
    """One that defines its own operations holds its values elsewhere, unless it says where."""
    if kind.__torch_dispatch__ is not plain.__torch_dispatch__ and kind.data_ptr is plain.data_ptr:
        raise Error(
            f"{name} is a {kind.__name__}, which has no memory of its own; give a plain tensor, "
            "such as a DTensor's to_local()"
        )


def _borrow_torch(name: str, array: Array, types: tuple[str, ...], any_stride: bool) -> Tensor:
    kind = TorchTensor
    if array.is_cpu:
        use_torch_threads()
    elif array.is_cuda:
        kind = TorchGpuTensor
    else:
        raise Error(f"{name} is on the device {array.device}, but must be on the CPU or a GPU")
    type_name = name_of(array.dtype)
    readable = any_stride or array.is_contiguous() or array.stride(-1) == 1
    if type_name in types and readable and not array.is_neg():
        return kind(array, type_name)
    memory_of(array)  # PyTorch itself may crash on a copy of what has been freed.
    if type_name not in types:
        type_name = _converted_type(name, type_name, types)
        array = array.float()
    array = array.resolve_neg()  # Its memory may lack a pending negation.
    return kind(array if any_stride else array.contiguous(), type_name)


def _borrow_on_gpu(name: str, array: Array, types: tuple[str, ...]) -> Tensor:
    view = view_on_gpu(name, array)
    if view.dtype not in types:
        raise _wrong_dtype(name, view.dtype, types)
    return GpuTensor(view, view.dtype)


def _view_with_numpy(name: str, array: Array) -> Array:
    if isinstance(array, np.ndarray):
        if np.ma.is_masked(array):
            raise Error(f"{name} has masked elements, which kvsift cannot skip")
        return np.asarray(array)
    if not hasattr(array, "__dlpack__"):
        raise wrong_type(name, array, "a NumPy array, a PyTorch tensor or have __dlpack__")
    capsule = _dlpack.export(array)
    described = _dlpack.tensor_in(capsule)
    if described.device.type not in _HOST_MEMORY:
        raise Error(f"{name} is on DLPack device type {described.device.type}, which kvsift lacks")
    for carried, (code, bits) in CARRIED.items():
        if (described.dtype.code, described.dtype.bits) == (code, 8 * bits.itemsize):
            integers = np.from_dlpack(_dlpack.Relabelled(array, lib.KVS_TYPE_UINT))
            return integers.view([(carried, bits)])
    return np.from_dlpack(array)

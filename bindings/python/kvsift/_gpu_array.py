"""Arrays in a GPU's memory, for programs that have no array library there."""

import math
import types
from typing import Any

import numpy as np

from kvsift import _arguments, _dlpack
from kvsift._context import Context, any_context, resolve
from kvsift._current import address_of, current_stream, dlpack_stream, recorded
from kvsift._errors import Code, Error
from kvsift._gpu_memory import Allocation, copy_on_gpu, copy_to_gpu, copy_to_host
from kvsift._library import check, ffi, lib
from kvsift._location import HOST, Location, location
from kvsift._types import DLPACK_NAMES, FP8, TYPES, Array, from_bfloat16, name_of, to_bfloat16

Shape = tuple[int, ...]

_GPU_TYPES = (lib.KVS_DEVICE_CUDA, lib.KVS_DEVICE_HIP)
_MOST_BYTES = 2**44  # The library's limit.


class GpuArray:
    """A copy of a NumPy array or a list on a context's GPU. It can be sliced, and has DLPack.

    Its copies go to the current stream. `array[index] = values` writes in place, as a graph needs.

    Args:
        dtype: By default that of `values`, with float32 for float64. It may be "bfloat16".

    Attributes:
        shape, strides: Strides count elements.
        dtype: The name of its type.
    """

    __slots__ = ("_location", "_owner", "_writable", "address", "dtype", "shape", "strides")

    shape: Shape
    strides: Shape
    dtype: str
    address: int
    _location: Location
    _owner: object
    _writable: bool

    def __init__(self, values: Array, context: Context, dtype: Any = None) -> None:
        given = _host_array(values)
        if dtype is None:
            dtype = "float32" if given.dtype == np.float64 else given.dtype
        self._allocate(given.shape, _type_name(dtype), _gpu_of(context))
        self[...] = given

    @classmethod
    def empty(
        cls, shape: Shape | list[int], context: Context, dtype: Any = "float32"
    ) -> "GpuArray":
        """Makes one with any contents."""
        if not isinstance(shape, (tuple, list)):
            raise _arguments.wrong_type("shape", shape, "a tuple of integers")
        sizes = tuple(_arguments.integer(f"shape[{i}]", size, 0) for i, size in enumerate(shape))
        return allocate_on(_gpu_of(context), sizes, _type_name(dtype))

    def _allocate(self, shape: Shape, dtype: str, where: Location) -> None:
        self.shape, self.strides, self.dtype = shape, _compact_strides(shape), dtype
        if self.nbytes > _MOST_BYTES:
            raise too_large(shape)
        self._owner = memory = Allocation(where, self.nbytes)
        self.address, self._location, self._writable = memory.address, where, True

    @property
    def device(self) -> str:
        return str(self._location)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self._bits.itemsize

    @property
    def _bits(self) -> np.dtype[Any]:
        return TYPES[self.dtype][1]

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("an array with no axes has no length")
        return self.shape[0]

    def __bool__(self) -> bool:
        return bool(self.numpy())

    def numpy(self) -> Array:
        """Waits, and returns a copy. bfloat16 becomes float32, and fp8 its bits."""
        size, steps = self._bits.itemsize, zip(self.shape, self.strides, strict=True)
        reaches = [(count - 1) * stride * size for count, stride in steps]
        before = -sum(reach for reach in reaches if reach < 0)
        values = np.empty(self.shape, self._bits)
        if values.size:
            span = bytearray(sum(map(abs, reaches)) + size)
            copy_to_host(self._location, self.address - before, ffi.from_buffer(span))
            strides = [stride * size for stride in self.strides]
            values[...] = np.ndarray(self.shape, self._bits, span, before, strides)
        return from_bfloat16(values) if self.dtype == "bfloat16" else values

    def tolist(self) -> Any:
        return self.numpy().tolist()

    def __array__(self, *arguments: object, **options: object) -> Array:
        raise TypeError("a GpuArray is not in host memory; numpy() copies it there")

    def __getitem__(self, index: Any) -> "GpuArray":
        """Takes integers, slices, None and an ellipsis, and copies nothing."""
        parts = index if isinstance(index, tuple) else (index,)
        for part in parts:
            if not isinstance(part, (slice, types.NoneType, types.EllipsisType)):
                _arguments.integer("an index", part)
        if not any(part is ... for part in parts):
            parts = (*parts, ...)  # Or NumPy would read a single element.
        described = self._stand_in()[tuple(map(_plain_index, parts))].__array_interface__
        size, shape = self._bits.itemsize, described["shape"]
        strides = described["strides"] and tuple(step // size for step in described["strides"])
        view = self._view(shape, strides or _compact_strides(shape))
        view.address = described["data"][0] if self.nbytes else self.address
        return view

    def __setitem__(self, index: Any, values: Array) -> None:
        """The part is contiguous. So is an array on a GPU, which has its shape and type."""
        part = self[index]
        if not (part._writable and part._is_compact()):
            raise Error("only a contiguous part of a writable GpuArray can be assigned to")
        part._note_use()
        if not on_a_gpu(values):
            copy_to_gpu(part._converted(values).tobytes(), part._location, part.address)
            return
        source = view_on_gpu("values", values)
        same = source.shape, source.dtype, source.device
        if same != (part.shape, part.dtype, part.device) or not source._is_compact():
            raise Error(f"values is {source!r}, but must be contiguous and match {part!r}")
        source._note_use()
        copy_on_gpu(part._location, source.address, part.nbytes, part.address)

    def _converted(self, values: Array) -> Array:
        given = _host_array(values)
        try:
            given = np.broadcast_to(given, self.shape)
        except ValueError:
            raise Error(f"values has shape {given.shape}, but must fit {self.shape}") from None
        if self.dtype == "bfloat16":
            return to_bfloat16(given.astype(np.float32))
        if self.dtype == FP8 and given.dtype != np.uint8:
            raise Error(f"values has dtype {given.dtype}, but must be uint8, the bits of fp8")
        return given.astype(self._bits, copy=False)

    def reshape(self, shape: Shape) -> "GpuArray":
        """Copies nothing, so a strided array can only gain or lose axes of size 1."""
        shape = tuple(_arguments.integer("a size", size, 0) for size in shape)
        if math.prod(shape) != math.prod(self.shape):
            raise Error(f"an array of shape {self.shape} cannot take the shape {shape}")
        if self._is_compact():
            return self._view(shape, _compact_strides(shape))
        kept = [axis for axis in zip(self.shape, self.strides, strict=True) if axis[0] != 1]
        if [size for size in shape if size != 1] != [size for size, _ in kept]:
            raise Error(f"{self!r} must be contiguous, to be viewed with the shape {shape}")
        strides = (stride for _, stride in kept)
        return self._view(shape, tuple(1 if size == 1 else next(strides) for size in shape))

    def swapaxes(self, first: int, second: int) -> "GpuArray":
        shape, strides = list(self.shape), list(self.strides)
        for sizes in (shape, strides):
            sizes[first], sizes[second] = sizes[second], sizes[first]
        return self._view(tuple(shape), tuple(strides))

    def _view(self, shape: Shape, strides: Shape) -> "GpuArray":
        view = GpuArray.__new__(GpuArray)
        view.shape, view.strides, view.dtype, view.address = (
            shape,
            strides,
            self.dtype,
            self.address,
        )
        view._location, view._owner, view._writable = self._location, self._owner, self._writable
        return view

    def _is_compact(self) -> bool:
        axes = zip(self.shape, self.strides, _compact_strides(self.shape), strict=True)
        return not self.nbytes or all(size == 1 or own == step for size, own, step in axes)

    def _note_use(self) -> None:
        """Work on the current stream is about to use it."""
        owner = recorded(self._owner)
        if isinstance(owner, Allocation):
            owner.note_use(address_of(current_stream(self._location)))

    def _stand_in(self) -> Array:
        """A NumPy array at the same address, for its arithmetic and export. Never read it."""
        interface = {
            "version": 3,
            "shape": self.shape,
            "strides": tuple(stride * self._bits.itemsize for stride in self.strides),
            "typestr": self._bits.str,
            "data": (self.address, not self._writable),
        }
        return np.asarray(types.SimpleNamespace(__array_interface__=interface, owner=self._owner))

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._location.type, self._location.id

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """Makes the consumer's stream wait for the current one."""
        if copy or dl_device not in (None, self._location):
            raise BufferError("a GpuArray is exported only where it lies")
        reader = None if stream == -1 else stream or 0
        if reader == 1 and self._location.type == lib.KVS_DEVICE_CUDA:
            reader = 0
        if reader is not None:
            streams = current_stream(self._location), ffi.cast("void*", reader)
            check(lib.kvs_stream_wait(any_context(self._location), *streams))
        if isinstance(self._owner, Allocation):
            self._owner.note_use(None)  # The consumer may take it to any stream.
        capsule = self._stand_in().__dlpack__(
            **({} if self._writable else {"max_version": max_version})
        )
        described = _dlpack.tensor_in(capsule)
        described.device, described.dtype.code = self._location, TYPES[self.dtype][0]
        return capsule

    def __reduce__(self) -> str:
        raise Error("a GpuArray cannot be pickled or copied; use numpy()", Code.UNIMPLEMENTED)

    def __repr__(self) -> str:
        return f"<{self.dtype} array of shape {self.shape} on {self.device}>"


def too_large(shape: Shape) -> Error:
    return Error(f"an array of shape {shape} does not fit in memory", Code.RESOURCE_EXHAUSTED)


def allocate_on(where: Location, shape: Shape, dtype: str) -> GpuArray:
    array = GpuArray.__new__(GpuArray)
    array._allocate(tuple(shape), dtype, where)
    return array


def on_a_gpu(array: Array) -> bool:
    return hasattr(array, "__dlpack_device__") and array.__dlpack_device__()[0] in _GPU_TYPES


def view_on_gpu(name: str, array: Array) -> GpuArray:
    """Views another library's array, whose work so far the current stream then follows."""
    if isinstance(array, GpuArray):
        return array
    view = GpuArray.__new__(GpuArray)
    view._location = location(*map(int, array.__dlpack_device__()))
    stream = dlpack_stream(view._location, array)
    try:
        view._owner, view._writable = array.__dlpack__(stream=stream), True
    except BufferError:  # Only the newer protocol can describe read-only memory.
        view._owner, view._writable = array.__dlpack__(stream=stream, max_version=(1, 0)), False
    described = _dlpack.tensor_in(view._owner)
    element = described.dtype.code, described.dtype.bits
    if element not in DLPACK_NAMES or described.dtype.lanes != 1:
        raise Error(f"{name} has DLPack's type code and bits {element}, which kvsift lacks")
    view.dtype, view.shape = (
        DLPACK_NAMES[element],
        tuple(described.shape[i] for i in range(described.ndim)),
    )
    view.strides = _compact_strides(view.shape)
    if described.strides:
        view.strides = tuple(described.strides[0 : described.ndim])
    view.address = address_of(described.data) + described.byte_offset
    return view


def _compact_strides(shape: Shape) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def _plain_index(part: Any) -> Any:
    """NumPy would take an array of one integer as a reason to copy."""
    return int(part) if hasattr(part, "__index__") else part


def _gpu_of(context: Context) -> Location:
    context = resolve(context)
    context._pointer()
    if context._location is HOST:
        raise Error("context is a CPU's, whose arrays are NumPy's")
    return context._location


def _type_name(dtype: Any) -> str:
    try:
        name = dtype if isinstance(dtype, str) and dtype in TYPES else name_of(np.dtype(dtype))
    except TypeError:
        name = None
    if name not in TYPES:
        raise Error(f"dtype is {dtype!r}, but must be one of {list(TYPES)}")
    return name


def _host_array(values: Array) -> Array:
    try:
        given = np.asarray(values)
    except (TypeError, ValueError, RuntimeError) as failure:
        raise Error(f"values must be numbers in host memory: {failure}") from None
    if given.dtype.kind not in "biuf":
        raise Error(f"values has dtype {given.dtype}, but must be numbers")
    return given

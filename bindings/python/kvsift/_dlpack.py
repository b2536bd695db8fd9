"""Reads DLPack capsules. The DLTensor in one is already a kvs_tensor."""

import ctypes
import functools
from typing import Any

from kvsift._library import CData, ffi

# Own prototypes, because other packages change the ones that ctypes.pythonapi caches.
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
# The allocator hands out the same few addresses, and a look-up is quicker than a cast.
_pointer_to = functools.lru_cache(maxsize=64)(functools.partial(ffi.cast, "kvs_tensor*"))
_VERSIONED_HEADER_BYTES = 32  # DLManagedTensorVersioned's version, manager, deleter and flags.


def export(array: Any) -> object:
    """Returns a capsule. Left unconsumed, it keeps the array's memory alive and frees itself."""
    try:
        return array.__dlpack__()
    except BufferError:  # Only the newer protocol can describe read-only memory.
        return array.__dlpack__(max_version=(1, 0))


def tensor_in(capsule: object) -> CData:
    """Returns a `kvs_tensor*` that is valid for as long as the capsule lives."""
    try:
        address = _capsule_pointer(capsule, b"dltensor")
    except ValueError:
        address = _capsule_pointer(capsule, b"dltensor_versioned") + _VERSIONED_HEADER_BYTES
    return _pointer_to(address)


class Relabelled:
    """Exports an array under another type code, which carries bf16 through NumPy as uint16."""

    def __init__(self, array: Any, type_code: int) -> None:
        self._array = array
        self._type_code = type_code

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._array.__dlpack__(**options)
        tensor_in(capsule).dtype.code = self._type_code
        return capsule

    def __dlpack_device__(self) -> Any:
        return self._array.__dlpack_device__()

"""Element types, by the names that NumPy and PyTorch give them."""

import functools
from typing import Any, TypeAlias

import numpy as np

from kvsift._library import lib

Array: TypeAlias = Any  # A NumPy array, a PyTorch tensor, or anything with __dlpack__.

FLOATS = ("float32", "float16", "bfloat16")
FP8 = "float8_e4m3fn"
BYTES = ("uint8",)
INTEGERS = ("int32", "int64")
OTHER_INTEGERS = ("int8", "int16", "uint8", "uint16", "uint32", "uint64")

# Types that NumPy lacks: their DLPack codes, and the integers that carry their bits. Another
# library's array of one is viewed as a record whose one field has the type's name.
CARRIED: dict[str, tuple[int, np.dtype[Any]]] = {
    "bfloat16": (lib.KVS_TYPE_BFLOAT, np.dtype(np.uint16)),
    FP8: (lib.KVS_TYPE_FLOAT8_E4M3FN, np.dtype(np.uint8)),
}
_RECORDS = {np.dtype([(name, bits)]): name for name, (_, bits) in CARRIED.items()}
_KIND_CODES = {
    "i": lib.KVS_TYPE_INT,
    "u": lib.KVS_TYPE_UINT,
    "f": lib.KVS_TYPE_FLOAT,
    "b": lib.KVS_TYPE_BOOL,
}

# Each type's DLPack code, and the NumPy type that holds its bits.
TYPES = CARRIED | {
    name: (_KIND_CODES[np.dtype(name).kind], np.dtype(name))
    for name in ("float64", "float32", "float16", "bool", *INTEGERS, *OTHER_INTEGERS)
}
DLPACK_NAMES = {(code, 8 * bits.itemsize): name for name, (code, bits) in TYPES.items()}


@functools.cache
def name_of(dtype: Any) -> str:
    if isinstance(dtype, np.dtype):
        return _RECORDS.get(dtype, dtype.name)
    return str(dtype).removeprefix("torch.")


def from_bfloat16(bits: Array) -> Array:
    return (bits.view(np.uint16).astype(np.uint32) << np.uint32(16)).view(np.float32)


def to_bfloat16(values: Array) -> Array:
    """Rounds float32 to the nearest, with ties to even, and returns the bits."""
    bits = values.view(np.uint32).astype(np.int64)
    rounded = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
    return np.where(np.isnan(values), 0x7FC0, rounded).astype(np.uint16)

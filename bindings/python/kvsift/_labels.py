"""Converts the token ids and the text that files and the prefix store take."""

from typing import Any

import numpy as np

from kvsift import _arguments
from kvsift._errors import Error
from kvsift._gpu_array import GpuArray
from kvsift._library import CData, ffi


def text(name: str, value: object) -> CData:
    """Unlike a name it may be empty, and it is never altered to fit."""
    if not isinstance(value, str):
        raise _arguments.wrong_type(name, value, "a string")
    if "\0" in value:
        raise Error(f"{name} has a null character")
    try:
        return ffi.new("char[]", value.encode())
    except UnicodeEncodeError as failure:
        raise Error(f"{name} cannot be written as UTF-8: {failure.reason}") from None


def token_array(token_ids: Any) -> CData:
    """Makes an `int32_t[]` of `[tokens]` integers, or of `[1, tokens]` as tokenizers give."""
    if getattr(token_ids, "is_cuda", False) or isinstance(token_ids, GpuArray):
        token_ids = token_ids.tolist()
    try:
        ids = np.asarray(token_ids)
    except (TypeError, ValueError, RuntimeError):
        raise _arguments.wrong_type("token_ids", token_ids, "integers in host memory") from None
    if ids.ndim == 0 or ids.shape[:-1] not in ((), (1,)):
        raise Error(f"token_ids has shape {ids.shape}, but must be [tokens] or [1, tokens]")
    if ids.size > 0 and ids.dtype.kind not in "iu":
        raise Error(f"token_ids holds {ids.dtype}, but must hold integers")
    narrowed = np.ascontiguousarray(ids, np.int32)
    if ids.dtype != np.int32 and not np.array_equal(narrowed, ids):
        raise Error("token_ids has an id that does not fit in 32 bits")
    return ffi.from_buffer("int32_t[]", narrowed)

"""Loads the library, and turns its errors into exceptions."""

import ctypes
import functools
import os
import sys
import threading
from pathlib import Path
from typing import Any, TypeAlias

import cffi

from kvsift._declarations import DECLARATIONS
from kvsift._errors import Code, Error

CData: TypeAlias = Any  # A cffi value, whose fields are known only at run time.

_NAME = {"win32": "kvsift.dll", "darwin": "libkvsift.dylib"}.get(sys.platform, "libkvsift.so")
LIBRARY_PATH = Path(os.environ.get("KVSIFT_LIBRARY") or Path(__file__).with_name(_NAME))

ffi: Any = cffi.FFI()
ffi.cdef(DECLARATIONS)


def load_for_good(path: Path) -> Any:
    """Unlike cffi, ctypes never unloads a library, and on Windows looks beside it for its DLLs."""
    return ffi.dlopen(ffi.cast("void*", ctypes.CDLL(str(path.absolute()))._handle))


try:
    lib: Any = load_for_good(LIBRARY_PATH)
except OSError as failure:
    raise ImportError(
        f"cannot load {LIBRARY_PATH}; install kvsift with pip, or set KVSIFT_LIBRARY to a built "
        f"{_NAME} ({failure})"
    ) from None

NULL: CData = ffi.NULL
PAGE_TOKENS: int = lib.KVS_PAGE_TOKENS

_deferred: dict[int, BaseException] = {}


def to_str(pointer: CData) -> str:
    text: bytes = ffi.string(pointer)
    return text.decode(errors="replace")


def defer(interrupt: BaseException) -> None:
    """Keeps what a callback raised, which cannot cross the library, for this thread's check()."""
    _deferred[threading.get_ident()] = interrupt


def check(error: CData) -> None:
    """Raises and frees what a C call returned, unless that is null."""
    if _deferred and threading.get_ident() in _deferred:
        lib.kvs_error_destroy(error)
        raise _deferred.pop(threading.get_ident())
    if error:
        message, code = to_str(lib.kvs_error_message(error)), lib.kvs_error_code(error)
        sequence = lib.kvs_error_sequence(error)
        lib.kvs_error_destroy(error)
        raise Error(message, Code(code), None if sequence == lib.KVS_NONE else sequence)


def new_struct(pointer_type: str) -> CData:
    """Makes a zeroed struct whose `struct_size` is set."""
    resolved, size = _struct_type(pointer_type)
    struct = ffi.new(resolved)
    struct.struct_size = size
    return struct


@functools.cache
def _struct_type(pointer_type: str) -> tuple[Any, int]:
    resolved = ffi.typeof(pointer_type)
    return resolved, ffi.sizeof(resolved.item)


def _compatible_version() -> str:
    version = to_str(lib.kvs_version())
    major, minor, _ = map(int, version.split("."))
    if major != lib.KVS_VERSION_MAJOR or minor < lib.KVS_VERSION_MINOR:
        raise ImportError(
            f"{LIBRARY_PATH} is version {version}, but this package needs "
            f"{lib.KVS_VERSION_MAJOR}.{lib.KVS_VERSION_MINOR} or a later minor version"
        )
    return version


VERSION = _compatible_version()

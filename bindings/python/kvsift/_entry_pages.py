"""Entries in the caller's own pages."""

import dataclasses
import functools
import sys

import numpy as np

from kvsift import _arguments
from kvsift._arrays import borrow, borrow_output
from kvsift._codec import Codec
from kvsift._context import Context
from kvsift._errors import Error
from kvsift._gpu_array import GpuArray
from kvsift._library import CData, new_struct
from kvsift._loans import Loans
from kvsift._location import HOST
from kvsift._types import BYTES, FLOATS, Array


@dataclasses.dataclass(frozen=True, eq=False)
class EntryPages:
    """Entry e of request i is `pages[page_table[i, e // slots], e % slots]`.

    Attributes:
        pages: `[pages, slots, dim]` floats. With a format, `[pages, slots, bytes]` uint8 or fp8:
            records as Codec.encode() makes them, or only their codes if `scales` is given.
        page_table: `[requests, width]` integers. Ids that a call does not need may be anything.
        format: "fp4", "fp8_scaled", "fp8_latent" or a FibQuant format, by name or as a Codec.
        scales: The rest of each record: `[pages, slots, bytes]` uint8, or for "fp8_scaled"
            `[pages, slots]` float32.
    """

    pages: Array
    page_table: Array
    format: str | Codec | None = None
    scales: Array | None = None


def lend_pages(
    loans: Loans, name: str, entries: object, dim: int, context: Context, *, writes: bool = False
) -> CData:
    """Returns a `kvs_entry_pages*`. A format given by name is taken to have size `dim`."""
    if not isinstance(entries, EntryPages):
        raise _arguments.wrong_type(name, entries, "a kvsift.EntryPages")

    def lend(name: str, array: Array, types: tuple[str, ...]) -> CData:
        return loans.pointer((borrow_output if writes else borrow)(name, array, types))

    described = loans.hold(new_struct("kvs_entry_pages*"))
    described.page_table = loans.integers("page_table", entries.page_table)
    pages = _fp8_as_bytes(entries.pages)
    if entries.format is None and str(getattr(pages, "dtype", "")).endswith("uint8"):
        raise Error("pages holds bytes, so it needs a format")
    described.pages = lend("pages", pages, FLOATS if entries.format is None else BYTES)
    if entries.format is not None:
        described.codec = loans.hold(loans.hold(_codec(entries.format, dim, context))._pointer())
    if entries.scales is not None:
        described.scales = lend("scales", _fp8_as_bytes(entries.scales), ("uint8", "float32"))
    return described


def _fp8_as_bytes(array: Array) -> Array:
    """Also views exponents and pairs of FP4 as bytes, since PyTorch has types for them."""
    dtype = str(getattr(array, "dtype", ""))
    if not dtype.endswith(("float8_e4m3fn", "float8_e8m0fnu", "float4_e2m1fn_x2")):
        return array
    if isinstance(array, np.ndarray):
        return array.view(np.uint8)
    if isinstance(array, GpuArray):
        view = array[...]
        view.dtype = "uint8"
        return view
    return array.view(sys.modules["torch"].uint8)


def _codec(format: object, dim: int, context: Context) -> Codec:
    if isinstance(format, Codec):
        return format
    if not isinstance(format, str):
        raise _arguments.wrong_type("format", format, "a name, a kvsift.Codec or None")
    if context._location is not HOST:
        return _gpu_codec(format, dim, context=context)
    # A FibQuant codec takes too long to make for each call.
    make = _kept_codec if format.startswith("fib") else Codec
    return make(format, dim, context=context)


_kept_codec = functools.lru_cache(maxsize=4)(Codec)
_gpu_codec = functools.cache(Codec)  # A graph may read its tables at any later time.

"""Entries in the caller's own pages."""

import dataclasses
import functools
import sys
from typing import Any

import numpy as np

from kvsift import _arguments
from kvsift._arrays import BYTES, FLOATS, Array, Tensor, borrow, borrow_integers
from kvsift._codec import Codec
from kvsift._context import Context
from kvsift._errors import Error
from kvsift._library import NULL, CData, new_struct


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


class Loans:
    """Keeps what a call's structs point to alive."""

    def __init__(self) -> None:
        self._held: list[object] = []

    def hold(self, value: Any) -> Any:
        self._held.append(value)
        return value

    def pointer(self, tensor: Tensor | None) -> CData:
        return NULL if tensor is None else self.hold(tensor).pointer

    def floats(self, name: str, array: Array | None) -> CData:
        return NULL if array is None else self.pointer(borrow(name, array))

    def integers(self, name: str, array: Array | None) -> CData:
        if array is None:
            return NULL
        tensor = borrow_integers(name, array)
        return self.pointer(tensor if tensor.array.ndim else tensor.reshaped((1,)))

    def writable(self, name: str, array: Array, types: tuple[str, ...]) -> CData:
        tensor = borrow(name, array, types)
        read_only = isinstance(array, np.ndarray) and not array.flags.writeable
        if tensor.array is not array or read_only:
            raise Error(
                f"{name} must be a writable NumPy array or PyTorch tensor of "
                f"{' or '.join(types)}, with a contiguous last axis"
            )
        return self.pointer(tensor)

    def entry_pages(
        self, name: str, entries: object, dim: int, context: Context, *, writes: bool = False
    ) -> CData:
        """Returns a `kvs_entry_pages*`. A format given by name is taken to have size `dim`."""
        if not isinstance(entries, EntryPages):
            raise _arguments.wrong_type(name, entries, "a kvsift.EntryPages")

        def lend(name: str, array: Array, types: tuple[str, ...]) -> CData:
            if writes:
                return self.writable(name, array, types)
            return self.pointer(borrow(name, array, types))

        described = self.hold(new_struct("kvs_entry_pages*"))
        described.page_table = self.integers("page_table", entries.page_table)
        pages = _fp8_as_bytes(entries.pages)
        if entries.format is None and str(getattr(pages, "dtype", "")).endswith("uint8"):
            raise Error("pages holds bytes, so it needs a format")
        described.pages = lend("pages", pages, FLOATS if entries.format is None else BYTES)
        if entries.format is not None:
            described.codec = self.hold(self.hold(_codec(entries.format, dim, context))._pointer())
        if entries.scales is not None:
            described.scales = lend("scales", _fp8_as_bytes(entries.scales), ("uint8", "float32"))
        return described


def shape_of(name: str, tensor: Tensor, *axes: str) -> tuple[int, ...]:
    shape = tuple(tensor.array.shape)
    if len(shape) != len(axes):
        raise Error(f"{name} has shape {shape}, but must be [{', '.join(axes)}]")
    return shape


def _fp8_as_bytes(array: Array) -> Array:
    """Also views exponents and pairs of FP4 as bytes, since PyTorch has types for them."""
    dtype = str(getattr(array, "dtype", ""))
    if not dtype.endswith(("float8_e4m3fn", "float8_e8m0fnu", "float4_e2m1fn_x2")):
        return array
    if isinstance(array, np.ndarray):
        return array.view(np.uint8)
    return array.view(sys.modules["torch"].uint8)


def _codec(format: object, dim: int, context: Context) -> Codec:
    if isinstance(format, Codec):
        return format
    if not isinstance(format, str):
        raise _arguments.wrong_type("format", format, "a name, a kvsift.Codec or None")
    # A FibQuant codec takes too long to make for each call.
    make = _kept_codec if format.startswith("fib") else Codec
    return make(format, dim, context=context)


_kept_codec = functools.lru_cache(maxsize=4)(Codec)

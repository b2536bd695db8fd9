"""The masks and options that every attention call shares."""

import functools
from typing import Any

import numpy as np

from kvsift import _arguments
from kvsift._arrays import borrow, borrow_float32, borrow_integers, from_list
from kvsift._errors import Error
from kvsift._library import CData, ffi, lib, new_struct
from kvsift._location import HOST
from kvsift._tensor import Tensor, allocate
from kvsift._types import FLOATS, Array

_POINTER = ffi.typeof("kvs_attend_options*")
_EMPTY = new_struct("kvs_attend_options*")[0]
_NOT_CAUSAL = lib.KVS_ATTEND_NOT_CAUSAL
_MASK_TYPES = ("bool", *FLOATS)


class Options:
    """The `kvs_attend_options*` of one call, and the tensors that it points to.

    kvsift.attention() describes the arguments. One that is left at its default costs one test.
    """

    __slots__ = ("_held", "_lse", "_wants_lse", "mask", "pointer")

    def __init__(
        self,
        scale: object = None,
        causal: object = True,
        window: object = None,
        chunk: object = None,
        softcap: object = None,
        sinks: Array | None = None,
        mask: Array | None = None,
        tree: Array | None = None,
        key_ranges: Array | None = None,
        alibi_slopes: Array | None = None,
        chunk_reveals: object = False,
        mask_reveals: object = False,
        splits: object = None,
        deterministic: object = False,
        naive: object = False,
        return_lse: object = False,
        hopper: object = False,
        threads: object = None,
        precision: object = None,
    ) -> None:
        options = ffi.new(_POINTER, _EMPTY)
        self.pointer: CData = options
        self._held: dict[str, Tensor] = {}
        self._lse: Tensor | None = None
        self._wants_lse = return_lse is not False and _arguments.boolean("return_lse", return_lse)
        self.mask = None if mask is None else _borrow_mask("mask", mask)

        if causal is False or (causal is not True and not _arguments.boolean("causal", causal)):
            options.flags = _NOT_CAUSAL
        if chunk_reveals is not False:
            self._flag("chunk_reveals", chunk_reveals, lib.KVS_ATTEND_CHUNK_REVEALS)
        if mask_reveals is not False:
            self._flag("mask_reveals", mask_reveals, lib.KVS_ATTEND_MASK_REVEALS)
        if deterministic is not False:
            self._flag("deterministic", deterministic, lib.KVS_ATTEND_DETERMINISTIC)
        if naive is not False:
            self._flag("naive", naive, lib.KVS_ATTEND_NAIVE)
        if hopper is not False:
            self._flag("hopper", hopper, lib.KVS_ATTEND_HOPPER)
        if scale is not None:
            options.scale = _arguments.float_option("scale", scale)
        if softcap is not None:
            options.softcap = _arguments.float_option("softcap", softcap)
        if window is not None:
            options.window = _arguments.positive_option("window", window)
        if chunk is not None:
            options.chunk = _arguments.positive_option("chunk", chunk)
        if splits is not None:
            options.splits = _arguments.positive_option("splits", splits)
        if threads is not None:
            options.threads = _arguments.positive_option("threads", threads)
        if precision is not None:
            if not isinstance(precision, str) or precision != "int8":
                raise Error(f"precision is {precision!r}, but must be 'int8' or None")
            options.precision = lib.KVS_PRECISION_INT8
        if sinks is not None:
            self._set("sinks", borrow_float32("sinks", sinks, "query head"))
        if alibi_slopes is not None:
            slopes = borrow_float32("alibi_slopes", alibi_slopes, "query head")
            self._set("alibi_slopes", slopes)
        if key_ranges is not None:
            self._set("key_ranges", borrow_integers("key_ranges", key_ranges).with_axes(2))
        if tree is not None:
            if mask is not None:
                raise Error("mask and tree are both given, but a tree takes the place of a mask")
            self.mask = _tree_mask(tree)
            options.flags |= lib.KVS_ATTEND_TREE

    @property
    def is_tree(self) -> bool:
        return bool(self.pointer.flags & lib.KVS_ATTEND_TREE)

    def _flag(self, name: str, value: object, bit: int) -> None:
        if _arguments.boolean(name, value):
            self.pointer.flags |= bit

    def _set(self, field: str, tensor: Tensor) -> None:
        """The struct does not keep what it points to alive; this object does."""
        self._held[field] = tensor
        setattr(self.pointer, field, tensor.pointer)

    def fit(self, queries: Tensor) -> None:
        """Adds what depends on the queries' shape and device."""
        if self._wants_lse:
            self._lse = queries.empty(tuple(queries.array.shape[:-1]), "float32")
            self.pointer.lse = self._lse.pointer
        if self.mask is not None:
            mask = self.mask.with_axes(queries.array.ndim)
            if self.is_tree and mask.array.shape[-2] != queries.array.shape[0]:
                mask = mask.with_axes(4)  # One tree for every sequence.
            self._set("mask", mask)
        if self._held and queries.location is not HOST:
            for field, tensor in self._held.items():
                self._set(field, queries.beside(tensor))

    def results(self, like: Array, output: Array, report: object = None) -> Any:
        """Returns the output; or a tuple of it, any log-sum-exp and any report."""
        if self._lse is None:
            return output if report is None else (output, report)
        lse = self._lse.result(like)
        return (output, lse) if report is None else (output, lse, report)


@functools.lru_cache(maxsize=64)
def plain_options(scale: float | None, append: bool) -> Options:
    """Those of a causal call with nothing else set. They hold no tensor, so calls share them."""
    options = Options(scale)
    options.pointer.flags = 0 if append else lib.KVS_ATTEND_NO_APPEND
    return options


def _from_lists(name: str, given: Array) -> Array:
    if not isinstance(given, (list, tuple, range, np.generic)):
        return given
    return from_list(name, given, "numbers, in rows of equal length")


def _borrow_mask(name: str, mask: Array) -> Tensor:
    return borrow(name, _from_lists(name, mask), _MASK_TYPES, any_stride=True)


def _tree_mask(tree: Array) -> Tensor:
    """Takes a mask over the drafts, or each draft's parent."""
    if getattr(_from_lists("tree", tree), "ndim", None) != 1:
        return _borrow_mask("tree", tree)
    parents = borrow_integers("tree", tree).numpy()
    sees = allocate((len(parents), len(parents)), np.bool_)
    for draft, parent in enumerate(parents.tolist()):
        if not -1 <= parent < draft:
            raise Error(f"tree[{draft}] is {parent}, but must be an earlier draft, or -1 for none")
        sees[draft] = parent >= 0 and sees[parent]
        sees[draft, draft] = True
    return Tensor(sees, "bool")

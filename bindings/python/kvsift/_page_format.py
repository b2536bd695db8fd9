"""Seals pages into a pool of the caller's."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kvsift import _arguments
from kvsift._arguments import Integers
from kvsift._arrays import borrow, borrow_float32, borrow_integers, borrow_output
from kvsift._context import Context, require_own, resolve
from kvsift._current import current_stream, recorded
from kvsift._errors import Error
from kvsift._handle import Handle, create
from kvsift._layer import Layer, describe
from kvsift._library import NULL, PAGE_TOKENS, CData, check, ffi, lib, new_struct, to_str
from kvsift._location import HOST
from kvsift._tensor import Tensor, allocate, empty_on
from kvsift._types import BYTES, Array

SEALED_PAGE: int = lib.KVS_SEALED_PAGE

_POOL_ALIGNMENT = 64
_SIDES = {"keys": lib.KVS_SEAL_KEYS_ONLY, "values": lib.KVS_SEAL_VALUES_ONLY}


class PageFormat(Handle):
    """Seals one layer's pages to the bytes of a Cache with these settings and divisors.

    In the table of paged_attention(), `SEALED_PAGE + i` stands for row i of the sealed pool.

    Args:
        kv_heads, head_dim, keys, values, index, value_dim, values_in_keys: As in Layer.
        recent_format, seed: As in Cache.
        divisors: `[kv_heads, head_dim]` from fit_divisors(). Without them, keys with outlier
            channels are refused. Pages must be read with the divisors that sealed them.

    Attributes:
        page_bytes: The size of a sealed page: 64 tokens of all heads, with any index.
        kernel: Names what attends to it.
    """

    def __init__(
        self,
        kv_heads: int,
        head_dim: int,
        keys: str = "fib4",
        values: str = "fib4",
        index: bool | str = False,
        *,
        value_dim: int | None = None,
        values_in_keys: bool = False,
        recent_format: str = "f16",
        seed: int = 0,
        divisors: Array | None = None,
        context: Context | None = None,
    ) -> None:
        layer = Layer(kv_heads, head_dim, keys, values, index=index, value_dim=value_dim)
        described, _names = describe(Layer(values_in_keys=values_in_keys), layer)
        options = new_struct("kvs_page_format_options*")
        options.recent_format = _recent = _arguments.string("recent_format", recent_format)
        options.seed = _arguments.seed_option(seed)
        if divisors is not None:
            table = _host_divisors(divisors, (described.kv_heads, described.key_dim))
            options.divisors = _floats = ffi.from_buffer("float[]", table)
            options.divisor_count = table.size
        self.context = resolve(context)
        make, destroy = lib.kvs_page_format_create, lib.kvs_page_format_destroy
        self._owned = create(
            "kvs_page_format", make, destroy, self.context._pointer(), described, options
        )
        info = new_struct("kvs_layer_info*")
        check(lib.kvs_page_format_get_info(self._owned, info))
        self.kv_heads: int = info.kv_heads
        self.head_dim: int = info.key_dim
        self.value_dim: int = info.value_dim
        self.page_bytes: int = info.sealed_page_bytes
        self.kernel = to_str(info.kernel)

    def new_pool(self, pages: int) -> Array:
        """Makes an aligned, uninitialised `[pages, page_bytes]` pool: NumPy's, or a GpuArray."""
        pages = _arguments.integer("pages", pages, 0)
        if self.context._location is not HOST:
            return empty_on(self.context._location, (pages, self.page_bytes), "uint8").array
        size = pages * self.page_bytes
        memory = allocate((size + _POOL_ALIGNMENT,), np.uint8)
        start = -memory.ctypes.data % _POOL_ALIGNMENT
        return memory[start : start + size].reshape(pages, self.page_bytes)

    def fit_divisors(self, k: Array, *, context: Context | None = None) -> NDArray[np.float32]:
        """Fits the `divisors` argument of a PageFormat for this layer.

        Args:
            k: `[tokens, kv_heads, head_dim]`: 64 tokens or more from the start of a typical
                sequence. A Cache fits to the first 128.
        """
        require_own(self.context, context)
        keys = borrow("k", k)
        divisors = np.empty((self.kv_heads, self.head_dim), np.float32)
        fitted = ffi.from_buffer("float[]", divisors), divisors.size
        stream = current_stream(self.context._location)
        check(lib.kvs_pages_fit_divisors(self._pointer(), keys.pointer, *fitted, stream))
        return divisors

    def seal(
        self,
        k: Array | None,
        v: Array | None = None,
        sealed: Array | None = None,
        *,
        sources: Integers | None = None,
        targets: Integers | None = None,
        head_major: bool = False,
        only: str | None = None,
        live_slots: Integers | None = None,
        threads: int | None = None,
        context: Context | None = None,
    ) -> Array:
        """Seals full pages, and indexes them if the format has an index.

        To change some slots of a sealed page, read() it, overwrite them, and seal the result onto
        that page or a copy of it. Tokens that are as they were read then keep their codes. A page
        that is read and sealed whole onto any other keeps its error too.

        Args:
            k, v: `[pages, 64, kv_heads, dim]`. With `values_in_keys`, v is None.
            sealed: The `[pages, page_bytes]` uint8 pool to write to; by default, a new one.
            sources: The pages of k and v to seal; by default, all.
            targets: A different row of `sealed` for each; by default, the first rows.
            head_major: k and v are `[pages, kv_heads, 64, dim]`.
            only: "keys" or "values" seals that side and leaves the other's bytes. The other array
                is None.
            live_slots: A 64-bit mask for each page to seal, with bit s set if slot s holds a token.
                Other slots may hold anything, and are stored as zeros. Attention must hide them.
            threads: The most CPU threads for this call; by default, all of the context's.

        Returns:
            The sealed pool.
        """
        require_own(self.context, context)
        swaps = _arguments.boolean("head_major", head_major)
        options = new_struct("kvs_seal_options*")
        options.flags = 0 if only is None else _arguments.choice("only", only, _SIDES)
        options.threads = _arguments.positive_option("threads", threads)
        keys = None if k is None and only == "values" else _borrow_pages("k", k, swaps)
        values = None if v is None and only != "values" else _borrow_pages("v", v, swaps)
        given = values if keys is None else keys
        assert given is not None
        source_list, count = _page_list("sources", sources, given)
        if live_slots is not None:
            options.live_slots = _masks = _slot_masks(live_slots, count)
        target_list = NULL
        if targets is not None:
            if sealed is None:
                raise Error("targets is given, but sealed is not")
            target_list = _arguments.integers("targets", targets, count, "for the pages to seal")
        if sealed is None:
            pool = given.empty((count, self.page_bytes), "uint8")
        else:
            pool = borrow_output("sealed", sealed, BYTES)
        check(
            lib.kvs_pages_seal_with(
                self._pointer(),
                NULL if keys is None else keys.pointer,
                NULL if values is None else values.pointer,
                source_list,
                target_list,
                count,
                options,
                pool.pointer,
                current_stream(self.context._location),
            )
        )
        return pool.result(v if k is None else k) if sealed is None else sealed

    def read(
        self, sealed: Array, sources: Integers | None = None, *, context: Context | None = None
    ) -> tuple[Array, Array]:
        """Decodes sealed pages, by default all, as float32 `[pages, 64, kv_heads, dim]`."""
        require_own(self.context, context)
        pool = borrow("sealed", sealed, BYTES)
        if pool.array.ndim != 2:
            shape = tuple(pool.array.shape)
            raise Error(f"sealed has shape {shape}, but must be [pages, {self.page_bytes}]")
        source_list, count = _page_list("sources", sources, pool)
        keys, values = (
            pool.empty((count * PAGE_TOKENS, self.kv_heads, dim), "float32")
            for dim in (self.head_dim, self.value_dim)
        )
        outputs = keys.pointer, values.pointer, current_stream(self.context._location)
        check(lib.kvs_pages_read(self._pointer(), pool.pointer, source_list, count, *outputs))
        pages = (count, PAGE_TOKENS, self.kv_heads)
        return (
            keys.reshaped((*pages, self.head_dim)).result(sealed),
            values.reshaped((*pages, self.value_dim)).result(sealed),
        )

    def _pointer(self) -> CData:
        return recorded(super()._pointer())  # Kernels read its tables.

    def __repr__(self) -> str:
        return f"<PageFormat of {self.page_bytes:,} bytes, {self.kernel}>"


def token_major(name: str, pages: Tensor) -> Tensor:
    """Views a head-major pool as `[pages, slots, kv_heads, dim]`."""
    if pages.array.ndim != 4:
        raise Error(
            f"{name} has shape {tuple(pages.array.shape)}, but with head_major must be "
            "[pages, kv_heads, slots, dim]"
        )
    return pages.swapped(1, 2)


def _host_divisors(divisors: Array, shape: tuple[int, int]) -> NDArray[np.float32]:
    table = borrow_float32("divisors", divisors, "channel").numpy()
    if table.shape != shape:
        raise Error(f"divisors has shape {table.shape}, but must be [kv_heads, head_dim] = {shape}")
    return np.ascontiguousarray(table, np.float32)


def _borrow_pages(name: str, array: Array, head_major: bool) -> Tensor:
    pages = borrow(name, array)
    if head_major:
        return token_major(name, pages)
    if pages.array.ndim != 4:
        raise Error(
            f"{name} has shape {tuple(pages.array.shape)}, but must be "
            f"[pages, {PAGE_TOKENS}, kv_heads, dim]"
        )
    return pages


def _slot_masks(given: Integers, count: int) -> CData:
    """Takes signed masks as well as unsigned ones, since PyTorch has only the former."""
    masks: Any = given.tolist() if hasattr(given, "tolist") else given
    if not isinstance(masks, (list, tuple)):
        raise _arguments.wrong_type("live_slots", given, "a list or array of integers")
    if len(masks) != count:
        raise Error(f"live_slots must have {count} entries for the pages to seal")
    checked = (
        _arguments.integer(f"live_slots[{index}]", mask, -(2**63), 2**64 - 1)
        for index, mask in enumerate(masks)
    )
    return ffi.new("uint64_t[]", [mask % 2**64 for mask in checked])


def _page_list(name: str, given: Integers | None, pool: Tensor) -> tuple[CData, int]:
    """Returns the pages and their count. Null stands for the whole pool."""
    if given is None:
        return NULL, pool.array.shape[0]
    pages = borrow_integers(name, given).with_axes(1).numpy()
    if pages.ndim != 1:
        raise Error(f"{name} has shape {pages.shape}, but must be a list of pages")
    return ffi.new("int64_t[]", pages.tolist()), len(pages)

"""A compressed index, which estimates a query's dot product with every key."""

import contextlib
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from kvsift import _arguments
from kvsift._arguments import Integers
from kvsift._arrays import borrow
from kvsift._codec import Codec
from kvsift._context import Context, require_own, resolve
from kvsift._current import current_stream
from kvsift._errors import Code, Error
from kvsift._file import Progress, Source, load, opened
from kvsift._handle import Handle, create
from kvsift._layer import DEFAULT_INDEX_FORMAT
from kvsift._library import NULL, CData, check, ffi, lib, new_struct, to_str
from kvsift._query import Query
from kvsift._saving import Saveable
from kvsift._tensor import Tensor, empty_on
from kvsift._types import Array

_Lock: TypeAlias = contextlib.AbstractContextManager[Any]


class Entries(NamedTuple):
    """A key is about `mean + scale * divisors * unrotated`.

    `divisors` is Index.divisors, and `unrotated` is
    `codec.rotate(codebook[codes].ravel(), inverse=True)`.
    """

    codes: NDArray[np.int32]  # [tokens, heads, dim / block_size]
    scales: NDArray[np.float32]  # [tokens, heads]
    means: NDArray[np.float32]  # [tokens, heads, dim]


class Index(Saveable, Handle):
    """Estimates `q . k` for every key, with no `1 / sqrt(dim)`. Threads may share it.

    It holds a copy of some keys, or is the view of a cache that Sequence.index() makes.

    Args:
        keys: `[tokens, heads, dim]`, or `[tokens, dim]` for one head.
        values: The same with their own last axis, for search() to return.
        format: A FibQuant format. "fib1", "fib(4,32)" and "fib2" have tuned scans.
        value_format: How to keep the values; by default, as given.
        centre: Encodes each run of 64 keys as differences from its mean.
        layer: A label.
        seed: Chooses the rotation.

    Attributes:
        heads, first_head, layer: What it covers.
        dim, value_dim: Values in a key, and in a value (0 if it has none).
        block_size, codewords: The format's k and N.
        kernel: Names the scan.
    """

    _to_path, _to_memory = lib.kvs_index_save, lib.kvs_index_save_to_memory

    def __init__(
        self,
        keys: Array,
        values: Array | None = None,
        format: str = DEFAULT_INDEX_FORMAT,
        *,
        value_format: str | None = None,
        centre: bool = True,
        layer: int = 0,
        seed: int = 0,
        context: Context | None = None,
    ) -> None:
        options = new_struct("kvs_index_options*")
        names = (
            _arguments.string("format", format),
            _arguments.string_option("value_format", value_format),
        )
        options.format, options.value_format = names
        options.flags = 0 if _arguments.boolean("centre", centre) else lib.KVS_INDEX_NO_CENTRING
        options.layer = _arguments.integer("layer", layer, 0)
        options.seed = _arguments.seed_option(seed)
        key_tensor = _borrow_heads("keys", keys)
        value_tensor = None if values is None else _borrow_heads("values", values)
        context = resolve(context, key_tensor.location)
        owned = create(
            "kvs_index",
            lib.kvs_index_create,
            lib.kvs_index_destroy,
            context._pointer(),
            key_tensor.pointer,
            NULL if value_tensor is None else value_tensor.pointer,
            options,
            current_stream(context._location),
        )
        self._adopt(owned, format, context, contextlib.nullcontext())

    @classmethod
    def _view(cls, owned: CData, format: str, context: Context, lock: _Lock) -> "Index":
        """The caller holds `lock`, which keeps the viewed sequence from changing during a call."""
        view = cls.__new__(cls)
        view._adopt(owned, format, context, lock)
        return view

    def _adopt(self, owned: CData, format: str, context: Context, lock: _Lock) -> None:
        self._owned = owned
        self._lock = lock
        self.format = format
        self.context = context
        info = _read_info(owned)
        self.heads: int = info.heads
        self.first_head: int = info.first_head
        self.layer: int = info.layer
        self.dim: int = info.dim
        self.value_dim: int = info.value_dim
        self.block_size: int = info.block_size
        self.codewords: int = info.codewords
        self.kernel = to_str(info.kernel)

    def __len__(self) -> int:
        return int(self._info().tokens)

    @property
    def shape(self) -> tuple[int, int, int]:
        """Tokens, heads and dim."""
        return len(self), self.heads, self.dim

    @property
    def coded(self) -> range:
        """The tokens that have codes: all of them, or a sequence's sealed pages."""
        info = self._info()
        return range(info.first_coded, info.end_coded)

    @property
    def bytes_used(self) -> int:
        """Bytes in its codes, scales and means; not the values."""
        return int(self._info().bytes)

    @property
    def codec(self) -> Codec:
        """A new codec with the index's codebook, rotation and scale rule."""
        owned = create("kvs_codec", lib.kvs_index_codec, lib.kvs_codec_destroy, self._pointer())
        return Codec._wrap(owned, self.format, self.context)

    @property
    def gram(self) -> NDArray[np.float32]:
        """`[codewords, codewords]`: the dot product of each pair of codewords."""
        table = self._empty((self.codewords, self.codewords), "float32")
        with self._lock:
            check(lib.kvs_index_gram(self._pointer(), table.pointer, self._stream()))
        return np.asarray(table.numpy())

    @property
    def divisors(self) -> NDArray[np.float32]:
        """`[heads, dim]`: what centred keys are divided by; 1 except for outlier channels."""
        divisors = np.empty((self.heads, self.dim), np.float32)
        read = ffi.from_buffer("float[]", divisors), divisors.size
        with self._lock:
            check(lib.kvs_index_read_divisors(self._pointer(), *read))
        return divisors

    def select_head(self, head: int, *, context: Context | None = None) -> "Index":
        """Makes a view of one head, counted from 0 within this index. It copies nothing."""
        head = _arguments.integer("head", head)
        make, destroy = lib.kvs_index_select_head, lib.kvs_index_destroy
        with self._lock:
            owned = create("kvs_index", make, destroy, self._open(context), head)
            return self._view(owned, self.format, self.context, self._lock)

    def entries(
        self, start: int | None = None, stop: int | None = None, *, context: Context | None = None
    ) -> Entries:
        """Unpacks the entries of some tokens; by default, of all that have codes."""
        with self._lock:
            pointer = self._open(context)
            info = _read_info(pointer)
            coded = range(info.first_coded, info.end_coded)
            start = coded.start if start is None else _arguments.integer("start", start)
            stop = coded.stop if stop is None else _arguments.integer("stop", stop)
            if not coded.start <= start <= stop <= coded.stop:
                raise Error(
                    f"start and stop are {start} and {stop}, but the tokens in {coded} have codes",
                    Code.OUT_OF_RANGE,
                )
            leading = (stop - start, self.heads)
            codes = self._empty((*leading, self.dim // self.block_size), "int32")
            scales = self._empty(leading, "float32")
            means = self._empty((*leading, self.dim), "float32")
            check(
                lib.kvs_index_read(
                    pointer, start, codes.pointer, scales.pointer, means.pointer, self._stream()
                )
            )
        return Entries(codes.numpy(), scales.numpy(), means.numpy())

    def entry(self, token: int, *, context: Context | None = None) -> Entries:
        """entries() for one token, without the tokens axis."""
        token = _arguments.integer("token", token)
        return Entries(*(part[0] for part in self.entries(token, token + 1, context=context)))

    def prepare(
        self, q: Array, *, scoring: str = "unquantised", context: Context | None = None
    ) -> Query:
        """Does the queries' share of a scan once. scores() and search() take the result as `q`.

        Args:
            q: `[dim]`, `[q_heads, dim]` or `[rows, q_heads, dim]`. Query head h reads head
                `h // (q_heads // heads)`, so an index of one head takes `[n, dim]` for any n.
            scoring: "unquantised" uses the queries as they are. "gram" encodes them too and sums
                entries of the Gram table, which recalls less.
        """
        with self._lock:
            return Query(self._open(context), self.heads, self.context, q, scoring)

    def scores(
        self, q: Array | Query, *, scoring: str | None = None, context: Context | None = None
    ) -> Array:
        """Scores every token: float32, with the leading axes of q and then tokens.

        `q` and `scoring` are as in prepare(). A sequence's unsealed tokens get their true scores,
        and those that a window has freed get minus infinity.
        """
        query = self._prepared(q, scoring)
        with self._lock:
            pointer = self._open(context)
            scores = query._output("float32", _read_info(pointer).tokens)
            check(lib.kvs_index_scores(pointer, query._pointer(), scores.pointer, self._stream()))
        return query._result(scores)

    def search(
        self,
        q: Array | Query,
        k: int | Integers,
        *,
        scoring: str | None = None,
        return_values: bool = False,
        context: Context | None = None,
    ) -> tuple[Array, ...]:
        """Finds the best-scoring tokens, best first, by the rules of top_k().

        Args:
            q, scoring: As in prepare().
            k: A count, or one for each query head; the results are as wide as the largest.
            return_values: Also returns the chosen values, decoded, with a last axis of value_dim.

        Returns:
            int64 indices and float32 scores, with the leading axes of q and then k. Places that
            are not filled have index -1, score minus infinity and a zero value.
        """
        query = self._prepared(q, scoring)
        if _arguments.is_scalar(k):
            head_k, width = NULL, _arguments.integer("k", k, 0)
        else:
            head_k = _arguments.integers("k", k, query._heads, "for these query heads", low=0)
            width = max(head_k, default=0)
        outputs = [query._output("int64", width), query._output("float32", width)]
        if _arguments.boolean("return_values", return_values):
            outputs.append(query._output("float32", width, self.value_dim))
        indices, scores, values = [*(output.pointer for output in outputs), NULL][:3]
        with self._lock:
            index = self._open(context)
            written = indices, scores, values, self._stream()
            check(lib.kvs_index_search(index, query._pointer(), head_k, *written))
        return tuple(query._result(output) for output in outputs)

    @classmethod
    def load(
        cls,
        source: Source,
        *,
        model: str = "",
        adapter: str = "",
        progress: Progress | None = None,
        context: Context | None = None,
    ) -> "Index":
        """Makes an index from a path, a file's bytes or a File, as Cache.load() does a sequence."""
        context, file = resolve(context), opened(source)
        calls = lib.kvs_index_load, lib.kvs_index_destroy
        owned = load(
            "kvs_index", *calls, context._pointer(), context, file, model, adapter, progress
        )
        return cls._view(owned, file.layers[0]["index"], context, contextlib.nullcontext())

    def _prepared(self, q: Array | Query, scoring: str | None) -> Query:
        if not isinstance(q, Query):
            return self.prepare(q) if scoring is None else self.prepare(q, scoring=scoring)
        if scoring not in (None, q.scoring):
            raise Error(f"scoring is {scoring!r}, but q was prepared for {q.scoring!r}")
        return q

    def _open(self, context: Context | None) -> CData:
        require_own(self.context, context)
        return self._pointer()

    def _stream(self) -> CData:
        return current_stream(self.context._location)

    def _empty(self, shape: tuple[int, ...], type_name: str) -> Tensor:
        return empty_on(self.context._location, shape, type_name)

    def _info(self) -> CData:
        with self._lock:
            return _read_info(self._pointer())

    def __repr__(self) -> str:
        return "<Index, closed>" if self.closed else f"<{self.format} Index of shape {self.shape}>"


def _read_info(index: CData) -> CData:
    info = new_struct("kvs_index_info*")
    check(lib.kvs_index_get_info(index, info))
    return info


def _borrow_heads(name: str, array: Array) -> Tensor:
    tensor = borrow(name, array)
    shape = tuple(tensor.array.shape)
    if len(shape) not in (2, 3):
        raise Error(f"{name} has shape {shape}, but must be [tokens, heads, dim] or [tokens, dim]")
    return tensor if len(shape) == 3 else tensor.reshaped((shape[0], 1, shape[1]))

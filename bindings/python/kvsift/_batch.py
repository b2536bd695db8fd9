"""Reserving, appending and attending, for one sequence or a ragged batch.

The caller holds the lock of every sequence in the batch.
"""

import functools
import itertools
import operator
from typing import Any, NamedTuple

from kvsift import _arguments
from kvsift._arrays import borrow, borrow_output
from kvsift._context import Context
from kvsift._current import current_stream
from kvsift._errors import Error
from kvsift._handle import Handle
from kvsift._layer import LayerInfo, index_of
from kvsift._library import NULL, CData, check, ffi, lib
from kvsift._location import HOST, Location
from kvsift._options import Options
from kvsift._sparse import Listed, Sampling
from kvsift._tensor import Tensor
from kvsift._types import Array


class Pool(Handle):
    """The base of Cache: all that its sequences and steps need of it."""

    context: Context
    layers: tuple[LayerInfo, ...]


class Batch(NamedTuple):
    sequences: CData  # kvs_sequence*[size]
    size: int
    layers: tuple[LayerInfo, ...]
    location: Location
    batched: bool  # Whether a report has an axis of sequences.

    def offsets(self, name: str, offsets: object) -> CData:
        return NULL if offsets is None else _arguments.integers(name, offsets, self.size + 1)

    def reserve_cost(self, tokens: object, undoable: object) -> int:
        given, cost = (self.sequences, self.size, self._counts(tokens)), ffi.new("int64_t*")
        if _arguments.boolean("undoable", undoable):
            check(lib.kvs_batch_begin(*given, lib.KVS_BATCH_COST_ONLY, cost))
        else:
            check(lib.kvs_batch_reserve_cost(*given, cost))
        return int(cost[0])

    def reserve(self, tokens: object, undoable: object) -> None:
        if undoable is not False and _arguments.boolean("undoable", undoable):
            check(lib.kvs_batch_begin(self.sequences, self.size, self._counts(tokens), 0, NULL))
        else:
            check(lib.kvs_batch_reserve(self.sequences, self.size, self._counts(tokens)))

    def finish(self) -> None:
        check(lib.kvs_batch_finish(self.sequences, self.size))

    def undo(self) -> None:
        check(lib.kvs_batch_undo(self.sequences, self.size))

    def _counts(self, tokens: object) -> CData:
        counts = [tokens] * self.size if _arguments.is_scalar(tokens) else tokens
        return _arguments.integers("tokens", counts, self.size)

    def append(self, layer: int, k: Array, v: Array | None, offsets: object) -> None:
        keys = borrow("k", k)
        values = None if v is None else borrow("v", v)
        check(
            lib.kvs_batch_append(
                self.sequences,
                self.size,
                self.offsets("offsets", offsets),
                index_of(self.layers, layer),
                keys.pointer,
                NULL if values is None else values.pointer,
                current_stream(self.location),
            )
        )

    def attend(
        self,
        layer: int,
        q: Array,
        k: Array | None,
        v: Array | None,
        offsets: object,
        kv_offsets: object,
        chosen: Sampling | Listed | None,
        options: Options,
        append: object,
        out: Array | None,
    ) -> Any:
        """This is the decode step's path, so an option left at its default costs one test."""
        layer = index_of(self.layers, layer)
        queries = borrow("q", q)
        keys = None if k is None else borrow("k", k)
        values = None if v is None else borrow("v", v)
        shape = queries.array.shape
        if len(shape) != 3:
            raise Error(f"q has shape {tuple(shape)}, but must be [tokens, heads, head_dim]")
        if out is None:
            output = queries.empty((shape[0], shape[1], self.layers[layer].value_dim))
        else:
            output = borrow_output("out", out)

        if append is not None:
            _set_append(options, _arguments.boolean("append", append))
        key_rows = query_rows = NULL if offsets is None else self.offsets("offsets", offsets)
        if kv_offsets is not None:  # The struct does not keep them alive; the local name does.
            options.pointer.kv_offsets = key_rows = self.offsets("kv_offsets", kv_offsets)
        if options.mask is not None and self._lacks_cached_keys(layer, options, keys, key_rows):
            raise Error(
                "mask has a column for each new key, but needs one for each cached key too; for "
                "drafts, which are not appended, give it as tree"
            )
        options.fit(queries)

        inputs = (
            self.sequences,
            self.size,
            query_rows,
            layer,
            queries.pointer,
            NULL if keys is None else keys.pointer,
            NULL if values is None else values.pointer,
            options.pointer,
        )
        report, stream = None, NULL if self.location is HOST else current_stream(self.location)
        if chosen is None:
            check(lib.kvs_batch_attend(*inputs, output.pointer, stream))
        elif isinstance(chosen, Listed):
            positions, bias = chosen.tensors(queries)
            lists = positions.pointer, NULL if bias is None else bias.pointer
            check(lib.kvs_batch_attend_positions(*inputs, *lists, output.pointer, stream))
        else:
            if chosen.wants_report:
                limits = functools.partial(self._limits, layer, queries, query_rows, keys)
                chosen.add_outputs(queries, self.size, self.layers[layer].kv_heads, limits)
            check(lib.kvs_batch_attend_sparse(*inputs, chosen.options, output.pointer, stream))
            if chosen.wants_report:
                report = chosen.report(q, self.batched)
        return options.results(q, output.result(q) if out is None else out, report)

    def _limits(
        self, layer: int, queries: Tensor, rows: CData, keys: Tensor | None
    ) -> tuple[int, int]:
        """Bounds one sequence's queries, and its tokens."""
        most = (
            _rows(queries)
            if rows == NULL
            else max(b - a for a, b in itertools.pairwise([0, *rows]))
        )
        return most, max(self._lengths(layer), default=0) + _rows(keys)

    def _lengths(self, layer: int) -> list[int]:
        return [extent_of(sequence, layer).stop for sequence in self.sequences]

    def _lacks_cached_keys(
        self, layer: int, options: Options, keys: Tensor | None, rows: CData
    ) -> bool:
        """Whether a mask that is not a tree has columns for just the new keys, as a tree would."""
        mask = options.mask
        if mask is None or options.is_tree:
            return False
        new = [_rows(keys)] if rows == NULL else [b - a for a, b in itertools.pairwise(rows)]
        width = mask.array.shape[-1] if mask.array.ndim else 1
        if keys is None or width == 1 or width != max(new, default=0):
            return False
        return bool(width < max(map(operator.add, self._lengths(layer), new), default=0))


def _set_append(options: Options, append: bool) -> None:
    if not append:
        options.pointer.flags |= lib.KVS_ATTEND_NO_APPEND
    elif options.is_tree:
        raise Error("append is True, but a tree's drafts are not kept; append the accepted ones")


def extent_of(sequence: CData, layer: int) -> range:
    bounds = ffi.new("int64_t[2]")
    check(lib.kvs_sequence_extent(sequence, layer, bounds, bounds + 1))
    return range(*bounds)


def _rows(tensor: Tensor | None) -> int:
    """The library refuses a tensor with no axes."""
    return 0 if tensor is None or not tensor.array.shape else int(tensor.array.shape[0])

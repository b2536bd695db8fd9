"""Appending and attending, for one sequence or a ragged batch.

The caller holds the lock of every sequence in the batch.
"""

from typing import Any, NamedTuple

from kvsift import _arguments
from kvsift._arrays import Array, Tensor, borrow, borrow_float32, borrow_output
from kvsift._errors import Error
from kvsift._layer import LayerInfo, index_of
from kvsift._library import NULL, CData, check, ffi, lib
from kvsift._sparse import Listed, Sampling

_OPTIONS_POINTER = ffi.typeof("kvs_attend_options*")
_OPTIONS_BYTES = ffi.sizeof("kvs_attend_options")


class Batch(NamedTuple):
    sequences: CData  # kvs_sequence*[size]
    size: int
    layers: tuple[LayerInfo, ...]
    batched: bool  # Whether a report has an axis of sequences.

    def offsets(self, name: str, offsets: object) -> CData:
        return NULL if offsets is None else _arguments.integers(name, offsets, self.size + 1)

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
                NULL,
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
        scale: object,
        chosen: Sampling | Listed | None,
        append: object,
        causal: object,
        softcap: object,
        sinks: Array | None,
        splits: object,
        return_lse: object,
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

        options = ffi.new(_OPTIONS_POINTER)
        options.struct_size = _OPTIONS_BYTES
        if append is not True and not _arguments.boolean("append", append):
            options.flags |= lib.KVS_ATTEND_NO_APPEND
        if causal is not True and not _arguments.boolean("causal", causal):
            options.flags |= lib.KVS_ATTEND_NOT_CAUSAL
        if scale is not None:
            options.scale = _arguments.float_option("scale", scale)
        if softcap is not None:
            options.softcap = _arguments.float_option("softcap", softcap)
        if splits is not None:
            options.splits = _arguments.positive_option("splits", splits)
        # The struct does not keep what it points to alive; these local names do.
        if kv_offsets is not None:
            key_rows = self.offsets("kv_offsets", kv_offsets)
            options.kv_offsets = key_rows
        if sinks is not None:
            logits = borrow_float32("sinks", sinks, "query head")
            options.sinks = logits.pointer
        lse = None
        if return_lse is not False and _arguments.boolean("return_lse", return_lse):
            lse = queries.empty((shape[0], shape[1]), "float32")
            options.lse = lse.pointer

        inputs = (
            self.sequences,
            self.size,
            self.offsets("offsets", offsets),
            layer,
            queries.pointer,
            NULL if keys is None else keys.pointer,
            NULL if values is None else values.pointer,
            options,
        )
        report = None
        if chosen is None:
            check(lib.kvs_batch_attend(*inputs, output.pointer, NULL))
        elif isinstance(chosen, Listed):
            positions, bias = chosen.tensors(shape[0])
            lists = positions.pointer, NULL if bias is None else bias.pointer
            check(lib.kvs_batch_attend_positions(*inputs, *lists, output.pointer, NULL))
        else:
            if chosen.wants_report:
                chosen.add_report(queries, self.size)
            if chosen.wants_positions:
                tokens = self._longest(layer) + _rows(keys)
                chosen.add_positions(queries, self.size, self.layers[layer].kv_heads, tokens)
            check(lib.kvs_batch_attend_sparse(*inputs, chosen.options, output.pointer, NULL))
            if chosen.wants_report:
                report = chosen.report(q, self.batched)

        result = output.result(q) if out is None else out
        if lse is None:
            return result if report is None else (result, report)
        return (result, lse.result(q)) if report is None else (result, lse.result(q), report)

    def _longest(self, layer: int) -> int:
        bounds = ffi.new("int64_t[2]")
        longest = 0
        for sequence in self.sequences:
            check(lib.kvs_sequence_extent(sequence, layer, bounds, bounds + 1))
            longest = max(longest, bounds[1])
        return longest


def _rows(tensor: Tensor | None) -> int:
    """The library refuses a tensor with no axes."""
    return 0 if tensor is None or not tensor.array.shape else int(tensor.array.shape[0])

"""Appending and attending, for one sequence or a ragged batch.

The caller holds the lock of every sequence in the batch.
"""

from typing import Any, NamedTuple

import numpy as np

from kvsift import _arguments
from kvsift._arrays import Array, Tensor, borrow, borrow_output
from kvsift._errors import Code, Error
from kvsift._layer import LayerInfo, index_of
from kvsift._library import NULL, CData, check, ffi, lib

_OPTIONS_POINTER = ffi.typeof("kvs_attend_options*")
_OPTIONS_BYTES = ffi.sizeof("kvs_attend_options")


class Batch(NamedTuple):
    sequences: CData  # kvs_sequence*[size]
    size: int
    layers: tuple[LayerInfo, ...]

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
        budget: object,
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
        if budget is not None:
            raise Error("budget must be None: there is no sparse attention", Code.UNIMPLEMENTED)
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
            logits = _borrow_sinks(sinks)
            options.sinks = logits.pointer
        lse = None
        if return_lse is not False and _arguments.boolean("return_lse", return_lse):
            lse = queries.empty((shape[0], shape[1]), "float32")
            options.lse = lse.pointer

        check(
            lib.kvs_batch_attend(
                self.sequences,
                self.size,
                self.offsets("offsets", offsets),
                layer,
                queries.pointer,
                NULL if keys is None else keys.pointer,
                NULL if values is None else values.pointer,
                options,
                output.pointer,
                NULL,
            )
        )
        result = output.result(q) if out is None else out
        return result if lse is None else (result, lse.result(q))


def _borrow_sinks(sinks: Array) -> Tensor:
    if isinstance(sinks, (list, tuple)):
        try:
            sinks = np.array(sinks, np.float64)
        except (TypeError, ValueError, OverflowError):
            raise Error("sinks must hold one number for each query head") from None
    logits = borrow("sinks", sinks)
    return logits if logits.type_name == "float32" else logits.to_float32()

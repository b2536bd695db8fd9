"""Latent sparse attention, as in DeepSeek-V3.2 and V4."""

from collections.abc import Callable
from typing import Any

from kvsift import _arguments
from kvsift._arrays import borrow
from kvsift._batch import Batch
from kvsift._context import Context, resolve
from kvsift._current import current_stream
from kvsift._entry_pages import EntryPages, lend_pages
from kvsift._layer import index_of
from kvsift._library import CData, lib, new_struct
from kvsift._loans import Loans, shape_of
from kvsift._types import Array


class LatentRows:
    """A call's queries and options, and its outputs."""

    def __init__(
        self,
        q: Array,
        indices: Array | None,
        sinks: Array | None,
        frequencies: Array | None,
        scale: object,
        return_lse: object,
    ) -> None:
        self._like = q
        self.queries = borrow("q", q)
        self.loans = Loans(self.queries)
        self._count, self._heads, self.dim = shape_of("q", self.queries, "rows", "heads", "dim")
        self._options = options = new_struct("kvs_latent_options*")
        options.indices = self.loans.integers("indices", indices)
        options.sinks = self.loans.float32("sinks", sinks, "head")
        options.frequencies = self.loans.float32("frequencies", frequencies, "pair of channels")
        options.scale = _arguments.float_option("scale", scale)
        self._lse = None
        if _arguments.boolean("return_lse", return_lse):
            self._lse = self.queries.empty((self._count, self._heads), "float32")
            options.lse = self._lse.pointer

    def run(self, call: Callable[..., CData], inputs: tuple[CData, ...], value_dim: int) -> Any:
        output = self.queries.empty((self._count, self._heads, value_dim))
        stream = current_stream(self.queries.location)
        self.loans.check(call(*inputs, self._options, output.pointer, stream))
        result = output.result(self._like)
        return result if self._lse is None else (result, self._lse.result(self._like))

    def in_cache(
        self,
        batch: Batch,
        window_layer: int | None,
        entry_layer: int | None,
        latents: Array | None,
        offsets: object,
    ) -> Any:
        layers = [
            lib.KVS_NONE if layer is None else index_of(batch.layers, layer)
            for layer in (window_layer, entry_layer)
        ]
        inputs = (
            batch.sequences,
            batch.size,
            batch.offsets("offsets", offsets),
            *layers,
            self.queries.pointer,
            self.loans.floats("latents", latents),
        )
        return self.run(lib.kvs_batch_attend_latent, inputs, batch.layers[max(layers)].value_dim)


def latent_attention(
    q: Array,
    row_offsets: Array | None = None,
    *,
    latents: EntryPages | None = None,
    window: int | None = None,
    positions: Array | None = None,
    entries: EntryPages | None = None,
    indices: Array | None = None,
    cutoff: Array | None = None,
    value_dim: int | None = None,
    sinks: Array | None = None,
    frequencies: Array | None = None,
    scale: float | None = None,
    return_lse: bool = False,
    context: Context | None = None,
) -> Any:
    """Sequence.latent_attention() over the caller's pages.

    Args:
        row_offsets: Rows `row_offsets[i]:row_offsets[i + 1]` belong to request i.
        latents: One for each token, the rows' own included.
        window: How many latents a row sees; by default, all so far.
        positions: `[rows]`: each row's token. Latents and frequencies need it.
        entries: Chosen by `indices`, or else all those below `cutoff`, which is `[rows]`.
        value_dim: A key's first channels that are its value; by default, all.
    """
    rows = LatentRows(q, indices, sinks, frequencies, scale, return_lse)
    loans, context = rows.loans, resolve(context, rows.queries.location)
    keys = new_struct("kvs_latent_keys*")
    if latents is not None:
        keys.latents = lend_pages(loans, "latents", latents, rows.dim, context)
    if entries is not None:
        keys.entries = lend_pages(loans, "entries", entries, rows.dim, context)
    keys.window = _arguments.positive_option("window", window)
    keys.positions = loans.integers("positions", positions)
    keys.cutoff = loans.integers("cutoff", cutoff)
    offsets = loans.row_offsets(row_offsets)
    inputs = context._pointer(), rows.queries.pointer, offsets, keys
    width = _arguments.positive_option("value_dim", value_dim, rows.dim) or rows.dim
    return rows.run(lib.kvs_attention_latent, inputs, width)

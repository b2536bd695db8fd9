"""The methods of Step that work on entry layers."""

import abc
import threading
from typing import Any

from kvsift._arrays import borrow
from kvsift._compress import Transform, describe_transform
from kvsift._context import Context, require_own
from kvsift._current import current_stream, recorded
from kvsift._errors import Error
from kvsift._handle import Handle
from kvsift._indexer import IndexerRows
from kvsift._latent import LatentRows
from kvsift._layer import LayerInfo, index_of
from kvsift._library import NULL, CData, check, lib, new_struct
from kvsift._loans import Loans, shape_of
from kvsift._tensor import Tensor
from kvsift._types import Array


class StepEntryCalls(Handle, abc.ABC):
    """Each is the method of Sequence, for the step's batch, and can be recorded in a graph."""

    _context: Context
    _layers: tuple[LayerInfo, ...]
    _lock: threading.RLock

    @abc.abstractmethod
    def _append_for_attention(self, layer: int, keys: Tensor, values: Tensor | None) -> None:
        """Appends what an attention call was given."""

    def _entries(self, layer: int) -> CData:
        """Returns a `kvs_entry_pages*`, which lasts while the caller holds the lock."""
        entries = new_struct("kvs_entry_pages*")
        entries.step, entries.layer = recorded(self)._pointer(), index_of(self._layers, layer)
        return entries

    def compress(
        self,
        layer: int,
        values: Array,
        gates: Array,
        *,
        bias: Array | None = None,
        transform: Transform | None = None,
        context: Context | None = None,
    ) -> None:
        """Sequence.compress(). A layer of ratio 4 or 128 needs this once for each batch."""
        require_own(self._context, context)
        raw = borrow("values", values)
        loans = Loans(raw)
        rows = raw.pointer, loans.floats("gates", gates), NULL, loans.floats("bias", bias)
        pooling = describe_transform(transform, loans), NULL
        with self._lock:
            stream = current_stream(self._context._location)
            check(lib.kvs_compress(NULL, *rows, *pooling, self._entries(layer), stream))

    def indexer_scores(
        self,
        layer: int,
        q: Array,
        weights: Array,
        num_candidates: int,
        *,
        base: Array | None = None,
        cutoff: Array | None = None,
        f32_products: bool = False,
        context: Context | None = None,
    ) -> Array:
        """Sequence.indexer_scores(), once the layer has the batch's tokens."""
        require_own(self._context, context)
        rows = IndexerRows(q, weights, base, cutoff, f32_products)
        with self._lock:
            source = rows.in_step(self._entries(layer))
            return rows.scores(lib.kvs_indexer_scores, source, num_candidates)

    def indexer_top_k(
        self,
        layer: int,
        q: Array,
        weights: Array,
        k: int,
        *,
        cutoff: Array | None = None,
        f32_products: bool = False,
        context: Context | None = None,
    ) -> tuple[Array, Array]:
        """Sequence.indexer_top_k(), once the layer has the batch's tokens."""
        require_own(self._context, context)
        rows = IndexerRows(q, weights, None, cutoff, f32_products)
        with self._lock:
            return rows.top_k(lib.kvs_indexer_top_k, rows.in_step(self._entries(layer)), k)

    def latent_attention(
        self,
        q: Array,
        latents: Array | None = None,
        *,
        window_layer: int | None = None,
        entry_layer: int | None = None,
        indices: Array | None = None,
        sinks: Array | None = None,
        frequencies: Array | None = None,
        scale: float | None = None,
        return_lse: bool = False,
        context: Context | None = None,
    ) -> Any:
        """Sequence.latent_attention(). Any `[rows, dim]` latents are appended first."""
        require_own(self._context, context)
        rows = LatentRows(q, indices, sinks, frequencies, scale, return_lse)
        keys = new_struct("kvs_latent_keys*")
        with self._lock:
            value_dim = rows.dim
            for field, layer in (("latents", window_layer), ("entries", entry_layer)):
                if layer is not None:
                    entries = rows.loans.hold(self._entries(layer))
                    setattr(keys, field, entries)
                    value_dim = self._layers[entries.layer].value_dim
            if latents is not None:
                if window_layer is None:
                    raise Error("latents is given, but there is no window_layer to append it to")
                given = borrow("latents", latents)
                count, dim = shape_of("latents", given, "rows", "dim")
                vectors = given.reshaped((count, 1, dim))
                self._append_for_attention(keys.latents.layer, vectors, None)
            inputs = NULL, rows.queries.pointer, NULL, keys
            return rows.run(lib.kvs_attention_latent, inputs, value_dim)

"""The methods of Cache that work on entry layers."""

import abc
from collections.abc import Callable
from typing import Any, TypeVar

from kvsift._arguments import Integers
from kvsift._compress import Transform, compress_batch
from kvsift._context import Context
from kvsift._indexer import IndexerRows
from kvsift._latent import LatentRows
from kvsift._sequences import Sequences
from kvsift._types import Array

_Result = TypeVar("_Result")


class CacheEntryCalls(abc.ABC):
    """In each of these, rows `offsets[i]:offsets[i + 1]` belong to sequence i."""

    @abc.abstractmethod
    def _on_batch(
        self,
        sequences: Sequences,
        context: Context | None,
        work: Callable[..., _Result],
        *arguments: Any,
    ) -> _Result:
        """Calls `work(batch, *arguments)` under the sequences' locks."""

    def compress(
        self,
        sequences: Sequences,
        layer: int,
        values: Array,
        gates: Array,
        *,
        offsets: Integers | None = None,
        bias: Array | None = None,
        transform: Transform | None = None,
        context: Context | None = None,
    ) -> None:
        """Sequence.compress() for a ragged batch. It changes every sequence, or none."""
        self._on_batch(
            sequences, context, compress_batch, layer, values, gates, bias, transform, offsets
        )

    def indexer_scores(
        self,
        sequences: Sequences,
        layer: int,
        q: Array,
        weights: Array,
        num_candidates: int,
        *,
        offsets: Integers | None = None,
        base: Array | None = None,
        cutoff: Array | None = None,
        f32_products: bool = False,
        context: Context | None = None,
    ) -> Array:
        """Sequence.indexer_scores() for a ragged batch."""
        rows = IndexerRows(q, weights, base, cutoff, f32_products)
        return self._on_batch(
            sequences, context, rows.scores_in_cache, layer, offsets, num_candidates
        )

    def indexer_top_k(
        self,
        sequences: Sequences,
        layer: int,
        q: Array,
        weights: Array,
        k: int,
        *,
        offsets: Integers | None = None,
        cutoff: Array | None = None,
        f32_products: bool = False,
        context: Context | None = None,
    ) -> tuple[Array, Array]:
        """Sequence.indexer_top_k() for a ragged batch."""
        rows = IndexerRows(q, weights, None, cutoff, f32_products)
        return self._on_batch(sequences, context, rows.top_k_in_cache, layer, offsets, k)

    def latent_attention(
        self,
        sequences: Sequences,
        q: Array,
        latents: Array | None = None,
        *,
        offsets: Integers | None = None,
        window_layer: int | None = None,
        entry_layer: int | None = None,
        indices: Array | None = None,
        sinks: Array | None = None,
        frequencies: Array | None = None,
        scale: float | None = None,
        return_lse: bool = False,
        context: Context | None = None,
    ) -> Any:
        """Sequence.latent_attention() for a ragged batch."""
        rows = LatentRows(q, indices, sinks, frequencies, scale, return_lse)
        return self._on_batch(
            sequences, context, rows.in_cache, window_layer, entry_layer, latents, offsets
        )

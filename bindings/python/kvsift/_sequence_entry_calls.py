"""The methods of Sequence that work on entry layers."""

import abc
from collections.abc import Callable
from typing import Any, TypeVar

from kvsift._compress import Transform, compress_batch
from kvsift._context import Context
from kvsift._indexer import IndexerRows
from kvsift._latent import LatentRows
from kvsift._types import Array

_Result = TypeVar("_Result")


class SequenceEntryCalls(abc.ABC):
    @abc.abstractmethod
    def _on_batch(
        self, context: Context | None, work: Callable[..., _Result], *arguments: Any
    ) -> _Result:
        """Calls `work(batch, *arguments)` under the sequence's lock."""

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
        """Gives tokens to a layer of ratio 4 or 128, and stores an entry for each closed window.

        Each channel of an entry is a mean of `values`, weighted by the softmax of `gates + bias`.
        At ratio 4 it pools the upper half of its own tokens and the lower half of the four before.

        Args:
            values, gates: `[tokens, width]` floats; width is head_dim, or twice that at ratio 4.
            bias: `[ratio, width]` floats, by a token's place in its window.
            transform: Applied to each mean, at the position of its window's first token.
        """
        self._on_batch(context, compress_batch, layer, values, gates, bias, transform, None)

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
        """kvsift.indexer_scores() over a layer. By default the rows are its last tokens'."""
        rows = IndexerRows(q, weights, base, cutoff, f32_products)
        return self._on_batch(context, rows.scores_in_cache, layer, None, num_candidates)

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
        """kvsift.indexer_top_k() over a layer. By default the rows are its last tokens'."""
        rows = IndexerRows(q, weights, None, cutoff, f32_products)
        return self._on_batch(context, rows.top_k_in_cache, layer, None, k)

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
        """Attends to a sliding window of latents and to entries. A key is its own value.

        Args:
            q: `[tokens, heads, head_dim]`, for the sequence's last tokens.
            latents: `[tokens, head_dim]` to append to `window_layer`; None if they have been.
            window_layer: An entry layer of ratio 1.
            entry_layer: An entry layer that has been given these tokens already.
            indices: `[tokens, k]` entry numbers, with -1 as padding. By default the row at position
                p takes all the `(p + 1) // ratio` entries that it sees.
            sinks: `[heads]` logits, each of which joins its head's denominator.
            frequencies: Undoes the output's RoPE; see Transform.
            scale: Multiplies each score; 1 / sqrt(head_dim) by default.
            return_lse: Also returns the `[tokens, heads]` float32 natural log-sum-exp.

        Returns:
            `[tokens, heads, value_dim]` of q's kind and type, or that and the log-sum-exp.
        """
        rows = LatentRows(q, indices, sinks, frequencies, scale, return_lse)
        return self._on_batch(context, rows.in_cache, window_layer, entry_layer, latents, None)

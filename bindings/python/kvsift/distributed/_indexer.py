"""The indexer with its heads spread over the ranks, which all hold every entry."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

import kvsift
from kvsift import _arguments
from kvsift._arrays import borrow, borrow_integers
from kvsift._errors import Error
from kvsift._types import Array
from kvsift.distributed._floats import Floats, as_floats, result
from kvsift.distributed._group import Group, resolve_group
from kvsift.distributed._shard import row_offsets as checked_offsets

_BLOCK_SCORES = 2**24  # Top-k holds about this many scores at a time.


def sum_scores(scores: Array, *, group: Group | None = None) -> Array:
    """Adds up the ranks' scores in float32, such as those of Sequence.indexer_scores()."""
    total = _summed(
        resolve_group(group),
        "sum_scores",
        lambda: as_floats("scores", scores).clone(memory_format=torch.contiguous_format),
    )
    return result(total, scores)


def indexer_scores(
    q: Array,
    weights: Array,
    row_offsets: Array | None,
    base: Array,
    cutoff: Array,
    pages: Array,
    page_table: Array,
    num_candidates: int,
    *,
    group: Group | None = None,
    **options: Any,
) -> Array:
    """kvsift.indexer_scores(), where `q` and `weights` have only this rank's heads, or none."""

    def scores() -> Floats:
        mine = _some_heads(q, weights)
        arguments = row_offsets, base, cutoff, pages, page_table, num_candidates
        return as_floats("scores", kvsift.indexer_scores(*mine, *arguments, **options))

    return result(_summed(resolve_group(group), "indexer_scores", scores), q)


def indexer_top_k(
    q: Array,
    weights: Array,
    row_offsets: Array | None,
    cutoff: Array,
    pages: Array,
    page_table: Array,
    k: int,
    *,
    group: Group | None = None,
    **options: Any,
) -> tuple[Array, Array]:
    """kvsift.indexer_top_k(), where `q` and `weights` have only this rank's heads, or none.

    The scores are summed before any is ranked, so each rank sends one for every row and entry.
    """
    ranks = resolve_group(group)

    def work() -> tuple[str, Floats, tuple[_Search, Floats]]:
        mine = _some_heads(q, weights)
        search = _Search(*mine, row_offsets, cutoff, pages, page_table, k, options)
        text = f"indexer_top_k() of {k} below {search.cutoff.tolist()}"
        scores = search.scores(0)
        return text, scores.new_empty(0), (search, scores)

    search, first_scores = ranks._confirm(work)
    return search.run(ranks, first_scores, q)


class _Search:
    """Top-k over summed scores, a block of rows at a time."""

    def __init__(
        self,
        q: Floats,
        weights: Floats,
        offsets: Array | None,
        cutoff: Array,
        pages: Array,
        page_table: Array,
        k: int,
        options: dict[str, Any],
    ) -> None:
        self._q, self._weights, self._options = q, weights, options
        self._entries = pages, page_table
        self.cutoff = np.atleast_1d(borrow_integers("cutoff", cutoff).numpy())
        if self.cutoff.shape != q.shape[:1]:
            raise Error(f"cutoff has shape {self.cutoff.shape}, but must be {(len(q),)}")
        requests = len(borrow_integers("page_table", page_table).with_axes(2).array)
        self._offsets = np.array(checked_offsets("row_offsets", offsets, requests, len(q)))
        self._block = max(_BLOCK_SCORES // max(int(self.cutoff.max(initial=0)), 1), 1)
        shape = len(q), _arguments.integer("k", k, 0)
        model = borrow("q", q)
        self._indices, self._best = model.empty(shape, "int32").array, model.empty(shape).array

    def scores(self, start: int) -> Floats:
        """With a base of 0, the second half of the columns is every entry in order."""
        rows = slice(start, start + self._block)
        cutoff = self.cutoff[rows]
        offsets, width = np.clip(self._offsets - start, 0, len(cutoff)), int(cutoff.max(initial=0))
        scores = kvsift.indexer_scores(
            self._q[rows], self._weights[rows], offsets, np.zeros_like(offsets[1:]), cutoff,
            *self._entries, 2 * width, **self._options,
        )  # fmt: skip
        live: Floats = scores[:, width:].contiguous()
        return live

    def run(self, group: Group, first_scores: Floats, like: Array) -> tuple[Array, Array]:
        group._sum(first_scores)
        self._choose(0, first_scores)
        for start in range(self._block, len(self._q), self._block):
            self._choose(start, _summed(group, "indexer_top_k", partial(self.scores, start)))
        return result(self._indices, like), result(self._best, like)

    def _choose(self, start: int, scores: Floats) -> None:
        rows, context = slice(start, start + self._block), self._options.get("context")
        self._indices[rows], self._best[rows] = kvsift.top_k(
            scores, self._indices.shape[1], np.maximum(self.cutoff[rows], 0), context=context
        )


def _summed(group: Group, name: str, scores: Callable[[], Floats]) -> Floats:
    def work() -> tuple[str, Floats, Floats]:
        mine = scores()
        return f"{name}() of shape {tuple(mine.shape)}", mine.new_empty(0), mine

    total = group._confirm(work)
    group._sum(total)
    return total


def _some_heads(q: Array, weights: Array) -> tuple[Floats, Floats]:
    """A rank without heads gets one that weighs nothing, so that its arguments are checked."""
    queries, factors = as_floats("q", q), as_floats("weights", weights)
    if queries.ndim != 3 or factors.shape != queries.shape[:2]:
        raise Error(
            f"q and weights have shapes {tuple(queries.shape)} and {tuple(factors.shape)}, but "
            "must be [rows, heads, dim] and [rows, heads]"
        )
    rows, heads, dim = queries.shape
    if heads:
        return queries, factors
    return queries.new_zeros((rows, 1, dim)), factors.new_zeros((rows, 1))

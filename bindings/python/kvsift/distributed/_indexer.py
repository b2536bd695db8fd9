"""The indexer with its heads spread over the ranks, which all hold every entry."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

import kvsift
from kvsift import _arguments
from kvsift._arrays import Array, Tensor, allocate, borrow_integers
from kvsift._errors import Error
from kvsift.distributed._group import NOTHING, Floats, Group, resolve_group
from kvsift.distributed._shard import row_offsets as checked_offsets
from kvsift.distributed._states import as_floats

_BLOCK_SCORES = 2**24  # Top-k holds about this many scores at a time.


def sum_scores(scores: Array, *, group: Group | None = None) -> Array:
    """Adds up the ranks' scores in float32, such as those of Sequence.indexer_scores()."""
    total = _summed(resolve_group(group), "sum_scores", lambda: as_floats("scores", scores).copy())
    return _result(total, scores)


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

    return _result(_summed(resolve_group(group), "indexer_scores", scores), q)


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
        return text, NOTHING, (search, search.scores(0))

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
            raise Error(f"cutoff has shape {self.cutoff.shape}, but must be {q.shape[:1]}")
        requests = len(np.atleast_2d(borrow_integers("page_table", page_table).numpy()))
        self._offsets = np.array(checked_offsets("row_offsets", offsets, requests, len(q)))
        self._block = max(_BLOCK_SCORES // max(int(self.cutoff.max(initial=0)), 1), 1)
        shape = len(q), _arguments.integer("k", k, 0)
        self._indices, self._best = allocate(shape, np.int32), allocate(shape, np.float32)

    def scores(self, start: int) -> Floats:
        """With a base of 0, the second half of the columns is every entry in order."""
        rows = slice(start, start + self._block)
        cutoff = self.cutoff[rows]
        offsets, width = np.clip(self._offsets - start, 0, len(cutoff)), int(cutoff.max(initial=0))
        scores = kvsift.indexer_scores(
            self._q[rows], self._weights[rows], offsets, np.zeros_like(offsets[1:]), cutoff,
            *self._entries, 2 * width, **self._options,
        )  # fmt: skip
        return np.ascontiguousarray(scores[:, width:])

    def run(self, group: Group, first_scores: Floats, like: Array) -> tuple[Array, Array]:
        group._sum(first_scores)
        self._choose(0, first_scores)
        for start in range(self._block, len(self._q), self._block):
            self._choose(start, _summed(group, "indexer_top_k", partial(self.scores, start)))
        return _result(self._indices, like), _result(self._best, like)

    def _choose(self, start: int, scores: Floats) -> None:
        rows, context = slice(start, start + self._block), self._options.get("context")
        self._indices[rows], self._best[rows] = kvsift.top_k(
            scores, self._indices.shape[1], np.maximum(self.cutoff[rows], 0), context=context
        )


def _summed(group: Group, name: str, scores: Callable[[], Floats]) -> Floats:
    def work() -> tuple[str, Floats, Floats]:
        mine = scores()
        return f"{name}() of shape {mine.shape}", NOTHING, mine

    total = group._confirm(work)
    group._sum(total)
    return total


def _some_heads(q: Array, weights: Array) -> tuple[Floats, Floats]:
    """A rank without heads gets one that weighs nothing, so that its arguments are checked."""
    queries, factors = as_floats("q", q), as_floats("weights", weights)
    if queries.ndim != 3 or factors.shape != queries.shape[:2]:
        raise Error(
            f"q and weights have shapes {queries.shape} and {factors.shape}, but must be "
            "[rows, heads, dim] and [rows, heads]"
        )
    rows, heads, dim = queries.shape
    if heads:
        return queries, factors
    return np.zeros((rows, 1, dim), np.float32), np.zeros((rows, 1), np.float32)


def _result(array: Array, like: Array) -> Array:
    """Hands a NumPy array over as the kind of array that `like` is, without a copy."""
    if isinstance(like, torch.Tensor):
        return torch.from_numpy(array)
    return Tensor(array, array.dtype.name).result(like)

"""One rank's part of a call on sharded sequences. Nothing here talks to another rank.

A shard numbers its tokens from 0, so the kernels' own masks would be wrong on it. The keys that
all of a sequence's queries see need no mask, and are attended in the cache. The few on either side
of them, which only some queries see, are attended apart under a mask made from true positions.
"""

import contextlib
import itertools
from typing import Any, NamedTuple

import numpy as np
import torch

import kvsift
from kvsift import _arguments
from kvsift._errors import Error
from kvsift._location import HOST
from kvsift._types import Array
from kvsift.distributed._floats import Floats, as_floats, lent, require_on
from kvsift.distributed._layout import Layout
from kvsift.distributed._states import unpacked

_BLOCK_ROWS = 1024  # Bounds the size of a mask.
_ALWAYS_STORABLE = 65504.0  # Every type of page holds this magnitude.


class Member(NamedTuple):
    """One sequence of a batch. `length` counts its cached tokens on all ranks."""

    local: kvsift.Sequence
    layout: Layout
    length: int


class Masks(NamedTuple):
    causal: bool
    window: int  # 0 for none, as is `chunk`.
    chunk: int

    def visible(self, position: int, tokens: int) -> tuple[int, int]:
        """The first key that a query sees, and the end of them. Neither falls as it advances."""
        first, end = 0, position + 1 if self.causal else tokens
        if self.window:
            first = position + 1 - self.window
        if self.chunk:
            start = position // self.chunk * self.chunk
            first, end = max(first, start), min(end, start + self.chunk)
        return max(first, 0), min(max(end, 0), tokens)


def row_offsets(name: str, offsets: object, count: int, rows: int) -> list[int]:
    if offsets is None:
        if count != 1:
            raise Error(f"there are {count} sequences, so {name} must be given")
        return [0, rows]
    bounds = list(_arguments.integers(name, offsets, count + 1))
    if bounds[0] != 0 or bounds[-1] != rows or bounds != sorted(bounds):
        raise Error(f"{name} must start at 0, never decrease, and end at the {rows} rows")
    return bounds


class Step:
    """A batch, with those of its new keys and values that this rank is to hold.

    Attributes:
        added: Each sequence's new tokens, on all ranks.
    """

    def __init__(
        self,
        cache: kvsift.Cache,
        members: list[Member],
        layer: int,
        k: Array | None,
        v: Array | None,
        offsets: object,
    ) -> None:
        self._cache, self._members, self._layer = cache, members, layer
        self._locals = [member.local for member in members]
        self._k: Array | None = None
        self._v: Array | None = None
        self._offsets: list[int] | None = None
        self.added = [0] * len(members)
        if k is None:
            if v is not None:
                raise Error("v is given, but k is not")
            return
        info = cache.layers[layer]
        require_on(cache.context._location, k=k, **({} if v is None else {"v": v}))
        keys = _rows_of("k", k, None, info.kv_heads, info.head_dim)
        bounds = row_offsets("offsets", offsets, len(members), len(keys))
        self.added = [stop - start for start, stop in itertools.pairwise(bounds)]
        mine = [
            layout.positions(layout.held(length), layout.held(length + added)) - length + start
            for (_, layout, length), added, start in zip(members, self.added, bounds, strict=False)
        ]
        self._offsets = [0, *itertools.accumulate(map(len, mine))]
        rows = np.concatenate([np.empty(0, np.int64), *mine])
        self._k = _taken(keys, rows)
        if v is not None:
            self._v = _taken(_rows_of("v", v, len(keys), info.kv_heads, info.value_dim), rows)

    def require_appendable(self, stores_values: bool, stores_keys: bool) -> None:
        """Raises what append() would, and changes nothing. In doubt, it appends to forks."""
        if stores_keys and stores_values == (self._v is not None) and self._plainly_fits():
            return
        with contextlib.ExitStack() as forks:
            self._append([forks.enter_context(local.fork()) for local in self._locals])

    def append(self) -> None:
        if self._k is not None and len(self._k):
            self._append(self._locals)

    def _append(self, sequences: list[kvsift.Sequence]) -> None:
        self._cache.append(sequences, self._layer, self._k, self._v, offsets=self._offsets)

    def _plainly_fits(self) -> bool:
        if self._k is None or not len(self._k):
            return True
        if self._cache.context._location is HOST:  # A GPU refuses no values.
            given = [as_floats("k", rows) for rows in (self._k, self._v) if rows is not None]
            if not all(np.abs(rows.numpy()).max() <= _ALWAYS_STORABLE for rows in given):
                return False
        counts = np.diff(np.array(self._offsets))
        return self._cache.reserve_cost(self._locals, counts) <= self._cache.bytes_free

    def attend(
        self, q: Floats, bounds: list[int], masks: Masks, rules: dict[str, Any], **once: Any
    ) -> Floats:
        """Returns this rank's packed state. `once` goes only to the call on the cache."""
        dim = self._cache.layers[self._layer].value_dim
        state = q.new_empty((1, len(q) * q.shape[1] * (dim + 1)))
        output, lse = (part[0] for part in unpacked(state, len(q), q.shape[1], dim))
        rows = [slice(start, stop) for start, stop in itertools.pairwise(bounds)]
        spans = [self._spans(i, masks, row.stop - row.start) for i, row in enumerate(rows)]
        if masks.window or masks.chunk or any(span[2] < span[3] for span in spans):
            once["key_ranges"] = np.array([span[1:3] for span in spans], np.int64).reshape(-1, 2)
        _, lse[...] = self._cache.attend(
            self._locals, self._layer, q, self._k, self._v, offsets=bounds,
            kv_offsets=self._offsets, causal=False, append=False, out=output, return_lse=True,
            **rules, **once,
        )  # fmt: skip
        for i, (row, span) in enumerate(zip(rows, spans, strict=True)):
            for start, stop in (span[:2], span[2:]):
                if start < stop and row.start < row.stop:
                    self._add_edge(i, start, stop, q[row], masks, rules, output[row], lse[row])
        return state

    def _spans(self, member: int, masks: Masks, queries: int) -> tuple[int, int, int, int]:
        """As local tokens: the first that any query sees, those that all see, and the end."""
        _, layout, length = self._members[member]
        tokens = length + self.added[member]
        first, common_end = masks.visible(tokens - max(queries, 1), tokens)
        common, end = masks.visible(tokens - 1, tokens)
        held = layout.held
        return held(first), held(common), held(max(common, common_end)), held(end)

    def _add_edge(
        self,
        member: int,
        start: int,
        stop: int,
        q: Floats,
        masks: Masks,
        rules: dict[str, Any],
        output: Floats,
        lse: Floats,
    ) -> None:
        """Merges the attention over local tokens `start:stop` into `output` and `lse`."""
        _, layout, length = self._members[member]
        tokens, context = length + self.added[member], self._cache.context
        k, v = self._tokens(member, start, stop, q)
        positions = layout.positions(start, stop)
        visible = np.array([masks.visible(at, tokens) for at in range(tokens - len(q), tokens)])
        for block in range(0, len(q), _BLOCK_ROWS):
            rows = slice(block, block + _BLOCK_ROWS)
            first, end = visible[rows, :1], visible[rows, 1:]
            keys = slice(*np.searchsorted(positions, (first[0, 0], end[-1, 0])).tolist())
            mask = (first <= positions[keys]) & (positions[keys] < end)
            edge, edge_lse = kvsift.attention(
                q[rows], k[keys], v[keys], mask=mask, return_lse=True, context=context, **rules
            )
            output[rows], lse[rows] = kvsift.merge_states(
                [output[rows], edge], [lse[rows], edge_lse], context=context
            )

    def _tokens(self, member: int, start: int, stop: int, like: Floats) -> tuple[Floats, Floats]:
        """Decodes local tokens, of which the last may be new."""
        local, layout, length = self._members[member]
        cached = layout.held(length)
        k, v = local.read(self._layer, min(start, cached), min(stop, cached), like=like)
        if self._k is None or self._offsets is None or stop <= cached:
            return k, v
        shift = self._offsets[member] - cached
        new = slice(max(start, cached) + shift, stop + shift)
        new_k = as_floats("k", self._k[new])
        new_v = new_k[..., : v.shape[-1]] if self._v is None else as_floats("v", self._v[new])
        return torch.cat([k, new_k]), torch.cat([v, new_v])


def _rows_of(name: str, given: Array, rows: int | None, heads: int, dim: int) -> Array:
    array = lent(name, given).array
    shape = tuple(array.shape)
    if shape[1:] != (heads, dim) or rows not in (None, shape[0]):
        expected = f"[{'tokens' if rows is None else rows}, {heads}, {dim}]"
        raise Error(f"{name} has shape {shape}, but must be {expected}")
    return array


def _taken(array: Array, rows: Array) -> Array:
    """Rows rise, so they can often be viewed and need no copy."""
    if not len(rows):
        return array[:0]
    return array[rows[0] : rows[-1] + 1] if rows[-1] - rows[0] == len(rows) - 1 else array[rows]

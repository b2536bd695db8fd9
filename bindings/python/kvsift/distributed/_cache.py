"""A cache whose sequences are sharded over the ranks, page by page."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

import kvsift
from kvsift import _arguments
from kvsift._arguments import Integers
from kvsift._errors import Code, Error
from kvsift._handle import Handle
from kvsift._layer import Layer, index_of
from kvsift._sparse import parse_budget
from kvsift._types import Array
from kvsift.distributed._floats import NOTHING, Floats, as_floats
from kvsift.distributed._group import Group, resolve_group
from kvsift.distributed._layout import Layout
from kvsift.distributed._shard import Masks, Member, Step, row_offsets
from kvsift.distributed._states import merged

Sequences: TypeAlias = "list[Sequence] | tuple[Sequence, ...]"

_LARGEST_SHARE = 2**20
_DEFAULT_SEQUENCES = 16  # As in kvsift.Cache.
_SEED_STEP = 0x9E3779B97F4A7C15  # Keeps the ranks' draws independent.


class Cache(Handle):
    """kvsift.Cache, with each rank holding a share of every sequence's pages.

    Every rank makes it, and then calls append() and attend() with the same arguments and arrays.
    A page holds the same tokens as in one process. Each rank keeps its own first and newest pages
    in 16 bits, so a few more tokens are exact.

    Args:
        layers, kv_heads, head_dim, options: As in kvsift.Cache. No layer may have a window or a
            ratio. `budget_bytes` is each rank's own, and so is `context`, which names its GPU.
        max_tokens: Tokens on all ranks together.
        shares: How many pages in a row each rank takes in its turn; 1 by default. 0 is allowed.

    Attributes:
        local: This rank's kvsift.Cache, which reports its usage.
    """

    def __init__(
        self,
        layers: int | list[Layer] | tuple[Layer, ...],
        kv_heads: int | None = None,
        head_dim: int | None = None,
        max_tokens: int | None = None,
        *,
        max_sequences: int | None = None,
        shares: Integers | None = None,
        group: Group | None = None,
        **options: Any,
    ) -> None:
        self.group = resolve_group(group)
        self._sequences_made = 0

        def work() -> tuple[str, Floats, None]:
            self.shares = _checked_shares(shares, self.group.size)
            self._layout = Layout.of(self.shares, self.group.rank)
            sizes = _local_sizes(self._layout, max_tokens, max_sequences)
            self.local = kvsift.Cache(layers, kv_heads, head_dim, **sizes, **options)
            self.layers = self.local.layers
            given = layers if isinstance(layers, (list, tuple)) else [Layer()] * len(self.layers)
            self._given = tuple(given)
            self._sources = _sources(self._given, self.layers)
            shapes = [(info.kv_heads, info.head_dim, info.value_dim) for info in self.layers]
            return f"Cache() with shares {self.shares} and layers {shapes}", NOTHING, None

        self.group._confirm(work)
        self._owned = self.local

    def close(self) -> None:
        """Frees this rank's part once its sequences are gone too. It waits for no other rank.

        Until then, those sequences refuse to append or attend.
        """
        super().close()
        self.local.close()

    def sequence(self) -> "Sequence":
        """Makes an empty sequence. They begin on the ranks in turn, which spreads short ones."""
        self._pointer()
        layout = self._layout.rotated(self._sequences_made)
        self._sequences_made += 1
        return Sequence(self, self.local.sequence(), layout, [0] * len(self.layers))

    def append(
        self,
        sequences: Sequences,
        layer: int,
        k: Array,
        v: Array | None = None,
        *,
        offsets: Integers | None = None,
    ) -> None:
        """As in kvsift.Cache. Each rank is given all the rows, and keeps its own."""

        def work() -> tuple[str, Floats, Step]:
            if k is None:
                raise _arguments.wrong_type("k", k, "an array")
            step, text = self._step(sequences, layer, k, v, offsets, appends=True)
            return f"append() {text}", NOTHING, step

        self._commit(sequences, layer, self.group._confirm(work))

    def attend(
        self,
        sequences: Sequences,
        layer: int,
        q: Array,
        k: Array | None = None,
        v: Array | None = None,
        *,
        offsets: Integers | None = None,
        kv_offsets: Integers | None = None,
        scale: float | None = None,
        causal: bool = True,
        window: int | None = None,
        chunk: int | None = None,
        softcap: float | None = None,
        sinks: Array | None = None,
        budget: int | float | None = None,
        seed: int = 0,
        rule: str = "sample",
        always_sparse: bool = False,
        append: bool = True,
        return_lse: bool = False,
    ) -> Any:
        """As in kvsift.Cache. Each rank attends to its own tokens, and one exchange merges them.

        With a read budget, each rank draws from its own tokens, independently. A count is divided
        by the `shares`. A share applies to each rank's tokens, and is at least 256 of them.
        """

        def work() -> tuple[str, Floats, Step]:
            _arguments.boolean("return_lse", return_lse)
            appends = _arguments.boolean("append", append) and k is not None
            if kv_offsets is not None and k is None:
                raise Error("kv_offsets is given, but k is not")
            key_rows = offsets if kv_offsets is None else kv_offsets
            step, text = self._step(sequences, layer, k, v, key_rows, appends)
            queries = as_floats("q", q)
            if queries.ndim != 3:
                raise Error(
                    f"q has shape {tuple(queries.shape)}, but must be [tokens, heads, head_dim]"
                )
            bounds = row_offsets("offsets", offsets, len(sequences), len(queries))
            masks = Masks(
                _arguments.boolean("causal", causal),
                _arguments.positive_option("window", window),
                _arguments.positive_option("chunk", chunk),
            )
            rules = {
                name: None if value is None else _arguments.float_option(name, value)
                for name, value in (("scale", scale), ("softcap", softcap))
            }
            state = step.attend(
                queries, bounds, masks, rules, sinks=sinks if self.group.rank == 0 else None,
                budget=self._local_budget(budget), rule=rule, always_sparse=always_sparse,
                seed=(_arguments.seed_option(seed) + self.group.rank * _SEED_STEP) % 2**64,
            )  # fmt: skip
            return (
                f"attend() {text}, q {tuple(queries.shape)} at {bounds}, {masks}, {rules}",
                state,
                step,
            )

        states, step = self.group._gather(work)
        output, lse = merged(states, q, self.layers[layer].value_dim, self.local.context)
        if append and k is not None:
            self._commit(sequences, layer, step)
        return (output, lse) if return_lse else output

    def _step(
        self,
        sequences: Sequences,
        layer: int,
        k: Array | None,
        v: Array | None,
        offsets: object,
        appends: bool,
    ) -> tuple[Step, str]:
        """Checks all that could fail later, and says what the other ranks must agree with."""
        self._pointer()
        layer = index_of(self.layers, layer)
        if layer == 0:  # Once a pass, all ranks learn if a GPU has stored a bad value as 0.
            self.local.context.check()
        if not isinstance(sequences, (list, tuple)):
            raise _arguments.wrong_type("sequences", sequences, "a list of sequences")
        for i, sequence in enumerate(sequences):
            if not isinstance(sequence, Sequence) or sequence.cache is not self:
                raise Error(f"sequences[{i}] is not a sequence of this cache")
        members = [Member(s.local, s._layout, s.length(layer)) for s in sequences]
        for i, (local, layout, length) in enumerate(members):
            if local.length(layer) != layout.held(length):
                raise Error(
                    f"a change to sequences[{i}] was interrupted; truncate it on every rank to a "
                    "length that it had before",
                    Code.FAILED_PRECONDITION,
                )
        step = Step(self.local, members, layer, k, v, offsets)
        if appends:
            if len(set(sequences)) != len(sequences):
                raise Error("sequences holds one sequence twice, so it cannot be appended to")
            given = self._given[layer]
            step.require_appendable(not given.values_in_keys, given.source_layer is None)
        lengths, shifts = [m.length for m in members], [m.layout.shift for m in members]
        verb = "appending" if appends else "seeing"
        return step, f"on layer {layer}, {verb} {step.added} after {lengths} dealt from {shifts}"

    def _commit(self, sequences: Sequences, layer: int, step: Step) -> None:
        step.append()
        for sequence, added in zip(sequences, step.added, strict=True):
            sequence._lengths[layer] += added

    def _local_budget(self, budget: object) -> int | float | None:
        if budget is None:
            return None
        count, share = parse_budget("budget", budget)
        return share or max(-(-count * self._layout.run // self._layout.round), 1)

    def __repr__(self) -> str:
        return f"<Rank {self.group.rank} of {self.group.size} with {self.local!r}>"


class Sequence(Handle):
    """One request's tokens, on all ranks. Cache.sequence() makes one.

    append() and attend() wait for the other ranks. The other calls do not, though every rank must
    fork and truncate alike.

    Attributes:
        local: This rank's tokens, as a kvsift.Sequence. Read it, but do not change it.
    """

    def __init__(
        self, cache: Cache, local: kvsift.Sequence, layout: Layout, lengths: list[int]
    ) -> None:
        self.cache = cache
        self.local = self._owned = local
        self._layout = layout
        self._lengths = lengths

    def close(self) -> None:
        """Frees this rank's pages."""
        super().close()
        self.local.close()

    def length(self, layer: int = 0) -> int:
        """Counts a layer's tokens on all ranks."""
        self._pointer()
        return self._lengths[self.cache._sources[index_of(self.cache.layers, layer)]]

    def positions(self, layer: int = 0) -> NDArray[np.int64]:
        """Returns the position of each token that `local` holds."""
        return self._layout.positions(0, self._layout.held(self.length(layer)))

    def fork(self) -> "Sequence":
        """Makes a sequence with the same tokens, and copies no page."""
        return Sequence(self.cache, self.local.fork(), self._layout, list(self._lengths))

    def truncate(self, n: int) -> None:
        """Keeps the first `n` tokens."""
        self._pointer()
        n, longest = _arguments.integer("n", n), max(self._lengths)
        if not 0 <= n <= longest:
            raise Error(f"n is {n}, but the sequence has {longest} tokens", Code.OUT_OF_RANGE)
        self.local.truncate(self._layout.held(n))
        self._lengths = [min(length, n) for length in self._lengths]

    def append(self, layer: int, k: Array, v: Array | None = None) -> None:
        """Cache.append() for this sequence alone."""
        self.cache.append([self], layer, k, v)

    def attend(
        self, layer: int, q: Array, k: Array | None = None, v: Array | None = None, **options: Any
    ) -> Any:
        """Cache.attend() for this sequence alone."""
        return self.cache.attend([self], layer, q, k, v, **options)

    def __repr__(self) -> str:
        return "<Sequence, closed>" if self.closed else f"<Sharded sequence of {self.length()}>"


def _checked_shares(shares: object, ranks: int) -> tuple[int, ...]:
    if shares is None:
        return (1,) * ranks
    pages = tuple(_arguments.integers("shares", shares, ranks, "for these ranks", low=0))
    if not 1 <= max(pages) <= _LARGEST_SHARE:
        raise Error(f"shares is {list(pages)}, but the largest must be 1 to {_LARGEST_SHARE}")
    return pages


def _local_sizes(layout: Layout, max_tokens: object, max_sequences: object) -> dict[str, Any]:
    """A sequence may end one run above its share, and a trial append needs a fork of it."""
    if max_tokens is None:
        return {"max_sequences": max_sequences}
    tokens = _arguments.integer("max_tokens", max_tokens, 1)
    sequences = _arguments.positive_option("max_sequences", max_sequences) or _DEFAULT_SEQUENCES
    held = min(tokens * layout.run // layout.round + sequences * layout.run, tokens)
    return {"max_tokens": max(held, 1), "max_sequences": 2 * sequences}


def _sources(given: tuple[Layer, ...], layers: tuple[kvsift.LayerInfo, ...]) -> list[int]:
    """Returns the layer whose tokens each layer reads."""
    sources: list[int] = []
    for i, (layer, info) in enumerate(zip(given, layers, strict=True)):
        if info.window or info.ratio:
            raise Error(
                f"layer {i} has a {'window' if info.window else 'ratio'}, so it cannot be sharded; "
                "keep it in a kvsift.Cache on each rank",
                Code.UNIMPLEMENTED,
            )
        sources.append(i if layer.source_layer is None else sources[layer.source_layer])
    return sources

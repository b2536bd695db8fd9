"""A batch's sequences, in a pool whose layers take their shapes from the model."""

import copy
import dataclasses
from typing import Any, NamedTuple

import torch

import kvsift
from kvsift import Code, Error
from kvsift.transformers._pools import Pools
from kvsift.transformers._rope import Turn
from kvsift.transformers._rows import Rows, real_up_to
from kvsift.transformers._settings import Shape


class _Append(NamedTuple):
    layer: int
    first: int  # Its first position.
    k: torch.Tensor  # [batch, kv_heads, tokens, dim]
    v: torch.Tensor | None


class _Journal(NamedTuple):
    """Lets the rows be built again, exactly, as they were at any position from `start`."""

    start: int
    forks: list[kvsift.Sequence]  # The rows at `start`.
    appends: list[_Append]


class Storage:
    """Layers have the model's numbers, and positions count padding, which is not stored.

    Attributes:
        layers: Those that store keys.
        slots: Each one's number in the pool.
        real: `[batch, positions]` bool on the host, which marks the stored tokens; None if that is
            all of them. It may be longer than the rows, and is never written to.
    """

    def __init__(self, pools: Pools, layers: dict[int, kvsift.Layer], shared: list[int]) -> None:
        self._pools, self._shared = pools, shared
        self.turns: dict[int, Turn] = {}  # Known from the first shift on.
        self._adopt(layers, pools.provisional(self._listed(layers)))
        self.device: torch.device | None = None
        self.sequences: list[kvsift.Sequence] = []
        self.real: torch.Tensor | None = None
        self.journal: _Journal | None = None

    def _listed(
        self, layers: dict[int, kvsift.Layer], turns: dict[int, Turn] | None = None
    ) -> list[kvsift.Layer]:
        """The pool's layers. A window that another shares keeps each step until the next."""
        ropes = {number: kvsift.Rope(*turn) for number, turn in (turns or self.turns).items()}
        listed = [dataclasses.replace(own, rope=ropes.get(i)) for i, own in layers.items()]
        return listed + [kvsift.Layer(source_layer=list(layers).index(i)) for i in self._shared]

    def _adopt(self, layers: dict[int, kvsift.Layer], pool: kvsift.Cache) -> None:
        self.layers, self.pool = layers, pool
        self.slots = {number: slot for slot, number in enumerate(layers)}

    def shape(self, layer: int) -> Shape | None:
        own = self.layers.get(layer)
        return None if own is None else Shape(*(getattr(own, name) for name in Shape._fields))

    def start(self, batch: int, device: torch.device, recent_format: str) -> None:
        """Makes empty rows."""
        layers = self._listed(self.layers)
        self.pool = self._pools.for_model(self.pool, layers, batch, device, recent_format)
        self.device = device
        self.replace([self.pool.sequence() for _ in range(batch)], None)

    def replace(self, sequences: list[kvsift.Sequence], real: torch.Tensor | None) -> None:
        old, self.sequences, self.real, self.journal = self.sequences, sequences, real, None
        for sequence in old:
            sequence.close()

    def counts(self, positions: int) -> list[int]:
        """The tokens that each row stores among its first positions."""
        if self.real is None:
            return [positions] * len(self.sequences)
        return real_up_to(self.real, len(self.sequences), positions).sum(1).tolist()

    def append(self, layer: int, first: int, k: torch.Tensor, v: torch.Tensor | None) -> None:
        self._append(self.sequences, self.slots, _Append(layer, first, k, v), first + k.shape[2])

    def _append(
        self, sequences: list[kvsift.Sequence], slots: dict[int, int], given: _Append, stop: int
    ) -> None:
        """Leaves out the positions from `stop`."""
        tokens = min(given.k.shape[2], stop - given.first)
        if tokens <= 0:
            return
        real = real_up_to(self.real, len(sequences), given.first + tokens)[:, given.first :]
        rows = Rows(len(sequences), tokens, real)
        packed = [rows.pack(own[:, :, :tokens]) for own in (given.k, given.v) if own is not None]
        sequences[0].cache.append(sequences, slots[given.layer], *packed, offsets=rows.offsets)

    def open_journal(self, position: int) -> None:
        self.journal = _Journal(position, [row.fork() for row in self.sequences], [])

    def record(self, layer: int, first: int, k: torch.Tensor, v: torch.Tensor | None) -> None:
        """Copies them, since a compiled model reuses its buffers."""
        if self.journal is not None:
            values = None if v is None else v.detach().clone()
            self.journal.appends.append(_Append(layer, first, k.detach().clone(), values))

    def cut(self, positions: int) -> list[kvsift.Sequence]:
        """Returns new rows with the first positions, so that a refusal changes none."""
        forks = [row.fork() for row in self.sequences]
        try:
            for row, count in zip(forks, self.counts(positions), strict=True):
                row.truncate(count)
        except Error as failure:
            journal = self.journal
            freed = failure.code is Code.FAILED_PRECONDITION
            if not freed or journal is None or journal.start > positions:
                raise
            forks = [row.fork() for row in journal.forks]
            for given in journal.appends:
                self._append(forks, self.slots, given, positions)
        return forks

    def reshape(self, changed: dict[int, kvsift.Layer]) -> None:
        """Changes or adds layers that are still empty. The others move to the new pool."""
        layers = self.layers | changed
        pool = self._pools.with_layers(self.pool, self._listed(layers))
        slots = {number: slot for slot, number in enumerate(layers)}
        moved, journal = [pool.sequence() for _ in self.sequences], self.journal
        if journal is not None and journal.start == 0:
            journal = journal._replace(forks=[row.fork() for row in moved])
            for given in journal.appends:
                self._append(moved, slots, given, given.first + given.k.shape[2])
        else:
            journal = None
            for old, new in zip(self.sequences, moved, strict=True):
                for number, slot in self.slots.items():
                    self._copy_decoded(old, new, slot, self.layers[number].values_in_keys)
        self._adopt(layers, pool)
        self.replace(moved, self.real)
        self.journal = journal

    def _copy_decoded(
        self, old: kvsift.Sequence, new: kvsift.Sequence, slot: int, keys_only: bool
    ) -> None:
        held = old.extent(slot)
        if held:  # Repeats stand in for what a window has freed, and are freed in their turn.
            order = (torch.arange(held.stop, device=self.device) - held.start) % len(held)
            states: Any = old.read(slot, like=torch.empty(0, device=self.device))
            new.append(slot, *(own[order] for own in states[: 1 if keys_only else 2]))

    def set_turns(self, turns: dict[int, Turn]) -> None:
        """Moves the rows, bit for bit, to a pool that knows how their keys turn."""
        if turns == self.turns:
            return
        pool = self._pools.with_layers(self.pool, self._listed(self.layers, turns))
        moved = [row.fork().move_to(pool) for row in self.sequences]
        self.replace(moved, self.real)
        self.pool, self.turns = pool, turns

    def __copy__(self) -> "Storage":
        twin = object.__new__(Storage)
        vars(twin).update(vars(self))
        twin.sequences = [copy.copy(row) for row in self.sequences]
        if self.journal is not None:
            twin.journal = self.journal._replace(appends=list(self.journal.appends))
        return twin

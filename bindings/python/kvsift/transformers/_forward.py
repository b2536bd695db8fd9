"""The part of the cache that a forward pass uses."""

import weakref
from typing import Any

import torch
import transformers

import kvsift
from kvsift import Code, Error
from kvsift.transformers import _identity
from kvsift.transformers._handles import handle_for
from kvsift.transformers._heap import trim_after
from kvsift.transformers._layers import PagedLayer
from kvsift.transformers._mask import Mask
from kvsift.transformers._opaque import unsupported
from kvsift.transformers._rows import Rows
from kvsift.transformers._settings import Shape, check_shape
from kvsift.transformers._states import NewStates
from kvsift.transformers._step import Step
from kvsift.transformers._stock import attend_to_tensors
from kvsift.transformers._storage import Storage


class ForwardCache(transformers.Cache):
    """The base of Cache. A layer's first keys and values show its shape."""

    layers: list[Any]
    _differentiable = False  # True in a subclass whose _attend_rows() is, and stores nothing.

    def __init__(
        self,
        layers: list[Any],
        storage: Storage,
        profile: kvsift.Profile | None,
        sampling: dict[str, Any],
        keep_reports: bool,
    ) -> None:
        super().__init__(layers=layers)
        self._storage, self._profile = storage, profile
        self._sampling, self._keep_reports = sampling, keep_reports
        self._handle = handle_for(self)  # For torch.compile.
        self._seen: frozenset[int] = frozenset()  # The layers whose shapes are known.
        self._first = min(storage.layers)  # The layer that begins a forward pass.
        self._recording = False  # Whether any crop must work, whatever a window has freed.
        self._model: weakref.ref[Any] | None = None
        self._clear()

    def _clear(self) -> None:
        self.reports: dict[int, kvsift.Report] = {}
        self._step: Step | None = None
        self._has_padding = False  # Whether padding may have been stored.
        # True while the sequences may be longer than the layers say, as after an interrupted call.
        self._rows_may_be_ahead = False
        self._unattended: int | None = None  # The layer whose NewStates attention has yet to get.
        self._fault: str | None = None  # Why what it holds cannot be used.
        self._weights: str | None = None  # The fingerprint of the model that began to fill it.
        self._is_unchecked = False  # Whether it was loaded, and has yet to meet its model.

    @property
    def _length(self) -> int:
        length: int = self.layers[self._first].length
        return length

    def update(
        self,
        key_states: torch.Tensor,
        value_states: torch.Tensor,
        layer_idx: int,
        *arguments: Any,
        **options: Any,
    ) -> tuple[Any, Any]:
        """Passes a model's new keys and values to attention, which reads and then stores them.

        Other callers use store(). If attention never gets them, the next call raises.
        """
        self._refuse_lost_keys()
        self._paged(layer_idx)
        self._unattended = layer_idx
        return NewStates(self, layer_idx, key_states), NewStates(self, layer_idx, value_states)

    def _refuse_lost_keys(self) -> None:
        lost = self._unattended
        if lost is not None:
            self._unattended = None
            raise unsupported(
                f"filling its cache through update(): the keys last given for layer {lost} never "
                "reached kvsift's attention, so they were not stored. Use store()"
            )

    def _paged(self, layer: int) -> PagedLayer:
        if not 0 <= layer < len(self.layers):
            raise Error(f"the model has a layer {layer}, which the cache's config lacks")
        held = self.layers[layer]
        if not isinstance(held, PagedLayer):
            raise Error(f"layer {layer} has keys, but in the cache it is a {type(held).__name__}")
        return held

    def _attend(
        self,
        layer: int,
        q: torch.Tensor | None,
        k: torch.Tensor | None,
        v: torch.Tensor | None,
        mask: Mask | torch.Tensor | None,
        *,
        scale: float | None = None,
        softcap: float | None = None,
        sinks: torch.Tensor | None = None,
        value_dim: int | None = None,
    ) -> Any:
        """Takes [batch, heads, tokens, dim] and returns [batch, tokens, heads, dim].

        Without `q` it only stores. Without `k` it reads what this pass has stored in `layer`.
        Without `v`, the values are the keys' first `value_dim` channels.
        """
        if mask is None:
            raise unsupported("its cache in a model that builds no mask")
        held = self.layers[layer]
        if k is not None and (layer == self._first or self._step is None):
            self._begin(layer, k, mask)
        step = self._step
        if step is None or held.length != (step.queries.stop if k is None else step.queries.start):
            raise _stopped_part_way(layer, held.length, step.queries.start if step else 0)
        if k is None and q is not None and q.shape[2] < len(step.queries):
            mask = mask.last(q.shape[2]) if isinstance(mask, Mask) else mask
            step = step.last(q.shape[2], mask)
        how = step.masking(mask, layer, held.window)
        tokens = len(step.queries)
        if k is not None:
            if k.shape[2] != tokens or (q is not None and q.shape[2] != tokens):
                raise unsupported("its cache in a layer of cross-attention")
            if layer not in self._seen:
                self._learn(layer, k, v, value_dim)
        output = None
        if q is not None and how is not None:
            if softcap is not None:
                how = how | {"softcap": softcap}
            if sinks is not None:
                how = how | {"sinks": sinks}
            if held.settings.budget is not None:
                how = how | self._sampling | {"budget": held.settings.budget}
            if tokens > 1:
                how = how | {"precision": held.settings.precision}
            elif not how and step.rows.counts == [1] and not self._differentiable:
                storage = self._storage
                output = storage.sequences[0]._decode(storage.slots[layer], q, k, v, scale)
            if output is None:
                rows, how = step.rows, how | {"scale": scale}
                keys, values = (None if own is None else rows.pack(own) for own in (k, v))
                output = rows.unpack(
                    self._attend_rows(layer, rows.pack(q), keys, values, rows, how)
                )
                trim_after(output)
        elif k is None:
            raise unsupported("a mask that shows tokens beyond the window of a shared layer")
        else:
            if q is not None:
                states = q, k, k[..., :value_dim] if v is None else v
                output = attend_to_tensors(*states, mask, scale=scale, softcap=softcap, sinks=sinks)
            self._storage.append(layer, held.length, k, v)
        if k is not None:
            self._storage.record(layer, held.length, k, v)
            held.length += tokens
            self._rows_may_be_ahead = False
        return output

    def _attend_rows(
        self,
        layer: int,
        q: torch.Tensor,
        k: torch.Tensor | None,
        v: torch.Tensor | None,
        rows: Rows,
        how: dict[str, Any],
    ) -> Any:
        """Takes and returns [rows, heads, dim]. `how` has Sequence.attend()'s other arguments."""
        storage = self._storage
        sequences, slot = storage.sequences, storage.slots[layer]
        if self._keep_reports and "budget" in how:
            output, self.reports[layer] = storage.pool.attend(
                sequences, slot, q, k, v, offsets=rows.offsets, return_report=True, **how
            )
        elif len(sequences) == 1:  # Less overhead than a batch of one.
            output = sequences[0].attend(slot, q, k, v, **how)
        else:
            output = storage.pool.attend(sequences, slot, q, k, v, offsets=rows.offsets, **how)
        return output

    def _begin(self, layer: int, keys: torch.Tensor, mask: Mask | torch.Tensor) -> None:
        """Does what a forward pass needs once, before any layer has changed."""
        storage, length = self._storage, self._length
        if length == 0:
            self._first = layer
            self._start(keys)
        self._check_rows(keys)
        if self._model is None or length == 0:
            self._meet(_identity.running_model())
        self._has_padding |= not isinstance(mask, Mask)
        queries = range(length, length + keys.shape[2])
        step = Step(mask, len(keys), queries, storage.real, self._has_padding)
        step.masking(mask, layer, self.layers[layer].window)
        self._step, storage.real = step, step.real
        # A first pass is journalled while a kind of layer may yet turn out to have another shape.
        if self._keeps_history() or (length == 0 and self._has_unseen_kinds(layer)):
            if storage.journal is None:
                storage.open_journal(length)
        else:
            storage.journal = None
        self._rows_may_be_ahead = True
        storage.pool.reserve(storage.sequences, step.rows.counts)

    def _start(self, keys: torch.Tensor) -> None:
        recent_format = "bf16" if keys.dtype == torch.bfloat16 else "f16"
        self._storage.start(len(keys), keys.device, recent_format)

    def _check_rows(self, keys: torch.Tensor) -> None:
        storage = self._storage
        if keys.device != storage.device:
            raise unsupported(f"one cache on two devices, {storage.device} and {keys.device}")
        if len(keys) != len(storage.sequences):
            raise Error(
                f"the batch has {len(keys)} rows, but the cache has {len(storage.sequences)}; "
                "use reset() or batch_repeat_interleave()"
            )
        self._check_faults()
        self._check_lengths()

    def _check_lengths(self) -> None:
        storage = self._storage
        for row, count in zip(storage.sequences, storage.counts(self._length), strict=True):
            if self._rows_may_be_ahead:
                row.truncate(count)
            held = row.length(storage.slots[self._first])
            if held != count and not self._differentiable:
                raise Error(
                    f"one of the cache's sequences holds {held} tokens, but the cache gave it "
                    f"{count}; change them only through the cache's own methods",
                    Code.FAILED_PRECONDITION,
                )
        self._rows_may_be_ahead = False

    def _check_faults(self) -> None:
        """A GPU stores 0 for a value that the CPU would refuse. No pass may read those zeros."""
        device = self._storage.device
        if self._fault is None and device is not None and device.type == "cuda":
            try:
                self._storage.pool.context.check()
            except Error as failure:
                if failure.code is not Code.INVALID_ARGUMENT:
                    raise
                self._fault = f"after an earlier forward pass, {failure}"
        if self._fault is not None:
            raise Error(f"{self._fault}; use reset()", Code.FAILED_PRECONDITION)

    def _check_whole(self) -> None:
        """Refuses a cache that lacks some of what it was given."""
        self._refuse_lost_keys()
        self._check_lengths()
        for layer in self._seen:
            if self.layers[layer].length != self._length:
                raise _stopped_part_way(layer, self.layers[layer].length, self._length)
        self._check_faults()

    def _meet(self, model: transformers.PreTrainedModel | None) -> None:
        if model is None:
            return
        weights = _identity.fingerprint(model)
        if self._is_unchecked and self._length and self._weights not in (None, weights):
            raise _identity.other_model("their weights or adapters differ")
        self._model, self._weights, self._is_unchecked = weakref.ref(model), weights, False

    def _keeps_history(self) -> bool:
        return self._recording and any(own.window for own in self._storage.layers.values())

    def _has_unseen_kinds(self, layer: int) -> bool:
        kinds = {self.layers[number].kind for number in self._storage.layers}
        return bool(kinds - {self.layers[number].kind for number in self._seen | {layer}})

    def _learn(self, layer: int, k: torch.Tensor, v: torch.Tensor | None, value_dim: Any) -> None:
        """Gives a layer its true shape, and expects the same of its kind."""
        storage, held = self._storage, self.layers[layer]
        if k.device != storage.device:
            raise unsupported(f"one cache on two devices, {storage.device} and {k.device}")
        shape = Shape(k.shape[1], k.shape[3], value_dim if v is None else v.shape[3], v is None)
        if self._profile is not None and layer < len(self._profile.layers):
            check_shape(self._profile, layer, shape)
        if shape != storage.shape(layer):
            # Models that loop over their layers add copies of them to the cache.
            alike = {
                number: own.settings.layer(shape, own.window)
                for number, own in enumerate(self.layers)
                if isinstance(own, PagedLayer)
                and own.kind == held.kind
                and number not in self._seen
            }
            storage.reshape(alike)
        if not self._keeps_history() and not self._has_unseen_kinds(layer):
            storage.journal = None
        self._seen |= {layer}


def _stopped_part_way(layer: int, held: int, start: int) -> Error:
    return Error(
        f"layer {layer} holds {held} tokens, but the step starts at {start}; after a forward pass "
        "that stopped part-way, use reset()",
        Code.FAILED_PRECONDITION,
    )

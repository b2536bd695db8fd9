"""A transformers cache whose keys and values live in kvsift."""

import copy
import dataclasses
from typing import Any

import torch
import transformers
from transformers.cache_utils import CacheLayerMixin

import kvsift
from kvsift import Code, Error, _arguments
from kvsift._sparse import Sampling
from kvsift.transformers._handles import handle_for
from kvsift.transformers._heap import trim_after
from kvsift.transformers._mask import Mask
from kvsift.transformers._opaque import Opaque, unsupported
from kvsift.transformers._pools import Pools, describe_layers
from kvsift.transformers._rows import Rows
from kvsift.transformers._settings import (
    Budget,
    PerLayer,
    ProfileSource,
    check_shape,
    layer_settings,
    read_profile,
)
from kvsift.transformers._step import Step, custom_step, described_step


@dataclasses.dataclass(eq=False)
class NewStates(Opaque):
    """A step's keys or values, on their way from Cache.update() to kvsift's attention."""

    cache: "Cache"
    layer: int
    states: torch.Tensor  # [batch, kv_heads, tokens, dim]

    misuse = (
        'only kvsift can read a kvsift cache: load the model with attn_implementation="kvsift". '
        "A model that changes its keys or values after caching them is not supported"
    )


class _Layer(CacheLayerMixin):
    """Answers transformers' questions about one layer. It holds no tensor."""

    is_croppable = True
    supports_early_init = False

    def __init__(self, window: int | None) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.window = window
        self.is_sliding = window is not None
        self.length = 0  # Padding included.

    def lazy_initialization(self, *states: Any, **options: Any) -> None:
        raise unsupported("writing to one layer of its cache, which only a forward pass can fill")

    update = lazy_initialization  # type: ignore[assignment]

    def _refuse_tensor(self, states: object) -> None:
        if states is not None:  # The base class starts with None.
            raise unsupported("assigning to the keys or values of a layer of its cache")

    keys = values = property(lambda _: None, _refuse_tensor)

    def get_mask_sizes(self, query_length: int) -> tuple[int, int]:
        return self.length + query_length, 0

    def get_seq_length(self) -> int:
        return self.length

    def get_max_length(self) -> int:
        return -1


class Cache(transformers.Cache):
    """Pass it as `past_key_values` to a model loaded with attn_implementation="kvsift".

    Args:
        config: The model's configuration.
        keys, values: Their formats, or a list with one for each layer; "fib4" by default.
        budget: As in Sequence.attend(): a count or a share, or a list with one for each layer.
            None attends to every token. So does a step of more than 16 tokens, such as a prefill.
        profile: A kvsift.Profile or its path, which gives whichever of those three is None.
        index: The format of the index that each layer with a budget gets.
        rule, always_sparse: As in Sequence.attend().
        seed: Chooses the rotation and the draws.
        precision: What a prompt is multiplied in: "int8" or None, as in kvsift.attention(). By
            default, "int8" in layers whose keys or values have 4 bits or fewer.
        keep_reports: Fills `reports`.
        options: Those of kvsift.Cache, such as `context`, `max_tokens` or `max_rollback`. The
            context follows the model's device, and `recent_format`
            the model's type. By default the budget is kvsift.host_memory(), which is committed only
            on use; on a GPU, it holds the model's longest context for each row, within 80% of what
            is free at the first step.

    Attributes:
        pool: The kvsift.Cache, which copies of this object share.
        sequences: A kvsift.Sequence for each row of the batch. Padding is not stored.
        reports: By layer with a budget, the batch's kvsift.Report from the last step.
    """

    layers: list[Any]

    def __init__(
        self,
        config: transformers.PreTrainedConfig,
        keys: PerLayer[str | None] = None,
        values: PerLayer[str | None] = None,
        budget: PerLayer[Budget] = None,
        *,
        profile: ProfileSource = None,
        index: str = kvsift.DEFAULT_INDEX_FORMAT,
        rule: str = "sample",
        always_sparse: bool = False,
        seed: int = 0,
        precision: str | None = "auto",
        keep_reports: bool = False,
        **options: Any,
    ) -> None:
        if not isinstance(config, transformers.PreTrainedConfig):
            raise _arguments.wrong_type("config", config, "a model's configuration")
        layers = describe_layers(config)
        profile = read_profile(profile, config.name_or_path or "", len(layers))
        settings = layer_settings(len(layers), profile, keys, values, budget, precision)
        if profile is not None:
            for number, layer in enumerate(layers):
                check_shape(profile, number, layer)
        self._budgets = [own.budget for own in settings]
        self._sampling: dict[str, Any] = {
            "seed": seed,
            "rule": rule,
            "always_sparse": always_sparse,
        }
        Sampling(1, report=False, **self._sampling)  # Refuses bad options now, not in a step.
        self._keep_reports = _arguments.boolean("keep_reports", keep_reports)
        if any(self._budgets) and not index:
            raise Error(f"index is {index!r}, but a budget needs one")
        layers = [
            dataclasses.replace(
                layer, keys=own.keys, values=own.values, index=index if own.budget else None
            )
            for layer, own in zip(layers, settings, strict=True)
        ]
        super().__init__(layers=[_Layer(layer.window) for layer in layers])
        self._pools = Pools(config, layers, {"seed": seed} | options)
        self.pool = self._pools.provisional()
        self._precisions = [own.precision for own in settings]
        self._handle = handle_for(self)  # For torch.compile.
        self._device: torch.device | None = None
        self.sequences: list[kvsift.Sequence] = []
        self.reports: dict[int, kvsift.Report] = {}
        self._real: torch.Tensor | None = None  # Step.real of the last step; never written to.
        # True while the sequences may be longer than the layers say, as after an interrupted call.
        self._rows_may_be_ahead = False
        self._unattended: int | None = None  # The layer whose NewStates attention has yet to get.
        self._gpu_fault: str | None = None  # What the GPU reported since the last reset().

    @property
    def bytes_used(self) -> int:
        """Bytes in the pool's pages, those of copies included."""
        return self.pool.bytes_used

    @property
    def batch_size(self) -> int:
        return len(self.sequences) or -1

    @property
    def is_initialized(self) -> bool:
        return self.get_seq_length() > 0

    def update(
        self,
        key_states: torch.Tensor,
        value_states: torch.Tensor,
        layer_idx: int,
        *arguments: Any,
        **options: Any,
    ) -> tuple[Any, Any]:
        """Passes a model's new keys and values to attention, which reads and then stores them.

        Only a forward pass can fill the cache. If attention never gets them, the next call raises.
        """
        lost, self._unattended = self._unattended, None
        if lost is not None:
            raise unsupported(
                f"filling its cache through update(): the keys last given for layer {lost} never "
                "reached kvsift's attention, so they were not stored. Run the model on those tokens"
            )
        if not 0 <= layer_idx < len(self.layers):
            raise Error(f"the model has a layer {layer_idx}, which the cache's config lacks")
        self._unattended = layer_idx
        return NewStates(self, layer_idx, key_states), NewStates(self, layer_idx, value_states)

    def _attend(
        self,
        layer: int,
        q: torch.Tensor,
        k: torch.Tensor,
        v: torch.Tensor,
        mask: Mask | torch.Tensor | None,
        **how: Any,
    ) -> torch.Tensor:
        """Takes [batch, heads, tokens, dim] and returns [batch, tokens, heads, dim]."""
        batch, _, tokens, _ = q.shape
        if layer == 0 and not self.is_initialized:
            self._start(batch, k)
        elif self._device not in (None, q.device):
            raise unsupported(f"one cache on two devices, {self._device} and {q.device}")
        elif layer == 0 and q.is_cuda:
            self._check_gpu()
        step = self._step(layer, batch, tokens, mask)
        how |= step.masking
        rows = Rows(batch, tokens, None if step.real is None else step.real[:, step.first_query :])
        if layer == 0:
            if self._rows_may_be_ahead:
                _truncate(self.sequences, self._real, self.get_seq_length())
            self._rows_may_be_ahead = True
            # So that an exhausted budget stops the step before any layer has changed.
            self.pool.reserve(self.sequences, rows.counts)
        packed = rows.pack(q), rows.pack(k), rows.pack(v)
        if tokens > 1:
            how["precision"] = self._precisions[layer]
        if self._budgets[layer] is not None:
            how |= self._sampling | {"budget": self._budgets[layer]}
        if self._keep_reports and "budget" in how:
            output, self.reports[layer] = self.pool.attend(
                self.sequences, layer, *packed, offsets=rows.offsets, return_report=True, **how
            )
        elif batch == 1:  # Less overhead than a batch of one.
            output = self.sequences[0].attend(layer, *packed, **how)
        else:
            output = self.pool.attend(self.sequences, layer, *packed, offsets=rows.offsets, **how)
        self.layers[layer].length += tokens
        self._real, self._rows_may_be_ahead = step.real, False
        trim_after(output)
        return rows.unpack(output)

    def _start(self, batch: int, keys: torch.Tensor) -> None:
        self.pool, self._device = self._pools.for_model(self.pool, batch, keys), keys.device
        self._replace([self.pool.sequence() for _ in range(batch)], None)

    def _check_gpu(self) -> None:
        """A GPU stores 0 for a value that the CPU would refuse. No pass may read those zeros."""
        if self._gpu_fault is None:
            try:
                self.pool.context.check()
                return
            except Error as failure:
                if failure.code is not Code.INVALID_ARGUMENT:
                    raise
                self._gpu_fault = str(failure)
        raise Error(
            f"after an earlier forward pass, {self._gpu_fault}; use reset()",
            Code.FAILED_PRECONDITION,
        )

    def _step(self, layer: int, batch: int, tokens: int, mask: Mask | torch.Tensor | None) -> Step:
        """Checks that a step follows on from what the layer holds."""
        held = self.layers[layer]
        if batch != len(self.sequences):
            raise Error(
                f"the batch has {batch} rows, but the cache has {len(self.sequences)}; "
                "use reset() or batch_repeat_interleave()"
            )
        if mask is None:
            raise unsupported("its cache in a model that builds no mask")
        if isinstance(mask, torch.Tensor):
            if held.length != self.layers[-1].length:
                raise _stopped_part_way(layer, held.length, self.layers[-1].length)
            return custom_step(mask, tokens, held.length, self._real, held.window)
        if mask.local_size != held.window:
            raise Error(
                f"layer {layer} of the model has the window {mask.local_size}, "
                f"but the cache's config gives {held.window}"
            )
        if mask.queries.start != held.length:
            raise _stopped_part_way(layer, held.length, mask.queries.start)
        if self._real is not mask.real:  # Otherwise an earlier layer has checked this mask.
            stored, wanted = (_prefix(real, batch, held.length) for real in (self._real, mask.real))
            if not torch.equal(stored, wanted):
                raise unsupported("changing the attention_mask of tokens that are already cached")
        return described_step(mask, held.window)

    def crop(self, tokens_to_remove: int) -> None:
        """Removes the last -n tokens. A positive n keeps the first n."""
        n = _arguments.integer("tokens_to_remove", tokens_to_remove)
        length = self.get_seq_length()
        kept = min(n, length) if n > 0 else max(length + n, 0)
        if kept == length:
            return
        # Cutting forks leaves every row as it was if one of them refuses.
        forks = [sequence.fork() for sequence in self.sequences]
        _truncate(forks, self._real, kept)
        self._rows_may_be_ahead = True
        for layer in self.layers:
            layer.length = min(layer.length, kept)
        self._replace(forks, self._real)
        self._rows_may_be_ahead = False

    def reset(self) -> None:
        """Frees every token."""
        self._replace([], None)
        self.reports, self._unattended, self._gpu_fault = {}, None, None
        for layer in self.layers:
            layer.length = 0

    def batch_select_indices(self, indices: torch.Tensor) -> None:
        """Keeps these rows, in this order. A row that repeats shares its pages."""
        if not self.is_initialized:
            return
        try:
            chosen = indices.cpu() if isinstance(indices, torch.Tensor) else indices
            rows = torch.arange(len(self.sequences))[chosen].reshape(-1)
        except (IndexError, TypeError) as failure:
            raise Error(f"indices must choose rows of the batch: {failure}") from None
        forks = [self.sequences[row].fork() for row in rows.tolist()]
        self._replace(forks, None if self._real is None else self._real[rows])

    def reorder_cache(self, beam_idx: torch.Tensor) -> None:
        self.batch_select_indices(beam_idx)

    def batch_repeat_interleave(self, repeats: int) -> None:
        rows = torch.arange(len(self.sequences))
        self.batch_select_indices(rows.repeat_interleave(_arguments.integer("repeats", repeats, 1)))

    def _replace(self, sequences: list[kvsift.Sequence], real: torch.Tensor | None) -> None:
        old, self.sequences, self._real = self.sequences, sequences, real
        for sequence in old:
            sequence.close()

    def __copy__(self) -> "Cache":
        """Forks every row, so the copy shares this cache's pages and budget."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        twin._handle = handle_for(twin)
        twin.layers = [copy.copy(layer) for layer in self.layers]
        twin.reports = dict(self.reports)
        twin.sequences = [sequence.fork() for sequence in self.sequences]
        return twin

    def __deepcopy__(self, memo: object) -> "Cache":
        return copy.copy(self)

    def __repr__(self) -> str:
        return f"<kvsift Cache of {len(self.sequences)} x {self.get_seq_length()} tokens>"


def _stopped_part_way(layer: int, held: int, start: int) -> Error:
    return Error(
        f"layer {layer} holds {held} tokens, but the step starts at {start}; after a forward pass "
        "that stopped part-way, use reset()",
        Code.FAILED_PRECONDITION,
    )


def _truncate(rows: list[kvsift.Sequence], real: torch.Tensor | None, positions: int) -> None:
    """Positions count padding, which the rows do not hold."""
    for row, count in zip(rows, _prefix(real, len(rows), positions).sum(1), strict=True):
        row.truncate(int(count))


def _prefix(real: torch.Tensor | None, batch: int, positions: int) -> torch.Tensor:
    return torch.ones(batch, positions, dtype=torch.bool) if real is None else real[:, :positions]

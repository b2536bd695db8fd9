"""A transformers cache whose keys and values live in kvsift."""

import copy
from typing import Any, NoReturn

import torch
import transformers

import kvsift
from kvsift import Code, Error, _arguments
from kvsift._file import Path
from kvsift._sparse import Sampling
from kvsift.transformers import _files, _identity, _saving
from kvsift.transformers._forward import ForwardCache
from kvsift.transformers._handles import handle_for
from kvsift.transformers._latent import keep_latents_of
from kvsift.transformers._layers import (
    PagedLayer,
    keeps_state,
    likely_shape,
    make_layers,
    pad_channels,
    padded,
    shared_windows,
    state_of,
)
from kvsift.transformers._mask import Mask
from kvsift.transformers._opaque import unsupported
from kvsift.transformers._pools import Pools
from kvsift.transformers._rope import depends_on_length, find_turns
from kvsift.transformers._rows import real_up_to, without
from kvsift.transformers._settings import (
    Budget,
    PerLayer,
    ProfileSource,
    check_shape,
    layer_settings,
    read_profile,
)
from kvsift.transformers._storage import Storage

PAGE_TOKENS = 64


def _refuse_change(*_: object) -> NoReturn:
    raise unsupported("replacing its cache's pool or sequences; use Cache.load() or store()")


class _Sequences(list[kvsift.Sequence]):
    """Changing this list would not change the cache."""

    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse_change
    append = clear = extend = insert = pop = remove = reverse = _refuse_change


class Cache(ForwardCache):
    """Pass it as `past_key_values` to a model loaded with attn_implementation="kvsift".

    Each layer takes its shape from its first keys and values. Padding is not stored, so logits at
    padding positions mean nothing. Beams and copies share pages, and one capacity. A layer that
    reads another's keys stores nothing, and a windowed layer frees its old pages. `pool` and
    `sequences` number only the layers that have keys.

    generate() reuses the tokens that its prompt starts with, unless a window has freed them, a
    recurrent state has moved on, the weights or adapters have changed, or the last call stopped
    part-way.

    On a GPU, a forward pass waits only at its start, to read the padding and call Context.check().
    Once a pass has stored a key or value that is not finite, every later one raises until reset().

    Args:
        config: The model's configuration.
        keys, values: Their formats, or a list with one for each layer; "fib4" by default. MLA's
            latents have the keys' format.
        budget: The read budget, as in Sequence.attend(), or a list with one for each layer.
            None attends to every token. So does a step of more than 16 tokens, such as a prefill.
        profile: A kvsift.Profile or its path, which gives whichever of those three is None.
        index: The format of the index that each layer with a read budget gets.
        rule, always_sparse: As in Sequence.attend().
        seed: Chooses the rotation and the draws.
        precision: What a prompt is multiplied in: "int8" or None, as in kvsift.attention(). By
            default, "int8" in layers whose keys or values have 4 bits or fewer.
        keep_reports: Fills `reports`.
        prefix_bytes: generate() keeps this many bytes of earlier prompts, and starts from the
            longest that matches. By default it reuses only what the cache now holds.
        shift_at, shift_keep: Rather than pass `shift_at` tokens, generate() keeps the first
            `shift_keep` and drops half of the rest; see shift().
        options: Those of kvsift.Cache, such as `context`, `max_tokens` or `max_rollback`. The
            context follows the model's device, and `recent_format` its type. The default capacity
            is kvsift.host_memory(), which is committed only on use. On a GPU, it is the model's
            longest context for each row and one more, within 80% of what is free at the first step.

    Attributes:
        reports: By layer with a read budget, the batch's kvsift.Report from the last step.
    """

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
        prefix_bytes: int = 0,
        shift_at: int | None = None,
        shift_keep: int = PAGE_TOKENS,
        **options: Any,
    ) -> None:
        if not isinstance(config, transformers.PreTrainedConfig):
            raise _arguments.wrong_type("config", config, "a model's configuration")
        layers = make_layers(config)
        text: Any = config.get_text_config(decoder=True)
        count = max(len(layers), text.num_hidden_layers)
        profile = read_profile(profile, config.name_or_path, count)
        settings = layer_settings(count, profile, keys, values, budget, index, precision)
        sampling: dict[str, Any] = {"seed": seed, "rule": rule, "always_sparse": always_sparse}
        Sampling(1, report=False, **sampling)  # Refuses bad options now, not in a step.
        if "rope" in options:
            raise Error("rope is given, but this cache measures how the model's keys turn")
        self._config = config
        self._prefix_bytes = _arguments.integer("prefix_bytes", prefix_bytes, 0)
        self._shift_keep = whole_pages(_arguments.integer("shift_keep", shift_keep, 0))
        least = self._shift_keep + 2 * PAGE_TOKENS
        self._shift_at = (
            None if shift_at is None else _arguments.integer("shift_at", shift_at, least)
        )
        stateful = [number for number, layer in enumerate(layers) if keeps_state(layer)]
        if self._prefix_bytes and (stateful or depends_on_length(config)):
            raise unsupported(
                "prefix_bytes in a model with a recurrent state or an indexer, or whose keys "
                "depend on the length of the context"
            )

        planned, kinds = {}, {layer.kind for layer in layers if isinstance(layer, PagedLayer)}
        for number, layer in enumerate(layers):
            shape = None
            if isinstance(layer, PagedLayer):
                shape, layer.settings = likely_shape(text, number), settings[number]
                planned[number] = layer.settings.layer(shape, layer.window)
            # Windowed layers often have shapes of their own, so those are checked when they run.
            if profile is not None and (shape is None or layer.window is None or len(kinds) == 1):
                check_shape(profile, number, shape)
        pools = Pools(getattr(text, "max_position_embeddings", None), {"seed": seed} | options)
        storage = Storage(pools, planned, shared_windows(layers, count))
        keep_reports = _arguments.boolean("keep_reports", keep_reports)
        super().__init__(layers, storage, profile, sampling, keep_reports)
        if any(layer.values_in_keys for layer in planned.values()):
            keep_latents_of(text)
        self._blank_states = {number: copied(layers[number]) for number in stateful}
        self._published_by: str | None = None  # The fingerprint of the stored prefixes' model.
        self._options: dict[str, Any] = (
            sampling
            | options
            | {  # What load() makes it with.
                "keys": [own.keys for own in settings],
                "values": [own.values for own in settings],
                "budget": [own.budget for own in settings],
                "index": index,
                "precision": precision,
                "keep_reports": keep_reports,
                "prefix_bytes": prefix_bytes,
                "shift_at": shift_at,
                "shift_keep": shift_keep,
                "context": None,
            }
        )

    def _clear(self) -> None:
        super()._clear()
        # [batch, first positions], as generate() gave them; -1 is padding.
        self._ids: torch.Tensor | None = None
        self._skipped = 0  # The tokens that generate() has dropped after the first `shift_keep`.
        self._is_private = False  # Whether its ids do not decide its keys, as after a shift.
        self._has_other_inputs = False  # Whether it holds what ids cannot rebuild, such as images.
        self._prompt_end = 0  # The positions of generate()'s last prompt.

    def _begin(self, layer: int, keys: torch.Tensor, mask: Mask | torch.Tensor) -> None:
        try:
            super()._begin(layer, keys, mask)
        except BaseException:
            if self._blank_states:  # Those before this layer have taken the tokens already.
                self._stop_part_way()
            raise

    def _stop_part_way(self) -> None:
        self._fault = self._fault or "an earlier forward pass stopped part-way"

    pool = property(
        lambda self: self._storage.pool,
        _refuse_change,
        doc="The kvsift.Cache, which copies share. It has only the layers that store keys.",
    )
    sequences = property(
        lambda self: _Sequences(self._storage.sequences),
        _refuse_change,
        doc="A kvsift.Sequence for each row of the batch. Padding is not stored.",
    )

    @property
    def bytes_used(self) -> int:
        """Bytes in the pool's pages, those of copies included."""
        return self._storage.pool.bytes_used

    @property
    def batch_size(self) -> int:
        return len(self._storage.sequences) or -1

    @property
    def is_initialized(self) -> bool:
        return self._length > 0

    def describe(self) -> kvsift.Profile:
        """Gives each layer's shape, formats and share of tokens; shapes are sure after a pass."""
        layers: list[kvsift.ProfileLayer | None] = [None] * len(self._options["keys"])
        for number in range(len(layers)):
            if shape := self._storage.shape(number):
                layers[number] = self.layers[number].settings.profile_layer(shape)
        return kvsift.Profile(layers, model=self._config.name_or_path or None)

    def store(self, key_states: torch.Tensor, value_states: torch.Tensor, layer_idx: int) -> None:
        """Appends `[batch, kv_heads, tokens, dim]` keys and values that were computed elsewhere.

        They are what a stock cache's layer holds. Give every layer the same tokens.
        """
        self._refuse_lost_keys()
        held = self._paged(_arguments.integer("layer_idx", layer_idx))
        for name, states in (("key_states", key_states), ("value_states", value_states)):
            if not isinstance(states, torch.Tensor) or states.ndim != 4:
                raise _arguments.wrong_type(name, states, "a tensor with 4 axes")
        if key_states.shape[:3] != value_states.shape[:3]:
            raise Error(f"the keys are {key_states.shape}, but the values {value_states.shape}")
        if self._blank_states:
            raise unsupported("store() in a model with a recurrent state or an indexer")
        storage = self._storage
        k, v, rank = (
            pad_channels(key_states),
            pad_channels(value_states),
            padded(key_states.shape[3]),
        )
        if (storage.layers.get(layer_idx) or kvsift.Layer()).values_in_keys:
            k, v = pad_channels(torch.cat([key_states, value_states], dim=3)), None  # type: ignore[assignment]
        if not any(self.layers[number].length for number in self._seen):
            self._start(k)
        self._check_rows(k)
        if layer_idx not in self._seen:
            self._learn(layer_idx, k, v, rank)
        storage.journal, self._step, self._has_padding = None, None, True
        storage.append(layer_idx, held.length, k, v)
        held.length += k.shape[2]

    def activate_past_recording(self, **options: Any) -> None:
        """Lets the next crop() undo any number of the tokens from now on, whatever the windows.

        The tokens since the last crop are then also held uncompressed.
        """
        self._recording = True
        for number in self._blank_states:
            if hasattr(self.layers[number], "activate_past_recording"):
                self.layers[number].activate_past_recording(**options)

    def crop(self, tokens_to_remove: int) -> None:
        """Removes the last -n tokens. A positive n keeps the first n.

        A windowed layer may refuse to drop more than `max_rollback` (64) tokens, unless
        activate_past_recording() came first, as it does in assisted decoding.
        """
        n = _arguments.integer("tokens_to_remove", tokens_to_remove)
        storage, length = self._storage, self._length
        kept = min(n, length) if n > 0 else max(length + n, 0)
        if kept == 0 < length:
            self.reset()
            return
        stateful = [self.layers[number] for number in self._blank_states]
        recorded = [own for own in stateful if getattr(own, "record_past", True)]
        if kept < length and len(recorded) < len(stateful):
            raise Error(
                "a recurrent state or an indexer can be cropped only after "
                "activate_past_recording()",
                Code.FAILED_PRECONDITION,
            )
        forks = storage.cut(kept) if kept < length else None
        for layer in recorded if length else ():
            state_of(layer).crop(kept - length)
        storage.journal = None
        if forks is not None:
            self._rows_may_be_ahead, self._step = True, None
            self._ids = None if self._ids is None else self._ids[:, :kept]
            for number in storage.layers:
                self.layers[number].length = min(self.layers[number].length, kept)
            storage.replace(forks, None if storage.real is None else storage.real[:, :kept])
            self._rows_may_be_ahead = False

    def shift(self, keep: int, drop: int, *, model: Any = None) -> int:
        """Keeps each row's first `keep` tokens, drops the next `drop`, and moves the rest down.

        Both are rounded up to a multiple of 64, and it returns the tokens dropped. Go on as if the
        text had never had them. The first shift runs the model on one token, to see how its keys
        turn; a cache that has been in no forward pass needs to be given `model`.
        """
        keep = whole_pages(_arguments.integer("keep", keep, 0))
        drop = whole_pages(_arguments.integer("drop", drop, 0))
        self._check_whole()
        storage = self._storage
        if keep + drop > (fewest := min(storage.counts(self._length), default=0)):
            raise Error(
                f"keep and drop round up to {keep} and {drop}, but a row has {fewest} tokens",
                Code.OUT_OF_RANGE,
            )
        if drop == 0:
            return 0
        self._find_turns(model or (self._model and self._model()))
        forks = [row.fork() for row in storage.sequences]
        for fork in forks:
            fork.shift(keep=keep, drop=drop)
        span, real, ids = range(keep, keep + drop), storage.real, self._ids
        if ids is not None:
            self._ids = without(ids, real, span) if ids.shape[1] == self._length else None
        if real is not None:
            real = without(real_up_to(real, len(real), self._length), real, span)
        storage.replace(forks, real)
        for number in self._seen:
            self.layers[number].length -= drop
        self._step, self._skipped, self._is_private = None, 0, True
        return drop

    def _find_turns(self, model: Any) -> None:
        if self._blank_states:
            raise unsupported("a shift in a model with a recurrent state or an indexer")
        if not self._storage.turns:
            if model is None:
                raise Error("this cache has been in no forward pass, so shift() needs `model`")
            latents = {i: own.values_in_keys for i, own in self._storage.layers.items()}
            self._storage.set_turns(find_turns(model, latents))

    def reset(self) -> None:
        """Frees every token."""
        self._storage.replace([], None)
        self._clear()
        for number, blank in self._blank_states.items():
            self.layers[number] = copied(blank)
        for number in self._storage.layers:
            self.layers[number].length = 0

    def batch_select_indices(self, indices: torch.Tensor) -> None:
        """Keeps these rows, in this order. A row that repeats shares its pages."""
        if not self.is_initialized:
            return
        storage = self._storage
        try:
            chosen = indices.cpu() if isinstance(indices, torch.Tensor) else indices
            rows = torch.arange(len(storage.sequences))[chosen].reshape(-1)
        except (IndexError, TypeError) as failure:
            raise Error(f"indices must choose rows of the batch: {failure}") from None
        forks = [storage.sequences[row].fork() for row in rows.tolist()]
        for number in self._blank_states:
            state_of(self.layers[number]).reorder_cache(rows)
        self._ids, self._step = None if self._ids is None else self._ids[rows], None
        storage.replace(forks, None if storage.real is None else storage.real[rows])

    def reorder_cache(self, beam_idx: torch.Tensor) -> None:
        self.batch_select_indices(beam_idx)

    def batch_repeat_interleave(self, repeats: int) -> None:
        rows = torch.arange(len(self._storage.sequences))
        self.batch_select_indices(rows.repeat_interleave(_arguments.integer("repeats", repeats, 1)))

    def save(self, path: Path) -> None:
        """Writes every row as it is stored, with the cache's options and its model's identity.

        Recurrent states are saved too. The weights are identified by a sample of each.
        """
        _files.write(path, *_saving.snapshot(self))

    @classmethod
    def load(
        cls,
        path: Path,
        config: transformers.PreTrainedConfig,
        *,
        device: torch.device | str | None = None,
        **options: Any,
    ) -> "Cache":
        """Makes a cache that goes on as the saved one would, bit for bit.

        Another model's name or config is refused here, and other weights in the first forward pass.

        Args:
            device: The model's; by default, the one that the cache was saved from.
            options: Take the place of the saved ones, such as `context` or `budget_bytes`.
        """
        if not isinstance(config, transformers.PreTrainedConfig):
            raise _arguments.wrong_type("config", config, "a model's configuration")
        place = None if device is None else torch.empty(0, device=device).device
        state, rows = _files.read(path, place)
        _identity.check_config(state["config"], config)
        cache: Cache = _saving.restore(
            cls, config, state | ({"device": place} if place else {}), rows, options
        )
        return cache

    def __reduce__(self) -> tuple[Any, ...]:
        return _saving.restore, (type(self), self._config, *_saving.snapshot(self), {})

    def __copy__(self) -> "Cache":
        """Forks every row, so the copy shares this cache's pages and capacity."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        twin._handle, twin._storage = handle_for(twin), copy.copy(self._storage)
        twin.layers = [copied(layer) for layer in self.layers]
        twin.reports = dict(self.reports)
        return twin

    def __deepcopy__(self, memo: object) -> "Cache":
        return copy.copy(self)

    def __repr__(self) -> str:
        return f"<kvsift Cache of {len(self._storage.sequences)} x {self._length} tokens>"


def whole_pages(tokens: int) -> int:
    return -(-tokens // PAGE_TOKENS) * PAGE_TOKENS


def copied(value: Any) -> Any:
    """Unlike deepcopy(), it also takes tensors that were made with gradients on."""
    if isinstance(value, torch.Tensor):
        return value.detach().clone()
    if isinstance(value, (list, tuple)):
        return type(value)(map(copied, value))
    twin = value
    if isinstance(value, (dict, PagedLayer)) or keeps_state(value):
        twin = copy.copy(value)
        fields = twin if isinstance(twin, dict) else vars(twin)
        fields.update({name: copied(own) for name, own in fields.items()})
    return twin

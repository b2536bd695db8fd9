"""The layers that transformers sees in a cache, and the shapes that a config suggests for them."""

import functools
from typing import Any

import torch
import transformers
from transformers import cache_utils

from kvsift.transformers._opaque import unsupported
from kvsift.transformers._settings import Settings, Shape

CHANNELS = 8  # kvsift's heads have a multiple of this many, so others are padded with zeros.

# Stock layers that keep something other than keys and values, which stays as it is.
_STATE_CLASSES = ("LinearAttentionLayer", "DynamicCompressedLayer", "DynamicIndexedLayer")
STATE_IN_MODEL = ("recurrent_gemma",)  # Their layers hold a recurrent state, not their cache.
_OWN_CACHE_CLASS = ("minimax", "reformer", "rwkv", "xlnet", "xlstm")


class PagedLayer:
    """Answers transformers' questions about a layer whose keys and values are in kvsift."""

    is_compileable = False
    supports_early_init = False

    window: int | None
    length: int  # Padding included.
    settings: Settings
    kind: int  # The first layer that the config describes in the same way.

    def lazy_initialization(self, *states: Any, **options: Any) -> None:
        if states:
            self.update()
        super().lazy_initialization(**options)  # type: ignore[misc]  # A recurrent state.

    def update(self, *states: Any, **options: Any) -> Any:
        raise unsupported("changing one layer of its cache; use the cache's store() or crop()")

    crop = reset = reorder_cache = batch_repeat_interleave = batch_select_indices = update

    def _refuse_tensor(self, states: object) -> None:
        if states is not None:  # Stock layers start with None.
            raise unsupported("assigning to the keys or values of a layer of its cache")

    keys = values = property(lambda _: None, _refuse_tensor)

    def get_mask_sizes(self, query_length: int) -> tuple[int, int]:
        return self.length + query_length, 0

    def get_seq_length(self) -> int:
        return self.length

    def get_max_length(self) -> int:
        return -1


class _NoTensors(cache_utils.DynamicLayer):
    """Ends the chain of super() calls of a layer that has a stock state too."""

    def _nothing(self, *arguments: Any) -> None:
        pass

    crop = reorder_cache = batch_repeat_interleave = batch_select_indices = _nothing  # type: ignore[assignment]


@functools.cache
def _paged_class(state: type | None) -> type:
    bases = (PagedLayer, _NoTensors) if state is None else (PagedLayer, state, _NoTensors)
    return type(f"Paged{state.__name__ if state else 'Layer'}", bases, {})


def _state_class(layer: object) -> type | None:
    return next((base for base in type(layer).__mro__ if base.__name__ in _STATE_CLASSES), None)


def keeps_state(layer: object) -> bool:
    """Whether it holds a recurrent state or an indexer's keys."""
    return _state_class(layer) is not None


def state_of(layer: Any) -> Any:
    """Has the methods of a layer's stock state, which leave any keys and values alone."""
    return super(PagedLayer, layer) if isinstance(layer, PagedLayer) else layer


def make_layers(model_config: transformers.PreTrainedConfig) -> list[Any]:
    """A stock cache's layers, with a PagedLayer for each that would hold keys and values."""
    if model_config.is_encoder_decoder:
        raise unsupported("encoder-decoder models")
    config: Any = model_config.get_text_config(decoder=True)
    if config.model_type in _OWN_CACHE_CLASS:
        raise unsupported(f"{config.model_type} models, which take only their own class of cache")
    if not hasattr(config, "num_hidden_layers"):
        raise unsupported(f"{config.model_type} models, whose config gives no number of layers")
    if not hasattr(config.per_layer_config[0], "num_attention_heads"):
        raise unsupported(f"{config.model_type} models, whose config gives no attention heads")
    try:
        layers: list[Any] = transformers.DynamicCache(config=model_config).layers
    except KeyError as kind:
        raise unsupported(f"layers of type {kind}") from None
    kinds: dict[object, int] = {}
    for number, stock in enumerate(layers):
        if not isinstance(stock, cache_utils.CacheLayerMixin):
            continue
        if type(stock).__module__ != cache_utils.__name__:
            raise unsupported(f"layers that need the model's own {type(stock).__name__}")
        layer: Any = object.__new__(_paged_class(_state_class(stock)))
        layers[number] = layer
        vars(layer).update(vars(stock))
        layer.window, layer.length = getattr(stock, "sliding_window", None), 0
        layer.is_sliding = layer.window is not None
        layer.kind = kinds.setdefault((type(stock), likely_shape(config, number)), number)
    if not kinds:
        raise unsupported(f"this {config.model_type} model, which has no layer of attention")
    return layers


def likely_shape(text_config: Any, number: int) -> Shape:
    """What most models mean by their config. The layer's first keys and values decide."""
    each = text_config.per_layer_config
    config = each[number] if number < len(each) else text_config

    def first(*names: str) -> Any:
        return next(filter(None, (getattr(config, name, None) for name in names)), None)

    if latent := first("kv_lora_rank"):
        return Shape(1, padded(latent + (first("qk_rope_head_dim") or 0)), padded(latent), True)
    heads = first("decoder_attention_heads", "num_attention_heads")
    dim = first("attention_head_dim", "head_dim") or config.hidden_size // heads
    kv_heads = first("num_key_value_heads") or heads
    return Shape(kv_heads, padded(dim), padded(first("v_head_dim") or dim))


def padded(channels: int) -> int:
    return -(-channels // CHANNELS) * CHANNELS


def pad_channels(states: torch.Tensor) -> torch.Tensor:
    missing = -states.shape[3] % CHANNELS
    return torch.nn.functional.pad(states, (0, missing)) if missing else states


def shared_windows(layers: list[Any], count: int) -> list[int]:
    """The windowed layers that later ones may read: the last before each layer with no cache.

    `count` includes the model's last layers, if a stock cache leaves them out.
    """
    found, last = set(), None
    for number, layer in enumerate(layers + [None] * (count - len(layers))):
        if isinstance(layer, PagedLayer):
            last = last if layer.window is None else number
        elif last is not None and not keeps_state(layer):
            found.add(last)
    return sorted(found)

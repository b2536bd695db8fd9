"""Makes the kvsift.Cache that suits a model."""

from typing import Any

import torch
import transformers

import kvsift
from kvsift._location import HOST
from kvsift.transformers._opaque import unsupported

_SHARE_OF_FREE_MEMORY = 0.8
_MOST_TOKENS = 2**24  # Also for a model that states no longest context.
_SPARE_ROWS = 16  # For forks, as of beam search.


class Pools:
    """A model's device and type are known only once its first keys arrive."""

    def __init__(
        self,
        config: transformers.PreTrainedConfig,
        layers: list[kvsift.Layer],
        options: dict[str, Any],
    ) -> None:
        text = config.get_text_config(decoder=True)
        self._longest = getattr(text, "max_position_embeddings", None) or _MOST_TOKENS
        self._layers = layers
        self._rows = 0  # What the last default budget was for.
        self._options = {name: value for name, value in options.items() if value is not None}
        self._is_sized = not self._options.keys().isdisjoint({"max_tokens", "budget_bytes"})

    def provisional(self) -> kvsift.Cache:
        """One on the host, which checks the options and commits no memory."""
        given = self._options.get("context")
        on_gpu = isinstance(given, kvsift.Context) and given._location is not HOST
        return self._make(kvsift.default_context() if on_gpu or given is None else given, {}, 1)

    def for_model(self, pool: kvsift.Cache, batch: int, keys: torch.Tensor) -> kvsift.Cache:
        """Keeps `pool` if it will do."""
        context = self._options.get("context")
        if context is None:
            context = kvsift.default_context(keys.device if keys.is_cuda else "cpu")
        recent_format = "bf16" if keys.dtype == torch.bfloat16 else "f16"
        recent_format = self._options.get("recent_format", recent_format)
        grows = context._location is not HOST and not self._is_sized and batch > self._rows
        if context is pool.context and recent_format == pool.recent_format and not grows:
            return pool
        self._rows = batch
        return self._make(context, {"recent_format": recent_format}, batch)

    def _make(self, context: Any, chosen: dict[str, Any], batch: int) -> kvsift.Cache:
        options = self._options | chosen | {"context": context}
        if self._is_sized:
            return kvsift.Cache(self._layers, **options)
        if not isinstance(context, kvsift.Context) or context._location is HOST:
            budget = kvsift.host_memory()
        else:  # Some GPUs commit a whole budget at once, so ask for no more than can be used.
            tokens = min((batch + 1) * self._longest, _MOST_TOKENS)
            sizes: dict[str, Any] = {
                "max_tokens": tokens,
                "max_sequences": 2 * batch + _SPARE_ROWS,
                "context": None,
            }
            enough = kvsift.Cache(self._layers, **options | sizes).bytes_free
            budget = min(enough, int(_SHARE_OF_FREE_MEMORY * context.memory.free))
        return kvsift.Cache(self._layers, budget_bytes=budget, **options)


def describe_layers(model_config: transformers.PreTrainedConfig) -> list[kvsift.Layer]:
    if model_config.is_encoder_decoder:
        raise unsupported("encoder-decoder models")
    config: Any = model_config.get_text_config(decoder=True)
    if not hasattr(config, "num_attention_heads"):
        raise unsupported(f"{config.model_type} models, which have no attention heads")
    kv_heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
    head_dim = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    window = getattr(config, "sliding_window", None)
    chunk = getattr(config, "attention_chunk_size", None)  # It needs no older token either.
    windows = {"full_attention": None, "sliding_attention": window, "chunked_attention": chunk}
    default_kind = "full_attention" if window is None else "sliding_attention"
    kinds = getattr(config, "layer_types", None) or [default_kind] * config.num_hidden_layers
    if others := set(kinds) - set(windows):
        raise unsupported(f"layers of type {', '.join(sorted(others))}")
    return [kvsift.Layer(kv_heads, head_dim, window=windows[kind]) for kind in kinds]

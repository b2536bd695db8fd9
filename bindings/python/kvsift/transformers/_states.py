"""What Cache.update() returns in place of tensors."""

import dataclasses
from typing import Any

import torch

from kvsift.transformers._identity import running_model
from kvsift.transformers._opaque import Opaque, unsupported


@dataclasses.dataclass(eq=False)
class NewStates(Opaque):
    """A step's keys or values, on their way from Cache.update() to kvsift's attention."""

    cache: Any
    layer: int
    states: torch.Tensor  # [batch, kv_heads, tokens, dim]
    stored: bool = False  # If so, any further attention is a layer's that shares these.
    repeats: int = 1

    @property
    def misuse(self) -> str:
        model = running_model()
        config = (self.cache._config if model is None else model.config).get_text_config(
            decoder=True
        )
        if config._attn_implementation != "kvsift":
            return 'only kvsift reads its cache: load the model with attn_implementation="kvsift"'
        return (
            f"kvsift does not support its cache in {config.model_type} models, which compute "
            "attention themselves, or change their keys or values after caching them"
        )

    @property
    def shape(self) -> tuple[int, ...]:
        """That of all the keys or values, as a stock cache would return them."""
        batch, heads, tokens, dim = self.states.shape
        length = self.cache.layers[self.layer].length + (0 if self.stored else tokens)
        return batch, heads * self.repeats, length, dim

    def to(self, target: torch.device | torch.dtype) -> "NewStates":
        if target not in (self.states.device, self.states.dtype):
            raise unsupported(f"moving cached keys from {self.states.device} to {target}")
        return self

    def repeat(self, *counts: int) -> "NewStates":
        """Tiles the heads, so that query head h reads head `h % kv_heads`."""
        if len(counts) != 4 or (counts[0], *counts[2:]) != (1, 1, 1):
            raise unsupported("repeating cached keys along any axis but the heads")
        return NewStates(self.cache, self.layer, self.states, self.stored, self.repeats * counts[1])


@dataclasses.dataclass(eq=False)
class Latents(Opaque):
    """Stands for the keys and the values that an MLA layer would expand from its latents."""

    latent: NewStates  # [batch, 1, tokens, kv_lora_rank]
    rotary: NewStates  # [batch, 1, tokens, qk_rope_head_dim]
    module: Any

    @property
    def misuse(self) -> str:
        return self.latent.misuse

    @property
    def shape(self) -> tuple[int, ...]:
        batch, _, length, _ = self.latent.shape
        return batch, self.module.num_heads, length, self.module.qk_head_dim

"""The attention function that transformers calls for each layer."""

from typing import Any

import torch

from kvsift.transformers import _compiled
from kvsift.transformers._latent import absorb
from kvsift.transformers._layers import CHANNELS, pad_channels, padded
from kvsift.transformers._mask import Mask, hiding_with_infinity
from kvsift.transformers._opaque import unsupported
from kvsift.transformers._states import Latents, NewStates
from kvsift.transformers._stock import attend_to_tensors

# Models hand their own keyword arguments down to attention. These tensors do not bear on it; any
# other one might, as a bias does, so it is refused.
_UNRELATED_TENSORS = frozenset(
    {"position_ids", "cache_position", "labels", "shift_labels", "num_items_in_batch", "seq_idx"}
)
_PACKED_LENGTHS = ("cu_seq_lens_q", "cu_seq_lens_k")
_SELECTIONS = ("indices", "block_indices")  # A model that gives these also makes a mask of them.

_Mask = Mask | torch.Tensor | None


def attention(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor | NewStates | Latents,
    value: torch.Tensor | NewStates | Latents,
    attention_mask: object,
    dropout: float = 0.0,
    scaling: float | None = None,
    softcap: float | None = None,
    s_aux: torch.Tensor | None = None,
    **others: Any,
) -> tuple[torch.Tensor, None]:
    """Takes [batch, heads, tokens, dim], and returns [batch, tokens, heads, dim] and no weights."""
    new = key.latent if isinstance(key, Latents) else key
    if isinstance(new, NewStates):
        new.cache._unattended = None  # From here on, keys that are not stored cause an error.
    mask = _checked_mask(module, attention_mask, others)
    if dropout:
        raise unsupported("attention dropout; call model.eval()")
    if others.get("output_attentions"):
        raise unsupported("output_attentions, because it never holds the attention weights")
    for name, given in others.items():
        if name not in _UNRELATED_TENSORS and isinstance(given, torch.Tensor):
            _check_argument(name, given, mask)

    scores = query.shape[3] ** -0.5 if scaling is None else scaling, softcap, s_aux
    if isinstance(key, NewStates) and isinstance(value, NewStates):
        if key.repeats == 1:
            return _attend(key, query, key.states, value.states, mask, scores), None
        return _attend_to_tiled(key, query, value.states, mask, scores), None
    if isinstance(key, Latents) and isinstance(value, Latents):
        return _attend_to_latents(key, query, mask, scores), None
    if isinstance(key, torch.Tensor) and isinstance(value, torch.Tensor):
        return _attend(None, query, key, value, mask, scores), None
    raise unsupported("caching only one of the keys and the values")


def _attend(
    new: NewStates | None,
    q: torch.Tensor,
    k: Any,
    v: Any,
    mask: _Mask,
    scores: tuple[float, float | None, torch.Tensor | None],
    value_dim: int = 0,
) -> torch.Tensor:
    """Without `new`, k and v are all there are. Without `v`, values are in the keys."""
    value_dim = value_dim or v.shape[3]
    if q.shape[3] % CHANNELS or value_dim % CHANNELS:
        states = pad_channels(q), pad_channels(k), None if v is None else pad_channels(v)
        return _attend(new, *states, mask, scores, padded(value_dim))[..., :value_dim].contiguous()
    scale, softcap, sinks = scores
    cache, layer = (None, 0) if new is None else (new.cache, new.layer)
    inputs: tuple[torch.Tensor, Any, Any, _Mask] = q, k, v, mask
    if new is not None and new.stored:
        inputs = q, None, None, mask
    output: torch.Tensor
    if _compiled.needs_operation(mask):
        output = _compiled.attend(cache, layer, *inputs, scale, softcap, sinks, value_dim)
    elif cache is None:
        output = attend_to_tensors(q, k, v, mask, scale=scale, softcap=softcap, sinks=sinks)
    else:
        output = cache._attend(
            layer, *inputs, scale=scale, softcap=softcap, sinks=sinks, value_dim=value_dim
        )
    if new is not None:
        new.stored = True
    if torch.is_grad_enabled() and not (cache is not None and cache._differentiable):
        bias = mask if isinstance(mask, torch.Tensor) else None
        output = _compiled.RefuseBackward.apply(output, q, k, v, sinks, bias)
    return output


def _attend_to_tiled(
    keys: NewStates, q: torch.Tensor, v: torch.Tensor, mask: _Mask, scores: Any
) -> torch.Tensor:
    """Puts the queries of each KV head side by side, as kvsift reads them."""
    has_heads = isinstance(mask, torch.Tensor) and mask.shape[1] > 1
    if has_heads or scores[2] is not None or q.shape[1] != keys.shape[1]:
        raise unsupported("repeated keys with sinks, grouped queries or a mask for each head")
    grouped = q.unflatten(1, (keys.repeats, -1)).transpose(1, 2).flatten(1, 2)
    output = _attend(keys, grouped, keys.states, v, mask, scores)
    return torch.unflatten(output, 2, (-1, keys.repeats)).transpose(2, 3).flatten(2, 3)


def _attend_to_latents(keys: Latents, q: torch.Tensor, mask: _Mask, scores: Any) -> torch.Tensor:
    new, parts = keys.latent, (keys.latent.states, keys.rotary.states)
    cache, latents, rank = new.cache, torch.cat(parts, dim=3), parts[0].shape[3]
    is_plain = not (_compiled.needs_operation(mask) or new.stored or cache._differentiable)
    if is_plain and cache.layers[new.layer].length == 0:
        # With nothing cached to expand, the expanded form has a third of the products.
        k, v = keys.module.expand_kv(*parts)
        output = _attend(None, q, k, v, mask, scores)
        cache._attend(new.layer, None, pad_channels(latents), None, mask, value_dim=padded(rank))
        new.stored = True
        return output
    absorbed, to_values = absorb(keys.module, q)
    output = _attend(new, absorbed, latents, None, mask, scores, rank)
    return torch.einsum("bthl,hlv->bthv", output, to_values).contiguous()


def _check_argument(name: str, given: torch.Tensor, mask: _Mask) -> None:
    """Eager attention obeys only the mask, and others obey these too. They must agree."""
    if name in _PACKED_LENGTHS and isinstance(mask, Mask):
        if not _compiled.needs_operation(mask):
            mask.check_packing(name, given)
    elif not (name in _PACKED_LENGTHS + _SELECTIONS and isinstance(mask, torch.Tensor)):
        raise unsupported(f"the attention argument {name}")


def _checked_mask(module: torch.nn.Module, mask: object, others: dict[str, Any]) -> _Mask:
    if isinstance(mask, Mask):
        return mask
    if isinstance(mask, torch.Tensor):
        return hiding_with_infinity(mask)
    if mask is not None:
        raise unsupported(f"an attention mask of type {type(mask).__name__}")
    # Without a mask, eager attention sees everything, and others obey these. They must agree.
    causal = others.get("is_causal")
    if causal is None:
        causal = getattr(module, "is_causal", True)
    if causal or others.get("sliding_window") is not None:
        raise unsupported("a causal or windowed layer whose model builds no mask")
    return None

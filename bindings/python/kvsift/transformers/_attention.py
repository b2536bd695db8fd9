"""The attention function that transformers calls for each layer."""

from typing import Any

import torch

from kvsift.transformers import _compiled
from kvsift.transformers._cache import NewStates
from kvsift.transformers._mask import Mask, hiding_with_infinity
from kvsift.transformers._opaque import unsupported
from kvsift.transformers._stock import attend_to_tensors

# Models hand their own keyword arguments down to attention. These tensors do not bear on it; any
# other one might (a bias, selected keys, packed lengths), so it is refused.
_UNRELATED_TENSORS = frozenset(
    {"position_ids", "cache_position", "labels", "shift_labels", "num_items_in_batch"}
)


def attention(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor | NewStates,
    value: torch.Tensor | NewStates,
    attention_mask: object,
    dropout: float = 0.0,
    scaling: float | None = None,
    softcap: float | None = None,
    s_aux: torch.Tensor | None = None,
    **others: Any,
) -> tuple[torch.Tensor, None]:
    """Takes [batch, heads, tokens, dim], and returns [batch, tokens, heads, dim] and no weights."""
    if isinstance(key, NewStates):
        key.cache._unattended = None  # From here on, keys that are not stored cause an error.
    mask = _checked_mask(module, attention_mask, others)
    if dropout:
        raise unsupported("attention dropout; call model.eval()")
    if others.get("output_attentions"):
        raise unsupported("output_attentions, because it never holds the attention weights")
    for name, given in others.items():
        if isinstance(given, torch.Tensor) and name not in _UNRELATED_TENSORS:
            raise unsupported(f"the attention argument {name}")

    if isinstance(key, NewStates) and isinstance(value, NewStates):
        cache, layer = key.cache, key.layer
        states = query, key.states, value.states
    elif isinstance(key, torch.Tensor) and isinstance(value, torch.Tensor):
        cache, layer = None, 0
        states = query, key, value
    else:
        raise unsupported("caching only one of the keys and the values")
    if _compiled.needs_operation(mask):
        output = _compiled.attend(cache, layer, *states, mask, scaling, softcap, s_aux)
    elif cache is None:
        output = attend_to_tensors(*states, mask, scale=scaling, softcap=softcap, sinks=s_aux)
    else:
        output = cache._attend(layer, *states, mask, scale=scaling, softcap=softcap, sinks=s_aux)
    if torch.is_grad_enabled():
        bias = mask if isinstance(mask, torch.Tensor) else None
        output = _compiled.RefuseBackward.apply(output, *states, s_aux, bias)
    return output, None


def _checked_mask(
    module: torch.nn.Module, mask: object, others: dict[str, Any]
) -> Mask | torch.Tensor | None:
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

"""The attention function that transformers calls for each layer."""

import functools
from collections.abc import Callable
from typing import Any

import torch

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

    attend: Callable[..., torch.Tensor]
    if isinstance(key, NewStates) and isinstance(value, NewStates):
        attend = functools.partial(key.cache._attend, key.layer)
        states = query, key.states, value.states
    elif isinstance(key, torch.Tensor) and isinstance(value, torch.Tensor):
        attend = attend_to_tensors
        states = query, key, value
    else:
        raise unsupported("caching only one of the keys and the values")
    output = attend(*states, mask, scale=scaling, softcap=softcap, sinks=s_aux)
    if torch.is_grad_enabled():
        bias = mask if isinstance(mask, torch.Tensor) else None
        output = _RefuseBackward.apply(output, *states, s_aux, bias)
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


class _RefuseBackward(torch.autograd.Function):
    """Lets a forward pass run outside no_grad(), but not train on gradients that skip attention."""

    @staticmethod
    def forward(ctx: Any, output: torch.Tensor, *inputs: torch.Tensor | None) -> torch.Tensor:
        return output.clone()  # Autograd forbids later in-place changes to a returned input.

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> None:
        raise unsupported("training: its attention has no backward pass")

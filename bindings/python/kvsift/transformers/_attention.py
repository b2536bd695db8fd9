"""The attention function that transformers calls for each layer."""

import functools
from collections.abc import Callable
from typing import Any

import torch

import kvsift
from kvsift.transformers._cache import NewStates
from kvsift.transformers._mask import Mask
from kvsift.transformers._opaque import unsupported
from kvsift.transformers._rows import Rows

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
    if not isinstance(attention_mask, Mask):
        raise unsupported(
            "a model that builds no causal mask"
            if attention_mask is None
            else "custom 4D attention masks; pass a 2D padding mask"
        )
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
        attend = _attend_to_tensors
        states = query, key, value
    else:
        raise unsupported("caching only one of the keys and the values")
    output = attend(*states, attention_mask, scale=scaling, softcap=softcap, sinks=s_aux)
    if torch.is_grad_enabled():
        output = _RefuseBackward.apply(output, *states, s_aux)
    return output, None


def _attend_to_tensors(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, mask: Mask, **how: Any
) -> torch.Tensor:
    """For a stock cache or none: all of k and v are new tokens of an empty sequence."""
    batch, _, tokens, _ = q.shape
    keys = mask.first_query + tokens - mask.first_key  # A static cache has unused slots after them.
    if k.shape[2] < keys:
        raise unsupported(f"a cache that returns {k.shape[2]} keys where the mask has {keys}")
    real = mask.real
    q_rows = Rows(batch, tokens, None if real is None else real[:, mask.first_query :])
    kv_rows = Rows(batch, keys, None if real is None else real[:, mask.first_key :])
    pool = _empty_pool(k.shape[1], k.shape[3], v.shape[3], mask.window)
    with pool.sequence() as empty:
        output = pool.attend(
            [empty] * batch,
            0,
            q_rows.pack(q),
            kv_rows.pack(k[:, :, :keys]),
            kv_rows.pack(v[:, :, :keys]),
            offsets=q_rows.offsets,
            kv_offsets=kv_rows.offsets,
            append=False,
            **how,
        )
    return q_rows.unpack(output)


@functools.lru_cache(maxsize=16)
def _empty_pool(kv_heads: int, head_dim: int, value_dim: int, window: int | None) -> kvsift.Cache:
    layer = kvsift.Layer(kv_heads, head_dim, "f32", "f32", value_dim=value_dim, window=window)
    return kvsift.Cache([layer], max_tokens=1, max_sequences=1)


class _RefuseBackward(torch.autograd.Function):
    """Lets a forward pass run outside no_grad(), but not train on gradients that skip attention."""

    @staticmethod
    def forward(ctx: Any, output: torch.Tensor, *inputs: torch.Tensor | None) -> torch.Tensor:
        return output.clone()  # Autograd forbids later in-place changes to a returned input.

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> None:
        raise unsupported("training: its attention has no backward pass")

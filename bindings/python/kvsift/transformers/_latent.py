"""Multi-head latent attention (MLA) in the absorbed form.

A model caches latents, and its `expand_kv` projects all of them to keys and values in each step.
Here the projection moves to the queries and the outputs, so the latents are read as stored.
"""

import functools
import importlib
from collections.abc import Callable
from typing import Any

import torch
import transformers

from kvsift.transformers._opaque import unsupported
from kvsift.transformers._states import Latents, NewStates


def keep_latents_of(config: Any) -> None:
    """Makes the model's `expand_kv` pass a kvsift cache's latents on. Tensors go as before."""
    name = type(config).__module__.replace(".configuration_", ".modeling_")
    if name.startswith("transformers.models."):
        model = transformers.MODEL_MAPPING.get(type(config), None)  # It may be another family's.
        _wrap_module(name if model is None else model.__module__)


@functools.cache
def _wrap_module(name: str) -> None:
    for member in vars(importlib.import_module(name)).values():
        if isinstance(member, type) and "expand_kv" in vars(member):
            member.expand_kv = _passing_latents(member.expand_kv)  # type: ignore[attr-defined]


def _passing_latents(expand: Callable[..., Any]) -> Callable[..., Any]:
    def expand_kv(module: Any, latent: Any, rotary: Any) -> Any:
        if not isinstance(latent, NewStates):
            return expand(module, latent, rotary)
        latents = Latents(latent, rotary, module)
        return latents, latents

    return expand_kv


def absorb(module: Any, query: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns queries over `[latent, rotary]`, and `[heads, latent, v_head_dim]` for outputs."""
    plain = module.qk_nope_head_dim
    weight = _weight(module, query).view(query.shape[1], -1, module.kv_lora_rank)
    absorbed = torch.einsum("bhtd,hdl->bhtl", query[..., :plain], weight[:, :plain])
    return torch.cat([absorbed, query[..., plain:]], dim=3), weight[:, plain:].transpose(1, 2)


def _weight(module: Any, like: torch.Tensor) -> torch.Tensor:
    """`[heads * (qk_nope_head_dim + v_head_dim), kv_lora_rank]`"""
    projection = module.kv_b_proj
    if getattr(projection, "bias", None) is not None:
        raise unsupported("latent attention whose kv_b_proj has a bias")
    if type(projection) is torch.nn.Linear and not projection._forward_hooks:
        weight = projection.weight
        if type(weight) is torch.nn.Parameter and weight.device == like.device:
            return weight
    # It is quantised, offloaded or has an adapter, so only running it gives its matrix.
    identity = torch.eye(module.kv_lora_rank, dtype=like.dtype, device=like.device)
    matrix: torch.Tensor = projection(identity).T.contiguous()
    return matrix

"""Attention over the tensors of a stock cache, or of none."""

from typing import Any

import torch

import kvsift
from kvsift.transformers._mask import Mask
from kvsift.transformers._opaque import unsupported


def attend_to_tensors(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, mask: Mask | torch.Tensor | None, **how: Any
) -> torch.Tensor:
    """Takes [batch, heads, tokens, dim] and returns [batch, tokens, heads, dim]."""
    if isinstance(mask, Mask):
        keys, masking = _masking(mask.last(q.shape[2]), q.shape[2], k.shape[2])
        k, v = k[:, :, :keys], v[:, :, :keys]
    else:
        masking = {"mask": mask}
    if q.shape[0] != k.shape[0] and 1 in (q.shape[0], k.shape[0]):  # Such as learned queries.
        batch = max(q.shape[0], k.shape[0])
        q, k, v = (states.expand(batch, -1, -1, -1) for states in (q, k, v))
    q, k, v = (states.transpose(1, 2) for states in (q, k, v))
    output: torch.Tensor = kvsift.attention(q, k, v, **masking, **how)
    return output


def _masking(mask: Mask, queries: int, slots: int) -> tuple[int, dict[str, Any]]:
    """Returns how many of the slots to read, and attention()'s arguments."""
    rule, first = mask.rule, mask.keys.start
    if rule is not None and not rule.causal and mask.padding is None:
        return slots, {}
    if slots not in (len(mask.keys), mask.keys_in_use) or slots < mask.keys_in_use:
        raise unsupported(f"a layer that has {slots} keys where its mask has {mask.keys_in_use}")
    if rule is None:
        return slots, {"mask": mask.visible}
    if rule.causal and queries != len(mask.queries):
        raise unsupported(f"a layer with {queries} queries where its mask has {len(mask.queries)}")
    real, runs = mask.real, mask.runs
    if rule.chunk is not None and (runs is None or ((first - runs[:, 0]) % rule.chunk).any()):
        return slots, {"mask": mask.visible}  # Its chunks do not start where kvsift's do.
    masking = dict(vars(rule))
    if real is not None and runs is None:
        masking["mask"] = real[:, None, None, first:]
    elif real is not None and runs is not None:
        masking["key_ranges"] = (runs - first).clamp(min=0)
    return mask.keys_in_use, masking

"""Translates a model's mask for a kvsift cache, which stores no padding."""

import dataclasses
from typing import Any

import torch

from kvsift import Error
from kvsift.transformers._mask import Mask
from kvsift.transformers._opaque import unsupported


@dataclasses.dataclass(frozen=True)
class Step:
    """One layer's share of a forward pass. Positions count padding."""

    first_query: int
    real: torch.Tensor | None  # [batch, positions] bool, on the host; None without padding.
    masking: dict[str, Any]  # Arguments of Cache.attend().


def described_step(mask: Mask, window: int | None) -> Step:
    """`window` is that of the cache's layer."""
    if mask.keys != range(mask.queries.stop):
        raise unsupported("a mask that was made for another cache")
    rule = mask.rule
    # Dropping padding between tokens would move them in a window or a chunk.
    if rule is not None and (mask.local_size is None or mask.runs is not None):
        return Step(mask.queries.start, mask.real, vars(rule))
    return _explicit_step(mask.visible, mask.real, window)


def custom_step(
    mask: torch.Tensor, tokens: int, cached: int, real: torch.Tensor | None, window: int | None
) -> Step:
    """For a caller's 4D mask. `real` marks the cached tokens, and every new one is stored."""
    if mask.shape[2] not in (1, tokens) or mask.shape[3] != cached + tokens:
        raise Error(
            f"attention_mask has shape {tuple(mask.shape)}, but must end in "
            f"{(tokens, cached + tokens)}: it covers the cached tokens and the new ones"
        )
    if real is not None:
        if mask.shape[0] not in (1, len(real)):
            raise Error(f"attention_mask has {len(mask)} rows, but the cache has {len(real)}")
        real = torch.cat([real[:, :cached], real.new_ones(len(real), tokens)], dim=1)
        if (_shows(mask) & ~real[:, None, None].to(mask.device)).any():
            raise unsupported("a mask that shows padding, which its cache has not stored")
    return _explicit_step(mask.expand(-1, -1, tokens, -1), real, window)


def _shows(mask: torch.Tensor) -> torch.Tensor:
    return mask != -torch.inf if mask.is_floating_point() else mask.bool()


def _explicit_step(mask: torch.Tensor, real: torch.Tensor | None, window: int | None) -> Step:
    """Takes `[batch, heads, queries, positions]`, and keeps the rows and columns of real tokens."""
    _, heads, queries, positions = mask.shape
    first_query = positions - queries
    cached: torch.Tensor = torch.tensor([first_query])
    if real is not None:
        rows, columns = real[:, first_query:], real
        cached = real[:, :first_query].sum(1)
        shape = (len(real), heads, int(rows.sum(1).max()), int(columns.sum(1).max()))
        compact = mask.new_full(shape, -torch.inf if mask.is_floating_point() else False)
        for i, padded in enumerate(mask.expand(len(real), -1, -1, -1)):
            kept = padded[:, rows[i]][:, :, columns[i]]
            compact[i, :, : kept.shape[1], : kept.shape[2]] = kept
        mask = compact
    if window is not None and mask.shape[3] > window:
        last_hidden = cached[:, None, None, None] + torch.arange(mask.shape[2])[:, None] - window
        hidden = torch.arange(mask.shape[3], device=mask.device) <= last_hidden.to(mask.device)
        if (_shows(mask) & hidden).any():
            raise unsupported(f"a mask that shows tokens beyond its cache's window of {window}")
    return Step(first_query, real, {"causal": False, "mask": mask})

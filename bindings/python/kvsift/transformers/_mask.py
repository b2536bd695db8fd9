"""Reduces a model's mask to padding and a window, without building queries by keys."""

import dataclasses
import types
from typing import Any

import torch
from transformers import masking_utils

from kvsift import Error
from kvsift.transformers._opaque import Opaque, unsupported


@dataclasses.dataclass(eq=False)
class Mask(Opaque):
    """A causal mask. Positions count padding, as transformers does."""

    first_query: int  # The position of the first query.
    first_key: int  # That of the first key that a stock cache returns.
    window: int | None
    real: torch.Tensor | None  # [batch, positions to the last query]; None without padding.

    misuse = (
        "kvsift does not support this model, which changes the attention mask or computes "
        "attention itself (as ALiBi models do)"
    )
    ndim = 4  # Models pass a finished mask on untouched.

    def contiguous(self) -> "Mask":
        return self


def describe_mask(
    *,
    batch_size: int,
    q_length: int,
    q_offset: int | torch.Tensor = 0,
    kv_offset: int | torch.Tensor = 0,
    mask_function: object = masking_utils.causal_mask_function,
    attention_mask: torch.Tensor | Mask | None = None,
    local_size: int | None = None,
    **_: Any,
) -> Mask:
    """The mask function that transformers calls once for each kind of layer in a forward pass."""
    if isinstance(attention_mask, Mask):  # generate() makes it early for a static cache.
        return attention_mask
    expected: object = masking_utils.causal_mask_function
    if local_size is not None:
        expected = masking_utils.sliding_window_causal_mask_function(local_size)
    if not _same_closure(mask_function, expected):
        raise unsupported(
            "masks other than causal and sliding-window ones (bidirectional or chunked attention, "
            "packed sequences, overlays)"
        )
    first_query = int(q_offset)
    real = _real_tokens(attention_mask, batch_size, first_query + q_length)
    if real is not None and local_size is not None and real.shape[1] > local_size:
        # Padding is dropped, which would pull older tokens into the window.
        runs = real[:, 0] + (real[:, 1:] & ~real[:, :-1]).sum(1)
        if (runs > 1).any():
            raise unsupported("padding between tokens in a sliding-window layer; pad on the left")
    return Mask(first_query, int(kv_offset), local_size, real)


def _real_tokens(mask: torch.Tensor | None, batch: int, positions: int) -> torch.Tensor | None:
    if mask is None:
        return None
    if mask.ndim != 2 or mask.shape[0] not in (1, batch) or mask.shape[1] < positions:
        raise Error(
            f"attention_mask has shape {tuple(mask.shape)}, but must be {(batch, positions)}: "
            "it covers the cached tokens and the new ones"
        )
    real = mask[:, :positions].bool().expand(batch, -1)
    return None if real.all() else real.clone()


def _same_closure(a: Any, b: Any) -> bool:
    """Whether two mask functions are the same code over the same captured values."""
    if type(a) is not type(b):
        return False
    if isinstance(a, tuple):
        return len(a) == len(b) and all(map(_same_closure, a, b))
    if isinstance(a, types.FunctionType):
        captured = [tuple(cell.cell_contents for cell in f.__closure__ or ()) for f in (a, b)]
        return a.__code__ is b.__code__ and _same_closure(*captured)
    return bool(a == b)

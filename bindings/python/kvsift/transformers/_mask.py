"""Reduces a model's mask to padding and a rule, and builds queries by keys only if that fails."""

import dataclasses
import functools
import types
from collections.abc import Callable
from typing import Any

import torch
from transformers import masking_utils

from kvsift import Error
from kvsift.transformers._opaque import Opaque


@dataclasses.dataclass(frozen=True)
class Rule:
    """A pattern that kvsift applies without a mask. The fields are attention()'s arguments."""

    causal: bool
    window: int | None = None
    chunk: int | None = None  # Counted from each row's first real token.


@dataclasses.dataclass(eq=False)
class Mask(Opaque):
    """A mask that transformers has described. Positions count padding, as they do there."""

    batch: int
    queries: range  # Their positions.
    keys: range  # The positions of the slots that a stock cache returns.
    rule: Rule | None  # None for any other pattern.
    local_size: int | None  # The layer's window or chunk, whatever the pattern.
    padding: torch.Tensor | None  # The caller's attention_mask.
    build: Callable[[], torch.Tensor]
    handle: torch.Tensor | None = None  # For torch.compile.
    # By a layer's window, the Step that has translated it, and the result.
    maskings: dict[int | None, tuple[Any, Any]] = dataclasses.field(default_factory=dict)
    packings: dict[str, torch.Tensor] = dataclasses.field(default_factory=dict)  # Checked ones.

    misuse = (
        "kvsift does not support this model, which changes the attention mask or computes "
        "attention itself (as ALiBi models do)"
    )
    ndim = 4  # Models pass a finished mask on untouched.

    def contiguous(self) -> "Mask":
        return self

    def __getitem__(self, index: Any) -> Any:
        """Layers that share another's keys may run only the queries whose logits are wanted."""
        whole = slice(None)
        if isinstance(index, tuple) and len(index) == 4 and index[:2] + index[3:] == (whole,) * 3:
            rows = index[2]
            if isinstance(rows, slice) and rows.stop is None and rows.step is None:
                return self  # Attention calls last().
        return super().__getitem__(index)

    def last(self, queries: int) -> "Mask":
        """The mask of the last queries."""
        if queries >= len(self.queries):
            return self
        rows, padding = self.queries[-queries:], self.padding
        kept = self.keys, self.rule, self.local_size, padding
        return Mask(self.batch, rows, *kept, lambda: self.visible[:, :, -queries:])

    def check_packing(self, name: str, bounds: torch.Tensor) -> None:
        """`bounds` are those of packed texts. None may see the one before it."""
        if self.packings.get(name) is bounds:
            return
        tokens = len(self.queries)
        rows, starts = (bounds[1:-1] // tokens).long(), (bounds[1:-1] % tokens).long()
        rows, starts = rows[starts > 0], starts[starts > 0]
        before = starts - 1 + self.queries.start - self.keys.start
        if len(starts) and (self.rule is not None or self.visible[rows, 0, starts, before].any()):
            raise Error(
                f"{name} packs texts together, but the model's mask lets them see each other; give "
                "position_ids that start again, use_cache=False and no attention_mask"
            )
        self.packings[name] = bounds

    @functools.cached_property
    def visible(self) -> torch.Tensor:
        """`[batch, 1, queries, keys]` bool, padding included."""
        return self.build()

    @functools.cached_property
    def real(self) -> torch.Tensor | None:
        """`[batch, positions]` bool to the last key in use; None without padding.

        It is on the host, so a model on a GPU is waited for once a forward pass, not once a layer.
        """
        given, positions = self.padding, self.keys.start + self.keys_in_use
        if given is None:
            return None
        if given.ndim != 2 or given.shape[0] not in (1, self.batch) or given.shape[1] < positions:
            raise Error(
                f"attention_mask has shape {tuple(given.shape)}, but must be "
                f"{(self.batch, positions)}: it covers the cached tokens and the new ones"
            )
        real = given[:, :positions].bool().cpu().expand(self.batch, -1)
        return None if real.all() else real.clone()

    @property
    def keys_in_use(self) -> int:
        """A static cache has unused slots after them."""
        if self.rule is not None and self.rule.causal:
            return self.queries.stop - self.keys.start
        return len(self.keys)

    @functools.cached_property
    def runs(self) -> torch.Tensor | None:
        """`[batch, 2]` bounds of the real tokens; None if a row has padding between them."""
        real = self.real
        if real is None:
            return torch.tensor([0, self.keys.start + self.keys_in_use]).expand(self.batch, 2)
        if (real[:, 0] + (real[:, 1:] & ~real[:, :-1]).sum(1) > 1).any():
            return None
        first = real.byte().argmax(1)
        return torch.stack([first, first + real.sum(1)], dim=1)


def describe_mask(
    *,
    batch_size: int,
    q_length: int,
    kv_length: int,
    q_offset: int | torch.Tensor = 0,
    kv_offset: int | torch.Tensor = 0,
    mask_function: Callable[..., Any] = masking_utils.causal_mask_function,
    attention_mask: torch.Tensor | None = None,
    local_size: int | None = None,
    use_vmap: bool = False,
    device: torch.device | str = "cpu",
    **_: Any,
) -> Mask:
    """Takes what transformers gives to a mask function."""
    queries = range(int(q_offset), int(q_offset) + q_length)
    keys = range(int(kv_offset), int(kv_offset) + kv_length)

    def build() -> torch.Tensor:
        visible = masking_utils.sdpa_mask(
            batch_size=batch_size,
            q_length=q_length,
            kv_length=kv_length,
            q_offset=queries.start,
            kv_offset=keys.start,
            mask_function=mask_function,
            attention_mask=attention_mask,
            allow_is_causal_skip=False,
            use_vmap=use_vmap,
            device=device,
        )
        assert visible is not None  # No skip is allowed.
        return visible

    rule = _recognise(mask_function, local_size, batch_size, attention_mask)
    return Mask(batch_size, queries, keys, rule, local_size, attention_mask, build)


def hiding_with_infinity(mask: torch.Tensor) -> torch.Tensor:
    """Takes a caller's 4D mask. transformers hides with the lowest float, which is not skipped."""
    if mask.ndim != 4:
        raise Error(f"attention got a mask of shape {tuple(mask.shape)}, but it must have 4 axes")
    if not mask.is_floating_point():
        return mask
    return mask.masked_fill(mask == torch.finfo(mask.dtype).min, -torch.inf)


def _recognise(
    function: object, size: int | None, batch: int, padding: torch.Tensor | None
) -> Rule | None:
    if function is masking_utils.causal_mask_function:
        return Rule(causal=True)
    if function is masking_utils.bidirectional_mask_function:
        return Rule(causal=False)
    if size is None:
        return None
    if same_closure(function, masking_utils.sliding_window_causal_mask_function(size)):
        return Rule(causal=True, window=size)
    left = torch.zeros(batch, dtype=torch.long)
    if padding is not None:
        left = (padding.cumsum(-1) == 0).sum(-1)
    if same_closure(function, masking_utils.chunked_causal_mask_function(size, left)):
        return Rule(causal=True, chunk=size)
    return None


def same_closure(a: Any, b: Any) -> bool:
    """Whether two mask functions are the same code over the same captured values."""
    if type(a) is not type(b):
        return False
    if isinstance(a, tuple):
        return len(a) == len(b) and all(map(same_closure, a, b))
    if isinstance(a, types.FunctionType):
        captured = [tuple(cell.cell_contents for cell in f.__closure__ or ()) for f in (a, b)]
        return a.__code__ is b.__code__ and same_closure(*captured)
    return torch.equal(a.cpu(), b.cpu()) if isinstance(a, torch.Tensor) else bool(a == b)

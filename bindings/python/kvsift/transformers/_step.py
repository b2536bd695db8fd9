"""Translates a model's masks for a kvsift cache, which stores no padding."""

from typing import Any

import torch

from kvsift import Error
from kvsift.transformers._mask import Mask
from kvsift.transformers._opaque import unsupported
from kvsift.transformers._rows import Rows, real_up_to

Masking = dict[str, Any] | None


class Step:
    """What the layers of one forward pass share. Positions count padding.

    Args:
        mask: The first layer's, which decides the new tokens that are stored.
        stored: Marks the cached tokens, as Storage.real does.
        has_padding: Whether those may include padding, as after a 4D mask.

    Attributes:
        real: Marks the cached tokens and the new ones; None if that is all of them.
    """

    def __init__(
        self,
        mask: Mask | torch.Tensor,
        batch: int,
        queries: range,
        stored: torch.Tensor | None,
        has_padding: bool,
    ) -> None:
        self.queries, self._batch, self._has_padding = queries, batch, has_padding
        cached = queries.start
        shown = mask.real if isinstance(mask, Mask) else None
        self.real = shown
        if stored is not None or shown is not None:
            new = real_up_to(shown, batch, queries.stop)[:, cached:]
            real = torch.cat([real_up_to(stored, batch, cached), new], dim=1)
            self.real = None if real.all() else real
        self.rows = Rows(batch, len(queries), None if self.real is None else self.real[:, cached:])

    def last(self, queries: int, mask: Mask | torch.Tensor) -> "Step":
        """For a layer that shares another's keys, and runs fewer queries."""
        step = Step(mask, self._batch, self.queries[-queries:], self.real, self._has_padding)
        if not isinstance(mask, Mask) and min(step.rows.counts) < queries:
            raise unsupported("a 4D mask for only some of the queries of a padded batch")
        return step

    def masking(self, mask: Mask | torch.Tensor, layer: int, window: int | None) -> Masking:
        """Returns those arguments of Sequence.attend() that a layer with this window needs.

        It returns None for a first prompt whose mask shows tokens that the window would hide.
        """
        if not isinstance(mask, Mask):
            return self._custom(mask, window)
        known = mask.maskings.get(window)
        if known is None or known[0] is not self:
            known = mask.maskings[window] = self, self._described(mask, layer, window)
        return known[1]

    def _described(self, mask: Mask, layer: int, window: int | None) -> Masking:
        if mask.queries != self.queries or mask.keys != range(self.queries.stop):
            raise unsupported("a mask that was made for another cache")
        rule = mask.rule
        if rule is not None and rule.causal and mask.local_size is None and window is not None:
            # Only the cache has the window. A stock one applies it between steps.
            rule = rule if len(self.queries) == 1 or self.queries.stop <= window else None
        elif rule is not None and mask.local_size != window:
            raise Error(
                f"layer {layer} of the model has the window {mask.local_size}, "
                f"but the cache's config gives {window}"
            )
        if self.real is not mask.real:
            stored, shown = (self._all(real) for real in (self.real, mask.real))
            if not torch.equal(stored, shown):
                if not self._has_padding or (shown & ~stored).any():
                    raise unsupported(
                        "changing the attention_mask of tokens that are already cached"
                    )
                rule = None
        # Dropping padding between tokens would move them in a window or a chunk.
        if rule is None or (window is not None and mask.real is not None and mask.runs is None):
            return self._explicit(mask.visible, window)
        if not rule.causal:
            return {"causal": False}
        return {} if rule.chunk is None else {"chunk": rule.chunk}

    def _all(self, real: torch.Tensor | None) -> torch.Tensor:
        return real_up_to(real, self._batch, self.queries.stop)

    def _custom(self, mask: torch.Tensor, window: int | None) -> Masking:
        """For a 4D mask, from the caller or from a model that selects its keys."""
        tokens, positions = len(self.queries), self.queries.stop
        if mask.shape[2] not in (1, tokens) or mask.shape[3] != positions:
            raise Error(
                f"attention_mask has shape {tuple(mask.shape)}, but must end in "
                f"{(tokens, positions)}: it covers the cached tokens and the new ones"
            )
        if mask.shape[0] not in (1, self._batch):
            raise Error(f"attention_mask has {len(mask)} rows, but the cache has {self._batch}")
        if self.real is not None:
            real = self.real.to(mask.device)
            absent = real[:, None, self.queries.start :, None] & ~real[:, None, None]
            if (_shows(mask) & absent).any():
                raise unsupported("a mask that shows padding, which its cache has not stored")
        return self._explicit(mask.expand(-1, -1, tokens, -1), window)

    def _explicit(self, mask: torch.Tensor, window: int | None) -> Masking:
        """Takes `[batch, heads, queries, positions]`, and keeps the real rows and columns."""
        real, first = self.real, self.queries.start
        cached: torch.Tensor = torch.tensor([first])
        if real is not None:
            rows, cached = real[:, first:], real[:, :first].sum(1)
            shape = (len(real), mask.shape[1], int(rows.sum(1).max()), int(real.sum(1).max()))
            compact = mask.new_full(shape, -torch.inf if mask.is_floating_point() else False)
            for i, padded in enumerate(mask.expand(len(real), -1, -1, -1)):
                kept = padded[:, rows[i]][:, :, real[i]]
                compact[i, :, : kept.shape[1], : kept.shape[2]] = kept
            mask = compact
        if window is not None and mask.shape[3] > window:
            last = cached[:, None, None, None] + torch.arange(mask.shape[2])[:, None] - window
            hidden = torch.arange(mask.shape[3], device=mask.device) <= last.to(mask.device)
            if (_shows(mask) & hidden).any():
                if first == 0:
                    return None
                raise unsupported(f"a mask that shows tokens beyond its cache's window of {window}")
        return {"causal": False, "mask": mask}


def _shows(mask: torch.Tensor) -> torch.Tensor:
    return mask != -torch.inf if mask.is_floating_point() else mask.bool()

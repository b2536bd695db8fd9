"""One layer's attention, apart from its model: exactly, with gradients, or through a real cache."""

import dataclasses
from typing import Any

import torch

import kvsift
from kvsift import PAGE_TOKENS, ProfileLayer

_LARGEST_F16 = torch.finfo(torch.float16).max


@dataclasses.dataclass(frozen=True)
class Call:
    """The queries of a forward pass, and the keys and values of every token so far.

    Each is `[tokens, heads, dim]`.
    """

    owner: int  # The layer that stores the keys: this one, unless it shares another's.
    layer: kvsift.Layer  # The owner's.
    q: torch.Tensor
    k: torch.Tensor
    v: torch.Tensor  # In MLA, a view of k.
    options: dict[str, Any]  # The scale, the masks and so on, as Sequence.attend() takes them.

    @property
    def cached(self) -> int:
        """How many tokens come before the first query."""
        return len(self.k) - len(self.q)

    def detached(self) -> "Call":
        return dataclasses.replace(self, q=self.q.detach(), k=self.k.detach(), v=self.v.detach())

    def exact(self) -> torch.Tensor:
        output: torch.Tensor = kvsift.attention(self.q, self.k, self.v, **self.options)
        return output

    def differentiable(self) -> torch.Tensor:
        """The same as exact(), in PyTorch."""
        option, (queries, heads, dim) = self.options.get, self.q.shape
        q = (self.q * (option("scale") or dim**-0.5)).unflatten(1, (self.k.shape[1], -1))
        scores = torch.einsum("qhgd,khd->hgqk", q, self.k)
        if cap := option("softcap"):
            scores = cap * (scores / cap).tanh()
        scores = scores.flatten(0, 1) + self._bias()
        if (sinks := option("sinks")) is not None:
            scores = torch.cat([scores, sinks.view(heads, 1, 1).expand(-1, queries, 1)], dim=2)
        weights = scores.softmax(-1)[..., : len(self.k)].unflatten(0, (self.k.shape[1], -1))
        return torch.einsum("hgqk,khd->qhgd", weights, self.v).flatten(1, 2)

    def _bias(self) -> torch.Tensor:
        """`[queries, keys]`, or that for each head. It is minus infinity where a key is hidden."""
        option, keys = self.options.get, torch.arange(len(self.k), device=self.k.device)
        queries = keys[self.cached :, None]
        visible = (keys <= queries) | (not option("causal"))
        if window := option("window"):
            visible &= keys > queries - window
        if chunk := option("chunk"):
            visible &= keys // chunk == queries // chunk
        mask: torch.Tensor | None = option("mask")
        if mask is not None and mask.is_floating_point():
            return mask[0].where(visible, -torch.inf)
        return (visible if mask is None else visible & mask[0]).float().log()


class StoredLayer:
    """One layer of a real cache, which follows that layer's calls through a text."""

    def __init__(self, first: Call, settings: ProfileLayer) -> None:
        self._budget = settings.budget_share
        layer = dataclasses.replace(
            first.layer, keys=settings.keys, values=settings.values, index=bool(self._budget)
        )
        # The model runs in float32 here, so bf16 pages would count its own rounding as kvsift's.
        fits_f16 = max(first.k.abs().amax().item(), first.v.abs().amax().item()) < _LARGEST_F16 / 2
        self.cache = kvsift.Cache(
            [layer],
            max_tokens=2 * len(first.k) + 2 * PAGE_TOKENS,  # No first call is before half way.
            recent_format="f16" if fits_f16 else "bf16",
            context=kvsift.default_context(first.k.device) if first.k.is_cuda else None,
        )
        self._sequence = self.cache.sequence()

    def decode(self, call: Call) -> torch.Tensor:
        """Returns what decoding the call's tokens one by one would. They start a page.

        The tokens of a page all find the same pages sealed, so a dense layer takes them together.
        """
        held = self._sequence.length()
        self._sequence.append(0, *_states(call, held, call.cached))
        size = 1 if self._budget else PAGE_TOKENS
        starts = range(0, len(call.q), size)
        return torch.cat([self._attend(call, slice(at, at + size), True) for at in starts])

    def repeat_last(self, call: Call) -> torch.Tensor:
        """Attends the last query of the last call again, and stores nothing."""
        return self._attend(call, slice(len(call.q) - 1, len(call.q)), False)

    def _attend(self, call: Call, rows: slice, new: bool) -> torch.Tensor:
        start, stop = call.cached + rows.start, call.cached + rows.stop
        options = dict(call.options)
        if "mask" in options:
            options["mask"] = options["mask"][:, :, rows, :stop]
        if self._budget:
            options |= {"budget": self._budget, "always_sparse": True}
        states = _states(call, start, stop) if new else (None, None)
        output: torch.Tensor = self._sequence.attend(0, call.q[rows], *states, **options)
        return output


def _states(call: Call, start: int, stop: int) -> tuple[torch.Tensor, torch.Tensor | None]:
    return call.k[start:stop], None if call.layer.values_in_keys else call.v[start:stop]

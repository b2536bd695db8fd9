"""Makes the kvsift.Cache that suits a model."""

from typing import Any

import torch

import kvsift
from kvsift._location import HOST

_SHARE_OF_FREE_MEMORY = 0.8
_MOST_TOKENS = 2**24  # Also for a model that states no longest context.
_SPARE_ROWS = 16  # For forks, as of beam search.


class Pools:
    """A model's device and type are known only once its first keys arrive."""

    def __init__(self, longest: int | None, options: dict[str, Any]) -> None:
        self._longest = longest or _MOST_TOKENS
        self._rows = 1  # What the last default capacity was for.
        self._options = {name: value for name, value in options.items() if value is not None}
        self._is_sized = not self._options.keys().isdisjoint({"max_tokens", "budget_bytes"})

    def provisional(self, layers: list[kvsift.Layer]) -> kvsift.Cache:
        """One on the host, which checks the options and commits no memory."""
        given = self._options.get("context")
        on_gpu = isinstance(given, kvsift.Context) and given._location is not HOST
        return self._make(layers, kvsift.default_context() if on_gpu or given is None else given)

    def for_model(
        self,
        pool: kvsift.Cache,
        layers: list[kvsift.Layer],
        batch: int,
        device: torch.device,
        recent_format: str,
    ) -> kvsift.Cache:
        """Keeps `pool` if it will do."""
        context = self._options.get("context")
        if context is None:
            context = kvsift.default_context(device if device.type == "cuda" else "cpu")
        recent_format = self._options.get("recent_format", recent_format)
        grows = context._location is not HOST and not self._is_sized and batch > self._rows
        if context is pool.context and recent_format == pool.recent_format and not grows:
            return pool
        self._rows = batch
        return self._make(layers, context, recent_format=recent_format)

    def with_layers(self, pool: kvsift.Cache, layers: list[kvsift.Layer]) -> kvsift.Cache:
        """An empty one that is otherwise like `pool`."""
        return self._make(layers, pool.context, recent_format=pool.recent_format)

    def _make(self, layers: list[kvsift.Layer], context: Any, **chosen: Any) -> kvsift.Cache:
        options = self._options | chosen | {"context": context}
        if self._is_sized:
            return kvsift.Cache(layers, **options)
        if not isinstance(context, kvsift.Context) or context._location is HOST:
            budget = kvsift.host_memory()
        else:  # Some GPUs commit it all at once, so ask for no more than can be used.
            tokens = min((self._rows + 1) * self._longest, _MOST_TOKENS)
            sizes: dict[str, Any] = {
                "max_tokens": tokens,
                "max_sequences": 2 * self._rows + _SPARE_ROWS,
                "context": None,
            }
            enough = kvsift.Cache(layers, **options | sizes).bytes_free
            budget = min(enough, int(_SHARE_OF_FREE_MEMORY * context.memory.free))
        return kvsift.Cache(layers, budget_bytes=budget, **options)

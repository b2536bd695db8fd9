"""Measures how a model's keys turn with their position, which no config states in full."""

import inspect
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
import transformers

from kvsift.transformers._opaque import unsupported

_POSITION = 61  # Far enough to tell any two sets of frequencies apart.


class Turn(NamedTuple):
    """The arguments of a kvsift.Rope."""

    frequencies: list[float]
    interleaved: bool
    start: int

    def applied(self, keys: torch.Tensor, positions: int) -> torch.Tensor:
        pairs = torch.arange(len(self.frequencies))
        first = self.start + (2 * pairs if self.interleaved else pairs)
        second = first + (1 if self.interleaved else len(pairs))
        angles = positions * torch.tensor(self.frequencies, dtype=torch.float64)
        x, y, turned = keys[..., first], keys[..., second], keys.clone()
        turned[..., first] = x * angles.cos() - y * angles.sin()
        turned[..., second] = x * angles.sin() + y * angles.cos()
        return turned


def depends_on_length(config: transformers.PreTrainedConfig) -> bool:
    """Whether a token's keys depend on how many tokens follow it."""
    text = config.get_text_config(decoder=True)
    given = getattr(text, "rope_parameters", None) or {}
    kinds = (own.get("rope_type") for own in (given, *given.values()) if isinstance(own, dict))
    return not {"dynamic", "longrope"}.isdisjoint(kinds) or not getattr(text, "is_causal", True)


@torch.no_grad()
def find_turns(model: Any, layers: dict[int, bool]) -> dict[int, Turn]:
    """`layers` says of each whether it caches latents. Those that do not turn are left out.

    A lone token attends only to itself, so its keys at two positions differ by just the turn.
    """
    if depends_on_length(model.config):
        raise unsupported("a shift in a model whose keys depend on the length of the context")
    stock = transformers.DynamicCache()
    name = "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"
    token = model.config.get_text_config(decoder=True).vocab_size // 2
    model(
        input_ids=torch.full((2, 1), token, device=model.device),
        position_ids=torch.tensor([[0], [_POSITION]], device=model.device),
        use_cache=True,
        **{name: stock},
    )
    tables = [own.tolist() for name, own in model.named_buffers() if name.endswith("inv_freq")]
    frequencies = set(map(tuple, tables))
    turns = {}
    for number, is_latent in layers.items():
        layer: Any = stock.layers[number] if number < len(stock.layers) else None
        if layer is None or not layer.is_initialized:
            raise unsupported(f"a shift in a model that leaves layer {number} of its cache empty")
        keys = torch.cat([layer.keys, layer.values], dim=3) if is_latent else layer.keys
        tolerance = max(4 * torch.finfo(keys.dtype).eps, 1e-3)
        before, after = keys.cpu().double()
        errors = [
            (float((turn.applied(before, _POSITION) - after).norm() / after.norm()), turn)
            for turn in _candidates(frequencies, keys.shape[3])
        ]
        error, best = min(errors)
        if not error < tolerance:
            raise unsupported(
                f"a shift in this model: layer {number}'s keys do not just turn by an inv_freq"
            )
        if best.frequencies:
            turns[number] = best
    if not turns:
        raise unsupported("a shift in a model without rotary position embeddings")
    return turns


def _candidates(tables: set[tuple[float, ...]], channels: int) -> Iterator[Turn]:
    yield Turn([], False, 0)
    for table, sign, interleaved in itertools.product(tables, (1, -1), (False, True)):
        if (spare := channels - 2 * len(table)) >= 0:
            for start in {0, spare}:
                yield Turn([sign * frequency for frequency in table], interleaved, start)

"""Runs a passage through the real kernels with a profile's settings."""

import dataclasses

import torch

from kvsift import Profile
from kvsift.tune._calls import Call, StoredLayer
from kvsift.tune._model import median_seconds
from kvsift.tune._passage import Passage


@dataclasses.dataclass(frozen=True)
class Trial:
    """What a cache does to a model's predictions, and what it takes.

    Attributes:
        millinats: The mean KL divergence from the float32 model with an exact cache.
        top1: How often the two agree on the likeliest token.
        cache_bytes: Every stored byte at the end of the text.
        attention_seconds: What all the layers' attention takes for one more token.
    """

    millinats: float
    top1: float
    cache_bytes: int
    attention_seconds: float


def compare(reference: torch.Tensor, log_probs: torch.Tensor) -> torch.Tensor:
    """Returns `[tokens, 2]`: the KL divergence in millinats, and 1 where the top token is kept."""
    # p (q / p - 1) sums to 0. It cancels the normalisers' rounding, which would swamp a small KL.
    log_ratio = (log_probs - reference).masked_fill(reference.isneginf(), 0).clamp(-80, 80)
    kl = (reference.exp() * (log_ratio.expm1() - log_ratio)).sum(-1)
    return torch.stack([1000 * kl, reference.argmax(-1) == log_probs.argmax(-1)], dim=1)


def try_profile(passage: Passage, profile: Profile) -> Trial:
    stored: dict[int, StoredLayer] = {}  # A layer that reads another's keys gets its own copy.
    last: dict[int, Call] = {}

    def attend(reader: int, call: Call) -> torch.Tensor:
        if reader not in stored:
            settings = profile.layers[call.owner]
            assert settings is not None
            stored[reader] = StoredLayer(call, settings)
        last[reader] = call
        return stored[reader].decode(call)

    def step() -> torch.Tensor:
        return [stored[reader].repeat_last(call) for reader, call in last.items()][-1]

    scores = torch.cat([compare(span.reference, span.predict(attend)) for span in passage.spans])
    millinats, top1 = scores.mean(0).tolist()
    held = {call.owner: stored[reader].cache.bytes_used for reader, call in last.items()}
    return Trial(millinats, top1, sum(held.values()), median_seconds(step))

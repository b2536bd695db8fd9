"""Runs a model over a text, with a method in place of its attention.

The text fixes every input token, and a layer's cache depends only on the layers below. So the
decoded tokens can pass through the model together, a layer at a time, and give what decoding them
one by one would. Prefill attends exactly whatever the method, so one prefill serves them all.
"""

from collections.abc import Callable

import torch
from transformers import AttentionInterface, PreTrainedModel

from tests.quality.methods import LayerInputs, Method

Prefill = list[tuple[torch.Tensor, torch.Tensor]]  # Each layer's K and V, [tokens, heads, dim].


def _use_attention(model: PreTrainedModel, attention: Callable) -> None:
    """transformers builds no mask for an implementation that registers none."""
    AttentionInterface.register("quality", attention)
    model.set_attn_implementation("quality")


def _token_major(states: torch.Tensor) -> torch.Tensor:
    return states[0].transpose(0, 1).contiguous()


@torch.inference_mode()
def prefill(model: PreTrainedModel, ids: torch.Tensor) -> Prefill:
    layers: Prefill = []

    def attend(module, q, k, v, mask, **options):
        layers.append((_token_major(k), _token_major(v)))
        return AttentionInterface()["sdpa"](module, q, k, v, mask, **options)

    _use_attention(model, attend)
    model.base_model(ids[None], use_cache=False)
    return layers


@torch.inference_mode()
def decode(
    model: PreTrainedModel, past: Prefill, ids: torch.Tensor, method: Method, seed: int
) -> tuple[torch.Tensor, int]:
    """Returns [tokens, vocabulary] log-probabilities, and the whole cache's bytes at the end."""
    layer_bytes = []

    def attend(module, q, k, v, mask, scaling, **options):
        past_k, past_v = past[module.layer_idx]
        k, v = torch.cat([past_k, _token_major(k)]), torch.cat([past_v, _token_major(v)])
        output, held = method.run(LayerInputs(_token_major(q), k, v, scaling), seed)
        layer_bytes.append(held)
        return output[None], None

    _use_attention(model, attend)
    positions = len(past[0][0]) + torch.arange(len(ids))
    logits = model(ids[None], position_ids=positions[None], use_cache=False).logits[0]
    return logits.log_softmax(-1), sum(layer_bytes)


def compare(
    reference: torch.Tensor, log_probs: torch.Tensor, targets: torch.Tensor
) -> dict[str, float]:
    """Means over the decoded tokens; KL is in nats, from the reference."""
    # The expm1 terms sum to 0. They cancel the normalisers' rounding, which would swamp f16's KL.
    log_ratio = log_probs - reference
    kl = (reference.exp() * (log_ratio.expm1() - log_ratio)).sum(-1)
    return {
        "kl": kl.mean().item(),
        "top1": (reference.argmax(-1) == log_probs.argmax(-1)).float().mean().item(),
        "perplexity": torch.nn.functional.nll_loss(log_probs, targets).exp().item(),
    }

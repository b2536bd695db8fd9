"""Estimates the KL divergence that each setting of each layer would add, from one backward pass.

For a small change z in the logits, KL is z.Fz / 2, where F is the covariance of the one-hot next
token. That is the mean of (r.z)^2 / 2 over random vectors r of covariance F. Back-propagating an r
gives a gradient g at each layer's attention output, and an error e there makes r.z equal g.e. The
errors are those of the real kernels, and need no further pass through the model.
"""

import dataclasses

import torch

from kvsift import ProfileLayer
from kvsift.tune._calls import Call, StoredLayer
from kvsift.tune._passage import Passage, Span
from kvsift.tune._progress import Progress


@dataclasses.dataclass(frozen=True)
class _Probe:
    call: Call
    output: torch.Tensor
    gradient: torch.Tensor

    def divergence(self, output: torch.Tensor) -> float:
        """The sum over the tokens, if the layer gave `output`.

        Tokens and KV heads err nearly independently, and leaving out their cross terms takes
        most of the variance from the estimate.
        """
        products = self.gradient * (output - self.output)
        by_kv_head = products.reshape(len(products), self.call.k.shape[1], -1).sum(-1)
        return by_kv_head.square().sum().item() / 2


class Costs:
    """Holds the gradients of a passage."""

    def __init__(self, passage: Passage, progress: Progress) -> None:
        self._tokens = passage.span_tokens
        self._readers: dict[int, list[list[_Probe]]] = {}  # By owner, reader and span.
        generator = torch.Generator().manual_seed(0)
        by_reader: dict[int, list[_Probe]] = {}
        with progress("Taking gradients", self._tokens) as advance:
            for span in passage.spans:
                for reader, probe in _probe(span, generator).items():
                    by_reader.setdefault(reader, []).append(probe)
                advance(len(span.ids))
        for probes in by_reader.values():
            self._readers.setdefault(probes[0].call.owner, []).append(probes)

    def kl(self, layer: int, settings: ProfileLayer) -> float:
        """In nats a token, over the layer and those that share its keys."""
        total = 0.0
        for probes in self._readers[layer]:
            stored = StoredLayer(probes[0].call, settings)
            total += sum(probe.divergence(stored.decode(probe.call)) for probe in probes)
        return total / self._tokens


def _probe(span: Span, generator: torch.Generator) -> dict[int, _Probe]:
    seen: dict[int, tuple[Call, torch.Tensor]] = {}

    def attend(reader: int, call: Call) -> torch.Tensor:
        output = call.differentiable().requires_grad_()
        seen[reader] = call.detached(), output
        return output

    # Linear-attention layers update their states in place.
    with torch.enable_grad(), torch.autograd.graph.allow_mutation_on_saved_tensors():
        log_probs = span.predict(attend)
        signs = torch.randint(2, log_probs.shape, generator=generator).to(log_probs) * 2 - 1
        # The softmax's own gradient turns this into an r.
        direction = signs * (log_probs.detach() / 2).exp()
        outputs = [output for _, output in seen.values()]
        gradients = torch.autograd.grad(log_probs, outputs, direction)
    return {
        reader: _Probe(call, output.detach(), gradient)
        for (reader, (call, output)), gradient in zip(seen.items(), gradients, strict=True)
    }

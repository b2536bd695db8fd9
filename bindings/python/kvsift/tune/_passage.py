"""Runs a model over a text once, so that parts of it can be run again with other attention."""

import copy
import dataclasses
import itertools
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import torch
import transformers

import kvsift.transformers
from kvsift import PAGE_TOKENS, Error, Profile
from kvsift.tune._calls import Call
from kvsift.tune._model import forward, predict
from kvsift.tune._progress import Progress
from kvsift.tune._text import FIRST_TO_SEE_SEALED

# The number counts the calls of one forward pass, since several layers may read one's keys.
Attend: TypeAlias = Callable[[int, Call], torch.Tensor]

_SPANS = 4
_PREFILL_TOKENS = 512


class _Recorder(kvsift.transformers.Cache):
    """Keeps keys and values as tensors, in the form in which kvsift would, and calls `attend`."""

    _differentiable = True

    def __init__(self, config: transformers.PreTrainedConfig) -> None:
        super().__init__(config, "f32", "f32", precision=None)
        self.attend: Callable[[Call], torch.Tensor] = Call.exact
        self.last_calls: dict[int, Call] = {}  # Replaced and never changed, so copies share it.

    def _attend_rows(
        self,
        layer: int,
        q: torch.Tensor,
        k: torch.Tensor | None,
        v: torch.Tensor | None,
        rows: Any,
        how: dict[str, Any],
    ) -> torch.Tensor:
        described, before = self._storage.layers[layer], self.last_calls.get(layer)
        keys = _joined(before.k if before else None, k)
        values = (
            keys[..., : described.value_dim]
            if described.values_in_keys
            else _joined(before.v if before else None, v)
        )
        options = {"causal": True, "window": described.window} | how
        call = Call(layer, described, q, keys, values, options)
        self.last_calls = self.last_calls | {layer: call}
        return self.attend(call)


def _joined(*parts: torch.Tensor | None) -> torch.Tensor:
    return torch.cat([part for part in parts if part is not None])


@dataclasses.dataclass(frozen=True)
class Span:
    """Some whole pages of a text, and the model's state before them."""

    model: transformers.PreTrainedModel
    ids: torch.Tensor
    before: _Recorder
    reference: torch.Tensor  # `[tokens, vocabulary]` log-probabilities, with exact attention.

    def predict(self, attend: Attend) -> torch.Tensor:
        """A layer's keys depend only on the layers below, so the tokens can go through together."""
        cache = copy.copy(self.before)
        numbers = itertools.count()
        cache.attend = lambda call: attend(next(numbers), call)
        return predict(self.model, self.ids, cache)


class Passage:
    """A text, with spans of up to `span_tokens` spread over its second half.

    Attributes:
        layers: By number, the model's layers that store keys.
        shapes: The same as a profile.
    """

    def __init__(
        self,
        model: transformers.PreTrainedModel,
        ids: torch.Tensor,
        span_tokens: int,
        progress: Progress,
    ) -> None:
        self.tokens = len(ids)
        self.spans: list[Span] = []
        cache = _Recorder(model.config)
        spans = list(_spread(self.tokens, span_tokens))
        with progress("Reading the text", self.tokens) as advance:
            for start, stop in spans:
                for at in range(cache.get_seq_length(), start, _PREFILL_TOKENS):
                    chunk = ids[at : min(at + _PREFILL_TOKENS, start)]
                    forward(model.base_model, chunk, cache)
                    advance(len(chunk))
                before = copy.copy(cache)
                reference = predict(model, ids[start:stop], cache)
                if reference.isnan().any():
                    raise Error("the model's own predictions are NaN, with nothing compressed")
                self.spans.append(Span(model, ids[start:stop], before, reference))
                advance(stop - start)
        self.shapes: Profile = cache.describe()
        self.layers = {layer: call.layer for layer, call in cache.last_calls.items()}
        self.span_tokens = sum(len(span.ids) for span in self.spans)

    def held(self, layer: int) -> int:
        """How many of the tokens a layer's queries see at the end."""
        return min(self.layers[layer].window or self.tokens, self.tokens)


def _spread(tokens: int, span_tokens: int) -> Iterator[tuple[int, int]]:
    """Cuts the second half into equal parts of whole pages, and gives the end of each."""
    last = tokens // PAGE_TOKENS
    first = max((last + 1) // 2, FIRST_TO_SEE_SEALED // PAGE_TOKENS)
    count = min(_SPANS, -(-(last - first) * PAGE_TOKENS // span_tokens))
    edges = [(first + (last - first) * part // count) * PAGE_TOKENS for part in range(count + 1)]
    for start, stop in itertools.pairwise(edges):
        yield max(start, stop - span_tokens), stop

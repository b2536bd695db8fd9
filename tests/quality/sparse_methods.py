"""Methods that read only a share of the sealed tokens."""

import dataclasses

import torch

import kvsift
from tests.quality.methods import Kvsift, LayerInputs, is_sealed

LEAST_SHARE_TOKENS = 256  # kvsift's floor on a budget that is given as a share.
_QUERIES_AT_ONCE = 32  # Keeps the simulation's scores in the processor's cache.


@dataclasses.dataclass(frozen=True)
class Sparse(Kvsift):
    """kvsift with a budget. It stays sparse even where dense attention would be faster."""

    share: float
    index: str = kvsift.DEFAULT_INDEX_FORMAT
    rule: str = "sample"
    queries: int = 1  # In each step. They share one draw.

    @property
    def name(self) -> str:
        rule = "sampled" if self.rule == "sample" else "top-k"
        step = f", {self.queries} tokens a step" if self.queries > 1 else ""
        return f"{super().name}, {rule} {self.share:.0%}, {self.index} index{step}"

    def step_tokens(self) -> int:
        return self.queries

    def cache_options(self) -> dict:
        return {"index": self.index}

    def attend_options(self, seed: int) -> dict:
        return {"budget": self.share, "rule": self.rule, "seed": seed, "always_sparse": True}


@dataclasses.dataclass(frozen=True)
class ExactTopK:
    """A simulation of a perfect selector over float32 keys and values, renormalised.

    Like kvsift, it reads every unsealed token, and each KV head chooses one set of sealed tokens
    for its query group: those with the largest sum of true attention weights.
    """

    share: float

    @property
    def name(self) -> str:
        return f"float32, exact top-k {self.share:.0%}"

    def run(self, layer: LayerInputs, seed: int) -> tuple[torch.Tensor, int]:
        queries, keys = layer.positions()
        k, v = (x.transpose(0, 1).contiguous() for x in (layer.k, layer.v))
        runs = zip(layer.q.split(_QUERIES_AT_ONCE), queries.split(_QUERIES_AT_ONCE), strict=True)
        outputs = [self._attend(q * layer.scale, at, k, v, keys) for q, at in runs]
        return torch.cat(outputs), layer.k.nbytes + layer.v.nbytes

    def _attend(self, q, queries, k, v, keys) -> torch.Tensor:
        """q is [rows, heads, dim]; k and v are [kv_heads, tokens, dim]."""
        grouped = q.transpose(0, 1).reshape(len(k), -1, q.shape[2])
        scores = (grouped @ k.mT).unflatten(1, (-1, len(q)))  # [kv_heads, group, rows, tokens]
        weights = scores.masked_fill_(keys > queries, -torch.inf).softmax(-1)
        sealed = is_sealed(keys, queries)
        budgets = (self.share * (queries + 1).double() + 0.5).long().clamp(min=LEAST_SHARE_TOKENS)
        widest = min(int(budgets.max()), len(keys))
        best = weights.sum(1).masked_fill_(~sealed, -1).topk(widest).indices
        taken = (torch.arange(widest) < budgets).expand_as(best)
        chosen = torch.zeros(len(k), *sealed.shape, dtype=torch.bool).scatter_(2, best, taken)
        weights *= (chosen | ~sealed)[:, None]
        output = (weights.flatten(1, 2) @ v) / weights.sum(-1).flatten(1)[..., None]
        return output.reshape(q.shape[1], len(q), -1).transpose(0, 1)

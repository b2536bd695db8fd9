"""Hides several keys at several depths of a context, and asks for each of them."""

import dataclasses
import functools
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import kvsift
from tests.quality import experiment, report
from tests.quality.checkpoints import Checkpoints, digest
from tests.quality.methods import Uncompressed
from tests.quality.plan import FIB3, FIB4, Q4_EVERY_TOKEN, SAMPLED_FIB4
from tests.quality.workloads import PROSE, SMOLLM2

NAME = "SmolLM2 retrieval"
METHODS = (Uncompressed(), FIB4, SAMPLED_FIB4, FIB3, Q4_EVERY_TOKEN)
_MUST_RECALL = (FIB4, SAMPLED_FIB4)  # Every key that the uncompressed cache does.
_TOKENS = 4096
DEPTHS = (0.05, 0.25, 0.45, 0.65, 0.85)
_KEYS = {"Alice": 71432, "Bruno": 58096, "Chen": 24817, "Dora": 93651, "Emil": 36279}
_FACT = "\n\nThe pass key of {name} is {key}. Remember it. The pass key of {name} is {key}.\n\n"
_ASKING_ORDER = (2, 0, 4, 1, 3)


@dataclasses.dataclass(frozen=True)
class Haystack:
    """A context, then each question with its right answer.

    Attributes:
        ids: All the tokens.
        context: How many come before the first question.
        answers: Where each answer's tokens are, by the depth of its key.
    """

    ids: torch.Tensor
    context: int
    answers: tuple[slice, ...]

    def recalled(self, log_probs: torch.Tensor) -> list[bool]:
        """Whether greedy decoding gives each answer, from the predictions for `ids[context:]`."""
        right = log_probs.argmax(-1) == self.ids[self.context :]
        first = self.context
        return [bool(right[at.start - first : at.stop - first].all()) for at in self.answers]


def build(tokenizer, filler: str, tokens: int) -> Haystack:
    def encode(text: str) -> list[int]:
        return tokenizer(text, verbose=False).input_ids

    keys = list(_KEYS.items())
    facts = [encode(_FACT.format(name=name, key=key)) for name, key in keys]
    asked, answers = [], {}
    for which in _ASKING_ORDER:
        name, key = keys[which]
        asked += encode(f"\n\nWhat is the pass key of {name}? The pass key of {name} is")
        start = len(asked)
        asked += encode(f" {key}")
        answers[which] = start, len(asked)
    context = encode(filler)[: tokens - len(asked) - sum(map(len, facts))]
    for depth, fact in zip(DEPTHS, facts, strict=True):
        at = int(depth * tokens)
        context[at:at] = fact
    places = (slice(*(len(context) + at for at in answers[which])) for which in range(len(keys)))
    return Haystack(torch.tensor(context + asked), len(context), tuple(places))


def measure(checkpoints: Checkpoints) -> dict[str, list[bool]]:
    """By method, whether the key at each depth is recalled."""

    def compute() -> dict[str, list[bool]]:
        model = AutoModelForCausalLM.from_pretrained(SMOLLM2, dtype=torch.float32)
        haystack = build(AutoTokenizer.from_pretrained(SMOLLM2), PROSE.read_text("utf-8"), _TOKENS)
        start = haystack.context - 1
        past = experiment.prefill(model, haystack.ids[:start])
        decode = functools.partial(experiment.decode, model, past, haystack.ids[start:-1])
        return {method.name: haystack.recalled(decode(method, 0)[0]) for method in METHODS}

    code = digest(*sorted(Path(__file__).parent.glob("*.py")), PROSE, kvsift.LIBRARY_PATH)
    return checkpoints.step(NAME, code, compute)


def is_met(recalled: dict[str, list[bool]]) -> bool:
    exact = recalled[Uncompressed().name]
    return any(exact) and all(
        found or not findable
        for method in _MUST_RECALL
        for found, findable in zip(recalled[method.name], exact, strict=True)
    )


def format_table(recalled: dict[str, list[bool]]) -> str:
    rows = [[NAME, *(f"Depth {depth:.0%}" for depth in DEPTHS)]]
    rows += [[name, *("yes" if own else "no" for own in row)] for name, row in recalled.items()]
    return f"{report.table(rows)}\n\nRetrieval: {'met' if is_met(recalled) else 'MISSED'}"

"""The models and texts that quality is measured on."""

import argparse
import dataclasses
from pathlib import Path

from tests.quality.checkpoints import digest

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMOLLM2_360M = "HuggingFaceTB/SmolLM2-360M-Instruct"
SMOLLM2_1_7B = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
GPT2 = "openai-community/gpt2"

PROSE = Path(__file__).parent / "data/opticks.txt"
CODE = Path(argparse.__file__)  # Python's own, under the PSF licence.


@dataclasses.dataclass(frozen=True)
class Workload:
    """Of the text's first `tokens`, the last `decoded` are decoded and the rest prefilled.

    The first `alike` are replaced by line breaks.
    """

    name: str
    model: str
    text: Path
    tokens: int
    decoded: int = 512
    alike: int = 0

    @property
    def identity(self) -> str:
        """Differs if the model's input does. Where the text lies is no part of it."""
        return f"{self.model} {digest(self.text)} {self.tokens} {self.decoded} {self.alike}"

    @property
    def suits_sparse(self) -> bool:
        """In a short context, the least budget is far more than the share that was asked for."""
        return self.tokens >= 8192


TEXTS = (
    Workload("SmolLM2 prose", SMOLLM2, PROSE, 8192),
    Workload("SmolLM2 code", SMOLLM2, CODE, 8192),
    Workload("GPT-2 prose", GPT2, PROSE, 1024),
)
# A cache levels its keys by their first 128 tokens, which here say little about the rest.
ALIKE_STARTS = tuple(
    dataclasses.replace(text, name=f"{text.name}, alike start", alike=128) for text in TEXTS
)
# Every position is judged but the first, which sees only itself.
PROMPTS = (
    Workload("SmolLM2 prose, prompt", SMOLLM2, PROSE, 2048, decoded=2047),
    Workload("SmolLM2 code, prompt", SMOLLM2, CODE, 2048, decoded=2047),
)
MEDIUM = (
    Workload("SmolLM2-360M prose", SMOLLM2_360M, PROSE, 4096),
    Workload("SmolLM2-360M code", SMOLLM2_360M, CODE, 4096),
)
LARGE = Workload("SmolLM2-1.7B prose", SMOLLM2_1_7B, PROSE, 2048)
WORKLOADS = (*TEXTS, *ALIKE_STARTS, *PROMPTS, *MEDIUM, LARGE)

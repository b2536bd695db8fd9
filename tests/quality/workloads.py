"""The models and texts that quality is measured on."""

import argparse
import dataclasses
from pathlib import Path

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
GPT2 = "openai-community/gpt2"

PROSE = Path(__file__).parent / "data/opticks.txt"
CODE = Path(argparse.__file__)  # Python's own, under the PSF licence.


@dataclasses.dataclass(frozen=True)
class Workload:
    """Of the text's first `tokens`, the last `decoded` are decoded and the rest prefilled."""

    name: str
    model: str
    text: Path
    tokens: int
    decoded: int = 512

    @property
    def suits_sparse(self) -> bool:
        """In a short context, the least budget is far more than the share that was asked for."""
        return self.tokens >= 8192


WORKLOADS = (
    Workload("SmolLM2 prose", SMOLLM2, PROSE, 8192),
    Workload("SmolLM2 code", SMOLLM2, CODE, 8192),
    Workload("GPT-2 prose", GPT2, PROSE, 1024),
)

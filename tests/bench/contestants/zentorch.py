"""AMD's zentorch, whose kernel takes the place of PyTorch's. A variant is the tensors' type."""

import importlib.metadata

import torch

from tests.bench.contestants import pytorch
from tests.bench.contestants.problem import Prepared, Problem


def prepare(problem: Problem, variant: str) -> Prepared:
    package = importlib.metadata.distribution("zentorch")
    torch.ops.load_library(str(package.locate_file("zentorch/libzentorch.so")))
    attend = torch.ops.zentorch.zentorch_sdpa
    return pytorch.prepare_with(lambda *qkv, **mask: attend(*qkv, **mask)[0], problem, variant)

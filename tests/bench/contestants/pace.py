"""AMD PACE's paged attention, which takes only bf16."""

import functools
import importlib.metadata

import torch

from tests.bench.contestants.problem import Prepared, Problem
from tests.bench.contestants.pytorch import tensor
from tests.bench.timing import layers_to_rotate


def prepare(problem: Problem, variant: str) -> Prepared:
    package = importlib.metadata.distribution("amd-pace")
    torch.ops.load_library(str(package.locate_file("pace/lib/libpace_cpp.so")))
    q, k, v = (tensor(x, variant) for x in (problem.q, problem.k, problem.v))
    page = torch.ops.pace.slab_autotune_block_size(problem.kv_heads, problem.dim)
    sizes = (problem.tokens // page + 1, problem.kv_heads, problem.dim, page)
    arguments = ([0], q, [], [], problem.dim**-0.5, 0, torch.empty(0), 0)
    calls = []
    for _ in range(layers_to_rotate(2 * k.nbytes) if problem.queries == 1 else 1):
        pool = torch.classes.pace.SlabPool(*sizes)
        pool.create_sequence(0, problem.tokens)
        pool.cache_update([0], k, v, [])
        calls.append(functools.partial(pool.attention, *arguments))
    return Prepared(calls, lambda output: output.float().numpy().reshape(problem.q.shape))

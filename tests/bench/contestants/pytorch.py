"""PyTorch's scaled_dot_product_attention. A variant is the tensors' type."""

import functools
from collections.abc import Callable

import torch

from tests.bench.contestants.problem import Array, Prepared, Problem
from tests.bench.timing import layers_to_rotate

_TYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}


def tensor(array: Array, type_name: str) -> torch.Tensor:
    """A compact copy, with a batch axis."""
    return torch.empty(1, *array.shape, dtype=_TYPES[type_name]).copy_(torch.from_numpy(array))


def prepare_with(attend: Callable[..., torch.Tensor], problem: Problem, variant: str) -> Prepared:
    q, k, v = (tensor(x.swapaxes(0, 1), variant) for x in (problem.q, problem.k, problem.v))
    if problem.queries == 1:
        # A KV head's query group counts as that many query tokens, so that K and V are read once.
        q = q.view(1, problem.kv_heads, -1, problem.dim)
        copies = [(k.clone(), v.clone()) for _ in range(layers_to_rotate(2 * k.nbytes) - 1)]
        calls = [functools.partial(attend, q, *layer) for layer in ((k, v), *copies)]
    elif problem.past:
        mask = torch.full((problem.queries, problem.tokens), -torch.inf, dtype=q.dtype)
        calls = [functools.partial(attend, q, k, v, attn_mask=mask.triu_(problem.past + 1))]
    else:
        calls = [functools.partial(attend, q, k, v, is_causal=True)]
    shape = (problem.q_heads, problem.queries, problem.dim)
    return Prepared(calls, lambda output: output.float().reshape(shape).transpose(0, 1).numpy())


def prepare(problem: Problem, variant: str) -> Prepared:
    attend = functools.partial(torch.nn.functional.scaled_dot_product_attention, enable_gqa=True)
    return prepare_with(attend, problem, variant)

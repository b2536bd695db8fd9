"""PyTorch's scaled_dot_product_attention. Each call returns `[queries, heads, dim]`."""

import functools

import torch
from torch.nn.functional import scaled_dot_product_attention

from tests.bench.timing import Contestant, layers_to_rotate
from tests.bench.workload import Inputs, peer_copy

_TYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}


def _head_major(tensor: torch.Tensor, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    """Copies `[tokens, heads, dim]` to `[1, heads, tokens, dim]`."""
    return peer_copy(tensor.transpose(0, 1).unsqueeze(0), dtype)


def _causal(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    output = scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
    return output[0].transpose(0, 1)


def _folded(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    """Treats a KV head's query group as that many query tokens, so that K and V are read once."""
    dim = q.shape[-1]
    return scaled_dot_product_attention(q.view(1, k.shape[1], -1, dim), k, v).reshape(1, -1, dim)


def decode(inputs: Inputs) -> dict[str, Contestant]:
    contestants: dict[str, Contestant] = {}
    for name, dtype in _TYPES.items():
        q = _head_major(inputs.q, dtype)
        count = layers_to_rotate(2 * inputs.k.numel() * dtype.itemsize)
        layers = [
            (_head_major(inputs.k, dtype), _head_major(inputs.v, dtype)) for _ in range(count)
        ]
        contestants[f"torch {name}"] = [functools.partial(_folded, q, k, v) for k, v in layers]
    return contestants


def causal_prefill(inputs: Inputs) -> dict[str, Contestant]:
    q, k, v = map(_head_major, (inputs.q, inputs.k, inputs.v))
    repeated = [tensor.repeat_interleave(q.shape[1] // k.shape[1], dim=1) for tensor in (k, v)]
    return {
        "torch f32 enable_gqa": [lambda: _causal(q, k, v)],
        "torch f32 repeated heads": [lambda: _causal(q, *repeated)],
    }


def percent_error(contestant: Contestant, exact: Contestant) -> float:
    """The relative L2 error of a contestant's output, which shows that it did the same work."""
    output, expected = (torch.as_tensor(calls[0]()).float() for calls in (contestant, exact))
    return 100 * float((output - expected).norm() / expected.norm())

"""PyTorch's scaled_dot_product_attention. Each call returns `[queries, heads, dim]`."""

import functools
from collections.abc import Iterable

import torch
from torch.nn.functional import scaled_dot_product_attention

from tests.bench.timing import Contestant
from tests.bench.workload import Inputs, layers_to_rotate, peer_copy

_TYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}


def _head_major(tensor: torch.Tensor, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    """Copies `[tokens, heads, dim]` to `[1, heads, tokens, dim]`."""
    return peer_copy(tensor.transpose(0, 1).unsqueeze(0), dtype)


def _grouped(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool = False
) -> torch.Tensor:
    output = scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=True)
    return output[0].transpose(0, 1)


def _folded(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    """Treats a KV head's query group as that many query tokens, so that K and V are read once."""
    dim = q.shape[-1]
    return scaled_dot_product_attention(q.view(1, k.shape[1], -1, dim), k, v).reshape(1, -1, dim)


_FORMS = {"folded": _folded, "enable_gqa": _grouped}


def decode(inputs: Inputs, forms: Iterable[str] = tuple(_FORMS)) -> dict[str, Contestant]:
    contestants: dict[str, Contestant] = {}
    for name, dtype in _TYPES.items():
        q = _head_major(inputs.q, dtype)
        count = layers_to_rotate(2 * inputs.k.numel() * dtype.itemsize)
        layers = [
            (_head_major(inputs.k, dtype), _head_major(inputs.v, dtype)) for _ in range(count)
        ]
        for form in forms:
            calls = [functools.partial(_FORMS[form], q, k, v) for k, v in layers]
            contestants[f"torch {name} {form}"] = calls
    return contestants


def causal_prefill(inputs: Inputs) -> dict[str, Contestant]:
    q, k, v = map(_head_major, (inputs.q, inputs.k, inputs.v))
    repeated = [tensor.repeat_interleave(q.shape[1] // k.shape[1], dim=1) for tensor in (k, v)]
    return {
        "torch f32 enable_gqa": [lambda: _grouped(q, k, v, causal=True)],
        "torch f32 repeated heads": [lambda: _grouped(q, repeated[0], repeated[1], causal=True)],
    }


def percent_error(contestant: Contestant, exact: Contestant) -> float:
    """The relative L2 error of a contestant's output, which shows that it did the same work."""
    output, expected = (torch.as_tensor(calls[0]()).float() for calls in (contestant, exact))
    return 100 * float((output - expected).norm() / expected.norm())

"""The standard shape, random inputs, and kvsift's side of each contest."""

import dataclasses
import functools
import math
from pathlib import Path

import numpy as np
import torch

import kvsift
from tests.bench import machine
from tests.bench.report import progress
from tests.bench.shape import HEAD_DIM, KV_HEADS, LONG, LONGEST, Q_HEADS, SHORT
from tests.bench.timing import Contestant

NAMED_FORMATS = ("fib1", "fib2", "fib3", "fib4", "fib5", "fib6", "fib8")
_LINE_BYTES = 64


@dataclasses.dataclass(frozen=True)
class Bench:
    """What every section is given."""

    context: kvsift.Context
    rounds: int
    build_dir: Path
    decode_lengths: tuple[int, ...] = (SHORT, LONG, LONGEST)


@dataclasses.dataclass(frozen=True)
class Inputs:
    """Unit Gaussian f32 tensors, each `[tokens, heads, HEAD_DIM]`."""

    q: torch.Tensor
    k: torch.Tensor
    v: torch.Tensor

    @staticmethod
    def random(queries: int, tokens: int, kv_heads: int = KV_HEADS) -> "Inputs":
        q = torch.randn(queries, kv_heads * Q_HEADS // KV_HEADS, HEAD_DIM)
        return Inputs(q, *torch.randn(2, tokens, kv_heads, HEAD_DIM))


def layers_to_rotate(layer_bytes: int) -> int:
    """Enough that a layer has left the last-level cache before its next turn."""
    return math.ceil(2 * machine.last_level_cache_bytes() / layer_bytes)


def peer_copy(tensor: torch.Tensor, dtype: torch.dtype | None = None) -> torch.Tensor:
    """A compact copy in NumPy's memory, which gives a peer huge pages where the system has them."""
    dtype = dtype or tensor.dtype
    size = tensor.numel() * dtype.itemsize
    memory = torch.from_numpy(np.empty(size + _LINE_BYTES, np.uint8))
    start = -memory.data_ptr() % _LINE_BYTES
    return memory[start : start + size].view(dtype).view(tensor.shape).copy_(tensor)


def empty_sequence(
    context: kvsift.Context, formats: str, tokens: int, kv_heads: int = KV_HEADS, layers: int = 1
) -> kvsift.Sequence:
    """`formats` is one name for keys and values, or "keys/values"."""
    keys, _, values = formats.partition("/")
    cache = kvsift.Cache(layers, kv_heads, HEAD_DIM, tokens, keys, values or keys, context=context)
    return cache.sequence()


def kvsift_decode(context: kvsift.Context, formats: str, inputs: Inputs) -> Contestant:
    """Like its peers, it attends to a full cache and appends nothing."""
    tokens, kv_heads, _ = inputs.k.shape
    progress(f"filling {formats} caches of {tokens:,} tokens")
    info = empty_sequence(context, formats, tokens, kv_heads).cache.layers[0]
    page_bytes = info.sealed_page_bytes or info.unsealed_page_bytes
    layers = layers_to_rotate(page_bytes * max(tokens // kvsift.PAGE_TOKENS, 16))
    sequence = empty_sequence(context, formats, tokens, kv_heads, layers)
    for layer in range(layers):
        sequence.append(layer, inputs.k, inputs.v)
    return [functools.partial(sequence.attend, layer, inputs.q) for layer in range(layers)]

"""The standard shape, random inputs, and kvsift's side of each contest."""

import dataclasses
import functools
from pathlib import Path

import numpy as np
import torch

import kvsift
from tests.bench.limits import Arithmetic, Limits, Work
from tests.bench.report import progress
from tests.bench.shape import GROUP, HEAD_DIM, KV_HEADS, LONG, LONGEST, Q_HEADS, SHORT
from tests.bench.timing import Contestant, layers_to_rotate

NAMED_FORMATS = ("fib1", "fib2", "fib3", "fib4", "fib5", "fib6", "fib8")
_LINE_BYTES = 64


@dataclasses.dataclass(frozen=True)
class Bench:
    """What every section is given."""

    context: kvsift.Context
    rounds: int
    build_dir: Path
    decode_lengths: tuple[int, ...] = (SHORT, LONG, LONGEST)
    llama_depths: tuple[int, ...] = ()  # In place of each llama section's own.
    released: Path | None = None  # A build of the released commit, in place of one from git.

    def limits(self, *arithmetics: Arithmetic) -> Limits:
        return Limits(self.context.threads, self.build_dir, *arithmetics)


@dataclasses.dataclass(frozen=True)
class Inputs:
    """Unit Gaussian f32 tensors, each `[tokens, heads, dim]`."""

    q: torch.Tensor
    k: torch.Tensor
    v: torch.Tensor

    @staticmethod
    def random(
        queries: int, tokens: int, kv_heads: int = KV_HEADS, group: int = GROUP, dim: int = HEAD_DIM
    ) -> "Inputs":
        q = torch.randn(queries, kv_heads * group, dim)
        return Inputs(q, *torch.randn(2, tokens, kv_heads, dim))


def peer_copy(tensor: torch.Tensor, dtype: torch.dtype | None = None) -> torch.Tensor:
    """A compact copy in NumPy's memory, which gives a peer huge pages where the system has them."""
    dtype = dtype or tensor.dtype
    size = tensor.numel() * dtype.itemsize
    memory = torch.from_numpy(np.empty(size + _LINE_BYTES, np.uint8))
    start = -memory.data_ptr() % _LINE_BYTES
    return memory[start : start + size].view(dtype).view(tensor.shape).copy_(tensor)


def empty_sequence(
    context: kvsift.Context,
    formats: str,
    tokens: int,
    kv_heads: int = KV_HEADS,
    layers: int = 1,
    dim: int = HEAD_DIM,
) -> kvsift.Sequence:
    """`formats` is one name for keys and values, or "keys/values"."""
    keys, _, values = formats.partition("/")
    cache = kvsift.Cache(layers, kv_heads, dim, tokens, keys, values or keys, context=context)
    return cache.sequence()


def page_bytes(formats: str, kv_heads: int = KV_HEADS, dim: int = HEAD_DIM) -> int:
    sequence = empty_sequence(kvsift.default_context(), formats, SHORT, kv_heads, dim=dim)
    info = sequence.cache.layers[0]
    return info.sealed_page_bytes or info.unsealed_page_bytes


def _arithmetic(name: str) -> Arithmetic:
    return "words" if name in ("fib6", "fib8") else "bytes" if name in NAMED_FORMATS else "f32"


def _attention_work(formats: str, tokens: int, kv_heads: int, dim: int, pairs: int) -> Work:
    """Reads the tokens once, and multiplies each pair of a query head and a key twice."""
    keys, _, values = formats.partition("/")
    products: dict[Arithmetic, float] = {}
    for kind in map(_arithmetic, (keys, values or keys)):
        products[kind] = products.get(kind, 0) + pairs * dim
    return Work(page_bytes(formats, kv_heads, dim) * tokens / kvsift.PAGE_TOKENS, products)


def decode_work(formats: str, inputs: Inputs) -> Work:
    tokens, kv_heads, dim = inputs.k.shape
    return _attention_work(formats, tokens, kv_heads, dim, inputs.q.shape[1] * tokens)


def causal_work(tokens: int, window: int | None = None) -> Work:
    """Of a whole f32 prompt at the standard shape."""
    pairs = sum(min(seen, window or seen) for seen in range(1, tokens + 1))
    return _attention_work("f32", tokens, KV_HEADS, HEAD_DIM, Q_HEADS * pairs)


def chunk_work(formats: str, cached: int, queries: int) -> Work:
    """A chunk attends to itself in floats."""
    held = _attention_work(formats, cached, KV_HEADS, HEAD_DIM, Q_HEADS * cached * queries)
    own = causal_work(queries)
    floats = held.products.get("f32", 0) + own.products["f32"]
    return Work(held.bytes + own.bytes, {**held.products, "f32": floats})


def kvsift_decode(context: kvsift.Context, formats: str, inputs: Inputs) -> Contestant:
    """Like its peers, it attends to a full cache and appends nothing."""
    tokens, kv_heads, dim = inputs.k.shape
    progress(f"filling {formats} caches of {tokens:,} tokens")
    layers = layers_to_rotate(
        page_bytes(formats, kv_heads, dim) * max(tokens // kvsift.PAGE_TOKENS, 16)
    )
    sequence = empty_sequence(context, formats, tokens, kv_heads, layers, dim)
    for layer in range(layers):
        sequence.append(layer, inputs.k, inputs.v)
    return [functools.partial(sequence.attend, layer, inputs.q) for layer in range(layers)]

"""Ways to keep a cache and attend to it. Each is one row of the report.

A method gets one layer at a time: the queries of the decoded tokens, and the keys and values of
all tokens, each [tokens, heads, dim]. It returns what decoding them one by one would, and the bytes
that the layer then holds.
"""

import dataclasses
from typing import Protocol

import torch
from torch.nn.functional import scaled_dot_product_attention

import kvsift

PAGE = kvsift.PAGE_TOKENS
BLOCK = 32  # Values that share a scale in ggml's q4_0, q5_0 and q8_0.
STRETCHED_PAIRS = [4, 16, 28]  # Of 32: one that RoPE turns fast, one slowly, and one between.


@dataclasses.dataclass(frozen=True)
class LayerInputs:
    q: torch.Tensor
    k: torch.Tensor
    v: torch.Tensor
    scale: float

    @property
    def prefilled(self) -> int:
        return len(self.k) - len(self.q)

    def positions(self) -> tuple[torch.Tensor, torch.Tensor]:
        """Those of the queries, as a column, and of the keys."""
        keys = torch.arange(len(self.k))
        return keys[self.prefilled :, None], keys

    def attend(self, k: torch.Tensor, v: torch.Tensor, visible: torch.Tensor) -> torch.Tensor:
        """Float32 attention of the queries over other keys and values; visible is [q, k]."""
        q, k, v = (x.transpose(0, 1)[None] for x in (self.q, k, v))
        output = scaled_dot_product_attention(q, k, v, visible, scale=self.scale, enable_gqa=True)
        return output[0].transpose(0, 1)


class Method(Protocol):
    @property
    def name(self) -> str: ...

    def run(self, layer: LayerInputs, seed: int) -> tuple[torch.Tensor, int]: ...


@dataclasses.dataclass(frozen=True)
class Uncompressed:
    """The reference."""

    name = "float32"

    def run(self, layer: LayerInputs, seed: int) -> tuple[torch.Tensor, int]:
        queries, keys = layer.positions()
        return layer.attend(layer.k, layer.v, keys <= queries), layer.k.nbytes + layer.v.nbytes


@dataclasses.dataclass(frozen=True)
class Kvsift:
    """The real cache and kernels, with one call for each step of decoded tokens."""

    keys: str
    values: str

    @property
    def name(self) -> str:
        return f"kvsift {self.keys} / {self.values}"

    def cache_options(self) -> dict:
        return {}

    def attend_options(self, seed: int) -> dict:
        return {}

    def step_tokens(self) -> int:
        return 1

    def run(self, layer: LayerInputs, seed: int) -> tuple[torch.Tensor, int]:
        tokens, kv_heads, dim = layer.k.shape
        q, k, v = layer.q.numpy(), layer.k.numpy(), layer.v.numpy()
        formats = {"keys": self.keys, "values": self.values, **self.cache_options()}
        cache = kvsift.Cache(1, kv_heads, dim, tokens, seed=seed, **formats)
        options = self.attend_options(seed)
        start, size = layer.prefilled, self.step_tokens()
        fresh = q, k[start:], v[start:]
        with cache, cache.sequence() as sequence:
            sequence.append(0, k[:start], v[:start])
            steps = ([x[at : at + size] for x in fresh] for at in range(0, len(q), size))
            outputs = [sequence.attend(0, *step, scale=layer.scale, **options) for step in steps]
            return torch.cat([torch.from_numpy(output) for output in outputs]), cache.bytes_used


@dataclasses.dataclass(frozen=True)
class Int8Prompt:
    """The real kernels, with all the tokens in one call and nothing compressed."""

    name = "kvsift int8 prompt"

    def run(self, layer: LayerInputs, seed: int) -> tuple[torch.Tensor, int]:
        q, k, v = layer.q, layer.k, layer.v
        output = kvsift.attention(q, k, v, scale=layer.scale, causal=True, precision="int8")
        return output, k.nbytes + v.nbytes


@dataclasses.dataclass(frozen=True)
class Stretched:
    """A method on a model with outlier key channels.

    Three RoPE pairs of the keys are multiplied by `gain`, and those of the queries divided by it,
    so the model's exact output stays as it was.
    """

    method: Kvsift | Int8Prompt
    gain: int

    @property
    def name(self) -> str:
        return f"{self.method.name}, keys stretched {self.gain} times"

    def run(self, layer: LayerInputs, seed: int) -> tuple[torch.Tensor, int]:
        gains = torch.ones(2, layer.k.shape[2] // 2)  # RoPE turns channel i with i + dim / 2.
        gains[:, STRETCHED_PAIRS] = self.gain
        q, k = layer.q / gains.flatten(), layer.k * gains.flatten()
        return self.method.run(dataclasses.replace(layer, q=q, k=k), seed)


@dataclasses.dataclass(frozen=True)
class RotatedBlocks:
    """A simulation of ggml's q4_0, q5_0 or q8_0 after a Hadamard rotation.

    With `pages`, the tokens that kvsift would keep in 16 bits stay in 16 bits.
    """

    bits: int
    pages: bool

    @property
    def name(self) -> str:
        return f"rotated q{self.bits}_0, {'16-bit pages' if self.pages else 'every token'}"

    def run(self, layer: LayerInputs, seed: int) -> tuple[torch.Tensor, int]:
        tokens, kv_heads, dim = layer.k.shape
        rotation = hadamard_rotation(dim, seed)
        k, v = (round_blocks(x @ rotation, self.bits) @ rotation.T for x in (layer.k, layer.v))
        queries, keys = layer.positions()
        visible = keys <= queries
        compressed = tokens
        if self.pages:
            # A token that some query sees in 16 bits is listed a second time in that form, and
            # the mask shows each query one of the two.
            sealed = is_sealed(keys, queries)
            twice = ~sealed.all(0)
            k = torch.cat([k, layer.k[twice].half().float()])
            v = torch.cat([v, layer.v[twice].half().float()])
            visible = torch.cat([sealed, (visible & ~sealed)[:, twice]], dim=1)
            compressed = int(is_sealed(keys, tokens).sum())
        block_bytes = BLOCK * self.bits // 8 + 2
        head_bytes = compressed * dim // BLOCK * block_bytes + (tokens - compressed) * dim * 2
        return layer.attend(k, v, visible), 2 * kv_heads * head_bytes


def is_sealed(position: torch.Tensor, cached: torch.Tensor | int) -> torch.Tensor:
    """kvsift seals a page, other than the first, once a page's worth of tokens follows it."""
    page = position // PAGE
    return (page > 0) & ((page + 2) * PAGE <= cached)


def hadamard_rotation(dim: int, seed: int) -> torch.Tensor:
    """Random signs, then a Hadamard matrix; dim is a power of two."""
    matrix = torch.ones(1, 1)
    while len(matrix) < dim:
        matrix = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), matrix)
    signs = torch.randint(2, (dim, 1), generator=torch.Generator().manual_seed(seed)) * 2 - 1
    return signs * matrix / dim**0.5


def round_blocks(x: torch.Tensor, bits: int) -> torch.Tensor:
    """Encodes and decodes. A block's f16 step puts its largest magnitude on the lowest level.

    q8_0's levels are symmetric, so its lowest is -127.
    """
    blocks = x.reshape(-1, BLOCK)
    half = 2 ** (bits - 1)
    step = blocks.gather(1, blocks.abs().argmax(1, keepdim=True)) / -min(half, 127)
    levels = (blocks / step.where(step != 0, 1.0) + 0.5).floor().clamp(-half, half - 1)
    return (levels * step.half().float()).reshape(x.shape)

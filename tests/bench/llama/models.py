"""The GGUFs that the llama section runs, each written once."""

from pathlib import Path

import gguf
import numpy as np
from numpy.typing import NDArray

from docs.examples.llama.convert import convert
from tests.bench.report import progress
from tests.bench.shape import HEAD_DIM, KV_HEADS, Q_HEADS
from tests.llama.models import VOCABULARY, save

LAYERS = 2
_Q4_0 = gguf.GGMLQuantizationType.Q4_0


def _random_layers(path: Path, width: int, hidden: int) -> Path:
    """Layers with Llama-3-8B's heads, in Q4_0. Each matrix keeps the variance of its input."""
    if path.exists():
        return path
    progress(f"writing {path.name}")
    random = np.random.default_rng(0)

    def matrix(outputs: int, inputs: int) -> tuple[NDArray[np.uint8], gguf.GGMLQuantizationType]:
        weights = random.standard_normal((outputs, inputs), np.float32) * inputs**-0.5
        return gguf.quantize(weights, _Q4_0), _Q4_0

    tensors = {
        "token_embd.weight": random.standard_normal((VOCABULARY, width)),
        "output_norm.weight": np.ones(width),
        "output.weight": matrix(VOCABULARY, width),
    }
    for layer in range(LAYERS):
        own = {
            "attn_norm": np.ones(width),
            "attn_q": matrix(Q_HEADS * HEAD_DIM, width),
            "attn_k": matrix(KV_HEADS * HEAD_DIM, width),
            "attn_v": matrix(KV_HEADS * HEAD_DIM, width),
            "attn_output": matrix(width, Q_HEADS * HEAD_DIM),
            "ffn_norm": np.ones(width),
            "ffn_gate": matrix(hidden, width),
            "ffn_up": matrix(hidden, width),
            "ffn_down": matrix(width, hidden),
        }
        tensors |= {f"blk.{layer}.{name}.weight": tensor for name, tensor in own.items()}
    settings = {
        "block_count": LAYERS,
        "context_length": 2**18,
        "embedding_length": width,
        "feed_forward_length": hidden,
        "attention.head_count": Q_HEADS,
        "attention.head_count_kv": KV_HEADS,
        "attention.key_length": HEAD_DIM,
        "attention.value_length": HEAD_DIM,
        "attention.layer_norm_rms_epsilon": 1e-5,
        "rope.freq_base": 500000.0,
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    save(path.with_suffix(".part"), "llama", settings, tensors)
    return path.with_suffix(".part").rename(path)


def llama3(folder: Path) -> Path:
    """Two layers of Llama-3-8B's shape, with their feed-forward blocks, and a small vocabulary."""
    return _random_layers(folder / "llama3-layers-q4_0.gguf", width=4096, hidden=14336)


def narrow(folder: Path) -> Path:
    """The same heads and almost no weights, so that thousands of steps take seconds."""
    return _random_layers(folder / "llama3-heads-q4_0.gguf", width=256, hidden=256)


def smollm2(folder: Path, weights: str) -> Path:
    return convert(folder / f"smollm2-{weights}.gguf", weights)

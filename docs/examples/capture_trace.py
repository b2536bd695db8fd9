"""Captures one layer's queries, keys and values from a real model, for the C demo.

Run it with PyTorch and transformers installed: python docs/examples/capture_trace.py
data/README.md describes the file that it writes.
"""

import argparse
import struct
from pathlib import Path
from typing import Any

import torch
from transformers import AttentionInterface, AutoModel, AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
EXAMPLES = Path(__file__).resolve().parent


def capture(text: str, tokens: int, layer: int) -> list[torch.Tensor]:
    """Returns the layer's Q, K and V after the rotary embedding, each [tokens, heads, dim]."""
    ids = AutoTokenizer.from_pretrained(MODEL)(text, return_tensors="pt").input_ids[:, :tokens]
    if ids.shape[1] < tokens:
        raise SystemExit(f"the text has {ids.shape[1]} tokens, fewer than {tokens}")
    captured: list[torch.Tensor] = []
    attend = AttentionInterface()["sdpa"]

    def record(module: Any, *inputs: torch.Tensor, **options: Any) -> Any:
        if module.layer_idx == layer:
            captured.extend(tensor[0].transpose(0, 1) for tensor in inputs[:3])
        return attend(module, *inputs, **options)

    AttentionInterface.register("record", record)
    model = AutoModel.from_pretrained(MODEL, attn_implementation="record", dtype=torch.float32)
    if not 0 <= layer < len(model.layers):
        raise SystemExit(f"layer is {layer}, but the model has {len(model.layers)} layers")
    del model.layers[layer + 1 :]  # Later layers cannot change this one.
    with torch.inference_mode():
        model(ids, use_cache=False)
    return captured


def write_trace(
    path: Path, queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor
) -> None:
    query_tokens, q_heads, head_dim = queries.shape
    tokens, kv_heads, _ = keys.shape
    header = struct.pack("<8s5I", b"KVSTRACE", tokens, query_tokens, q_heads, kv_heads, head_dim)
    arrays = [tensor.numpy().astype("<f2").tobytes() for tensor in (queries, keys, values)]
    path.touch(mode=0o600)  # Keys and values give the prompt away.
    path.write_bytes(header + b"".join(arrays))


def main() -> None:
    prose = EXAMPLES.parents[1] / "tests/quality/data/opticks.txt"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--text", type=Path, default=prose)
    parser.add_argument("--layer", type=int, default=15)
    parser.add_argument("--tokens", type=int, default=3776, help="the default stays under 3 MB")
    parser.add_argument("--query-tokens", type=int, default=64)
    parser.add_argument("--output", type=Path, default=EXAMPLES / "data/smollm2_trace.bin")
    args = parser.parse_args()
    if not 0 < args.query_tokens <= args.tokens:
        parser.error("--query-tokens must be from 1 to --tokens")

    queries, keys, values = capture(args.text.read_text("utf-8"), args.tokens, args.layer)
    write_trace(args.output, queries[-args.query_tokens :], keys, values)
    print(f"wrote {args.output.stat().st_size:,} bytes to {args.output}")


if __name__ == "__main__":
    main()

"""Fetches SmolLM2-135M-Instruct and writes it as a GGUF: `convert.py FILE [f32|q8_0]`."""

import argparse
import json
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import safetensors
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
WEIGHTS = {
    "f32": (gguf.GGMLQuantizationType.F32, gguf.LlamaFileType.ALL_F32),
    "q8_0": (gguf.GGMLQuantizationType.Q8_0, gguf.LlamaFileType.MOSTLY_Q8_0),
}


def convert(path: Path, weights: str = "q8_0") -> Path:
    """Writes the model with its tokenizer and chat template, unless `path` exists."""
    if path.exists():
        return path
    matrix_type, file_type = WEIGHTS[weights]
    config = _read_json("config.json")
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_suffix(".part")
    writer = gguf.GGUFWriter(unfinished, "llama")
    writer.add_name(MODEL)
    writer.add_file_type(file_type)
    _add_shape(writer, config)
    _add_tokenizer(writer, config)
    _add_tensors(writer, config, matrix_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return unfinished.replace(path)


def _read(name: str) -> bytes:
    return Path(hf_hub_download(MODEL, name)).read_bytes()


def _read_json(name: str) -> Any:
    return json.loads(_read(name))


def _add_shape(writer: gguf.GGUFWriter, config: Any) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def _add_tokenizer(writer: gguf.GGUFWriter, config: Any) -> None:
    tokenizer = _read_json("tokenizer.json")
    ids = tokenizer["model"]["vocab"]
    special = {token["content"] for token in tokenizer["added_tokens"] if token["special"]}
    tokens = sorted(ids, key=ids.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens]
    )
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(_read_json("tokenizer_config.json")["chat_template"])


def _add_tensors(
    writer: gguf.GGUFWriter, config: Any, matrix_type: gguf.GGMLQuantizationType
) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_dim = config["hidden_size"] // config["num_attention_heads"]
    for name, tensor in sorted(safetensors.deserialize(_read("model.safetensors"))):
        # NumPy has no bf16, which is the upper half of an f32.
        bits = np.frombuffer(tensor["data"], np.uint16).astype(np.uint32) << 16
        weight = bits.view(np.float32).reshape(tensor["shape"])
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            weight = _interleave(weight, head_dim)
        kind = matrix_type if weight.ndim == 2 else gguf.GGMLQuantizationType.F32
        ggml_name = names[name.removesuffix(".weight")] + ".weight"
        writer.add_tensor(ggml_name, gguf.quants.quantize(weight, kind), raw_dtype=kind)


def _interleave(weight: NDArray[np.float32], head_dim: int) -> NDArray[np.float32]:
    """Hugging Face's RoPE pairs the halves of a head, and llama.cpp's pairs adjacent channels."""
    halves = weight.reshape(-1, 2, head_dim // 2, weight.shape[1])
    return halves.swapaxes(1, 2).reshape(weight.shape)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("weights", nargs="?", choices=WEIGHTS, default="q8_0")
    arguments = parser.parse_args()
    convert(arguments.file, arguments.weights)

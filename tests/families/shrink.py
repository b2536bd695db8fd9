"""Makes a tiny random model of any causal family, with each kind of layer that it has."""

import copy
import inspect
from collections.abc import Iterator
from typing import Any

import torch
import transformers

VOCABULARY = 128
WINDOW = 24
_MOST_PARAMETERS = 40_000_000

_SIZES = {
    VOCABULARY: "vocab_size vocab_size_per_layer_input encoder_hash_byte_group_vocab",
    64: "hidden_size d_model n_embd embed_dim embedding_size word_embed_proj_dim lru_width "
    "mamba_d_ssm output_size adapter_in_dim adapter_input_size adapter_out_dim hidden_size_global",
    32: "intermediate_size moe_intermediate_size shared_expert_intermediate_size ffn_dim n_inner "
    "shared_intermediate_size moe_shared_expert_intermediate_size decoder_ffn_dim encoder_ffn_dim "
    "ffn_hidden_size expert_ffn_hidden_size intermediate_size_mlp dense_intermediate_size dff "
    "kv_lora_rank q_lora_rank global_head_dim index_head_dim o_lora_rank",
    WINDOW: "sliding_window attention_chunk_size attention_window_size sliding_window_size "
    "local_attention",
    16: "head_dim kv_channels v_head_dim qk_nope_head_dim linear_key_head_dim linear_head_dim "
    "linear_value_head_dim mamba_d_head mamba_head_dim mamba_headdim mamba_chunk_size chunk_size "
    "index_topk swa_head_dim",
    8: "qk_rope_head_dim rotary_dim mamba_n_heads mamba_num_heads mamba_d_state ssm_state_size "
    "hidden_size_per_layer_input",
    4: "num_attention_heads n_head n_heads decoder_attention_heads encoder_attention_heads "
    "num_experts num_local_experts n_routed_experts moe_num_experts linear_num_value_heads "
    "linear_num_heads index_n_heads zero_expert_num swa_num_attention_heads",
    2: "num_key_value_heads num_experts_per_tok moe_topk moe_k linear_num_key_heads top_k_experts "
    "swa_num_key_value_heads",
    1: "n_group topk_group n_groups mamba_n_groups first_k_dense_replace",
}
_SIZE = {name: size for size, names in _SIZES.items() for name in names.split()}
_DEPTHS = ("num_hidden_layers", "n_layer", "n_layers", "num_layers", "decoder_layers")
_DEPTHS += ("encoder_layers", "depth")
_TOKENS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 1}

# What the rules above get wrong, and features that a family's default config leaves off.
_EXPERTS = {"n_routed_experts": 4, "num_experts_per_tok": 2, "n_shared_experts": 1}
_SHARING = {"num_hidden_layers": 4, "num_kv_shared_layers": 2}
_SHARING |= {"layer_types": ["sliding_attention", "full_attention"] * 2}
_INDEXER = {"indexer_n_heads": 4, "indexer_kv_heads": 1, "indexer_head_dim": 16}
_INDEXER |= {"indexer_budget": 16, "indexer_compress_ratio": 4}
_WINDOWED_LATENTS = {"num_attention_heads": 2, "num_key_value_heads": 2, "q_lora_rank": 32}
_WINDOWED_LATENTS |= {"kv_lora_rank": 48, "head_dim": 32, "qk_nope_head_dim": 24, "v_head_dim": 16}
_ROPE = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [4, 2, 2]}
OVERRIDES: dict[str, dict[str, Any]] = {
    "bamba": {"attn_layer_indices": [1]},
    "blenderbot": {"max_position_embeddings": 256},
    "blt": {"num_hidden_layers": 4},
    "cohere_compass_text": {"rope_parameters": {"full_attention": _ROPE}},
    "dbrx": {
        "attn_config": {"kv_n_heads": 2, "rope_theta": 1e4, "clip_qkv": 8.0},
        "ffn_config": {"hidden_size": 64, "ffn_hidden_size": 32},
    },
    "deepseek_v2": _EXPERTS,
    "dots1": _EXPERTS,
    "dots3_note_text": {f"swa_{name}": size for name, size in _WINDOWED_LATENTS.items()},
    "dots3_note_vision_encoder": {"pyramid_num_routed": [-1]},
    "falcon_h1": {"mamba_d_ssm": 128},
    "gemma3n_text": _SHARING | {"intermediate_size": 32},
    "gemma4_text": _SHARING | {"global_head_dim": 32},
    "gemma4_unified_text": _SHARING | {"global_head_dim": 32},
    "granitemoehybrid": {"layer_types": ["mamba", "attention"] * 2},
    "inkling2_loop_text": {"unpadded_vocab_size": VOCABULARY},
    "inkling2_text": {"unpadded_vocab_size": VOCABULARY},
    "kolibri1_1": {"index_num_heads": 2},
    "lfm2": {"layer_types": ["conv", "full_attention"] * 2},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 2},
    "longcat_flash": {"head_dim": 8, "num_layers": 2},
    "mamba2": {"num_heads": 8},
    "qwen4_exp_text": _INDEXER,
    "reformer": {"axial_pos_embds_dim": (32, 32)},
    "xlm": {"emb_dim": 64},
    "xlstm": {"hidden_size": 128},
    "xmod": {"default_language": "en_XX"},
    "zaya": {"num_experts_per_tok": 1},
}


def candidates(family: str) -> Iterator[transformers.PreTrainedConfig]:
    """Ever deeper configs that have every kind of layer. The first that runs will do."""
    default = transformers.AutoConfig.for_model(family)
    failure, found = None, False
    for depth in (4, 6, 12, None):
        try:
            config = type(default)(**_arguments(default, depth))
        except Exception as error:
            failure = error
            continue
        if _kinds(config) >= _kinds(default) or "layer_types" in _overrides(
            default.get_text_config()
        ):
            found = True
            yield config
    if not found:
        raise failure or ValueError("no depth has every kind of layer")


def _overrides(config: Any) -> dict[str, Any]:
    return copy.deepcopy(OVERRIDES.get(config.model_type, {}))


def _kinds(config: Any) -> set[str]:
    return set(getattr(config.get_text_config(decoder=True), "layer_types", None) or ())


def _arguments(default: Any, depth: int | None) -> dict[str, Any]:
    given: dict[str, Any] = {}
    for name, parameter in inspect.signature(type(default)).parameters.items():
        value = vars(default).get(name, parameter.default)
        is_head = name in ("head_dim", "num_key_value_heads")
        if isinstance(value, transformers.PreTrainedConfig):
            given[name] = type(value)(**_arguments(value, depth if "text" in name else 1))
        elif name in _SIZE and (is_head or (parameter.default and isinstance(value, int))):
            given[name] = _SIZE[name]
        elif name in _DEPTHS and depth is not None:
            given[name] = depth
        elif name in _TOKENS:
            given[name] = _TOKENS[name]
        elif name == "is_decoder":
            given[name] = True
    if "kv_lora_rank" in given:
        given["num_key_value_heads"] = _SIZE["num_attention_heads"]
        given.pop("head_dim", None)
    return given | _overrides(default)


def build(config: transformers.PreTrainedConfig, attention: str) -> Any:
    """The same weights each time. None is zero, and scores are of about unit size."""
    with torch.device("meta"):
        model = _construct(config, attention)
    if (count := sum(weight.numel() for weight in model.parameters())) > _MOST_PARAMETERS:
        raise ValueError(f"it still has {count:,} parameters")
    torch.manual_seed(0)
    model = _construct(config, attention)
    for name, weight in model.named_parameters():
        if weight.ndim > 1:
            weight.data.normal_(0, weight.shape[-1] ** -0.5)
        elif name.endswith("sinks") or not weight.any():
            weight.data.uniform_(0.2, 0.6)
    return model.eval().requires_grad_(False)


def _construct(config: transformers.PreTrainedConfig, attention: str) -> Any:
    make = transformers.AutoModelForCausalLM.from_config
    return make(copy.deepcopy(config), attn_implementation=attention, dtype=torch.float32)

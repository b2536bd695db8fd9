"""Small random models, each with eager attention and with kvsift's."""

import contextlib
import copy
import functools

import torch
from transformers import AutoConfig, AutoModelForCausalLM

import kvsift.transformers

VOCABULARY = 97
WINDOW = 200  # Long enough to hold a sealed page.

_COMMON = {
    "vocab_size": VOCABULARY,
    "hidden_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "initializer_range": 0.08,  # Scores of about unit size, so that attention is not uniform.
    "pad_token_id": 0,
    "bos_token_id": None,
    "eos_token_id": None,
}
_GROUPED = {"num_key_value_heads": 2, "intermediate_size": 64}
FAMILIES = {
    "llama": _GROUPED,
    "qwen2": _GROUPED
    | {"use_sliding_window": True, "sliding_window": WINDOW, "max_window_layers": 1},
    "qwen3": _GROUPED | {"head_dim": 64},
    "mistral": _GROUPED | {"sliding_window": WINDOW},
    "gemma2": _GROUPED
    | {
        "head_dim": 32,
        "sliding_window": WINDOW,
        "query_pre_attn_scalar": 16,
        "attn_logit_softcapping": 2.0,
    },
    "gpt_oss": _GROUPED
    | {"head_dim": 32, "sliding_window": WINDOW, "num_local_experts": 2, "num_experts_per_tok": 2},
    "llama4_text": _GROUPED
    | {
        "head_dim": 32,
        "attention_chunk_size": 96,
        "no_rope_layers": [1, 0],  # A chunked layer, then a full one.
        "intermediate_size_mlp": 64,
        "num_local_experts": 2,
    },
    "gpt2": {"scale_attn_by_inverse_layer_idx": True},
}


_LATENT = {"num_key_value_heads": 4, "intermediate_size": 64, "first_k_dense_replace": 2}
_LATENT |= {"kv_lora_rank": 48, "qk_rope_head_dim": 16, "qk_nope_head_dim": 32, "v_head_dim": 24}
_LINEAR = {"linear_key_head_dim": 16, "linear_value_head_dim": 16}
_LINEAR |= {"linear_num_key_heads": 2, "linear_num_value_heads": 2}
_LONG_ROPE = {"rope_type": "longrope", "short_factor": [1.0] * 16, "long_factor": [4.0] * 16}
_OTHERS = {  # For tests of their own.
    "deepseek_v3": _LATENT | {"q_lora_rank": 32},
    "qwen3_5_text": _GROUPED
    | _LINEAR
    | {"head_dim": 32, "layer_types": ["linear_attention", "full_attention"]},
    "gemma4_text": _GROUPED
    | {"head_dim": 32, "global_head_dim": 64, "sliding_window": 16, "num_kv_shared_layers": 2}
    | {"vocab_size_per_layer_input": VOCABULARY, "hidden_size_per_layer_input": 8}
    | {"num_hidden_layers": 4, "layer_types": ["sliding_attention", "full_attention"] * 2},
    "mimo_v2_flash": _GROUPED
    | {"head_dim": 48, "v_head_dim": 32, "sliding_window": WINDOW}
    | {"layer_types": ["full_attention", "sliding_attention"], "mlp_layer_types": ["dense"] * 2},
    "phi3": _GROUPED
    | {"max_position_embeddings": 1024, "original_max_position_embeddings": 64}
    | {"rope_parameters": _LONG_ROPE | {"rope_theta": 1e4}},
    "glm": _GROUPED | {"head_dim": 32},  # Half of its channels turn, in adjacent pairs.
    "smollm3": _GROUPED | {"no_rope_layers": [1, 0]},
    "granite": _GROUPED | {"hidden_size": 80},  # Heads of 20.
}


@functools.cache
def model(family, attention="kvsift", dtype=torch.float32, seed=0):
    torch.manual_seed(seed)
    config = AutoConfig.for_model(
        family, **copy.deepcopy(_COMMON | (FAMILIES | _OTHERS).get(family, {}))
    )
    built = AutoModelForCausalLM.from_config(config, attn_implementation=attention)
    for name, parameter in built.named_parameters():
        if name.endswith("sinks"):
            torch.nn.init.uniform_(parameter, 3, 6)  # Large enough to matter among 200 keys.
    return built.to(dtype).eval()


def cache_for(family, name="f32", **options):
    return kvsift.transformers.Cache(model(family).config, keys=name, values=name, **options)


def prompt(tokens, padding=(0,)):
    """Random ids and their mask, with each row's padding on the left."""
    generator = torch.Generator().manual_seed(tokens)
    ids = torch.randint(1, VOCABULARY, (len(padding), tokens), generator=generator)
    mask = (torch.arange(tokens) >= torch.tensor(padding)[:, None]).long()
    return ids * mask, mask


@torch.no_grad()
def logits_in_steps(runner, ids, mask, stops, cache):
    """Feeds the tokens that the cache lacks, in chunks that end at each stop."""
    positions = (mask.cumsum(1) - 1).clamp(min=0)
    chunks = []
    for stop in stops:
        start = int(cache.get_seq_length())
        step = {"attention_mask": mask[:, :stop], "position_ids": positions[:, start:stop]}
        chunks.append(runner(ids[:, start:stop], past_key_values=cache, **step).logits)
    return torch.cat(chunks, dim=1).float()


def generated(runner, ids, mask=None, new=4, **options):
    """generate()'s whole output, for a greedy search."""
    mask = torch.ones_like(ids) if mask is None else mask
    options |= {"do_sample": False, "return_dict_in_generate": True, "output_logits": True}
    return runner.generate(ids, attention_mask=mask, max_new_tokens=new, **options)


def assert_same_output(actual, expected):
    assert torch.equal(actual.sequences, expected.sequences)
    torch.testing.assert_close(actual.logits, expected.logits, atol=2e-4, rtol=0)


@contextlib.contextmanager
def tokens_run(runner):
    """Gives a list of the tokens in each forward pass of the block."""
    counts = []
    embedding = runner.get_input_embeddings()
    with embedding.register_forward_pre_hook(lambda _, given: counts.append(given[0].shape[1])):
        yield counts

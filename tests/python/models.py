"""Small random models, each with eager attention and with kvsift's."""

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


@functools.cache
def model(family, attention="kvsift", dtype=torch.float32, seed=0):
    torch.manual_seed(seed)
    config = AutoConfig.for_model(family, **copy.deepcopy(_COMMON | FAMILIES.get(family, {})))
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

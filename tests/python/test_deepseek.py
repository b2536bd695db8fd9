"""Whole attention layers against transformers' DeepSeek-V4 and V3.2, with random weights."""

import importlib.util
import itertools
import re
from pathlib import Path

import pytest
import torch
from transformers import DeepseekV32Config, DeepseekV32Model
from transformers.models.deepseek_v32 import modeling_deepseek_v32 as v32

import kvsift
from tests.python.reference import relative_error

TOKENS = 300
CHUNKS = {"one pass": [TOKENS], "uneven": [1, 2, 1, 5, 118, 1, 1, 3, 150, 1, 1, 16]}


@pytest.fixture(scope="module")
def example():
    path = Path(__file__).parents[2] / "docs/examples/deepseek_v4.py"
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture(scope="module")
def v4(example):
    """Makes the layer of a ratio. Gives it, an empty sequence, and transformers' rows."""
    model = example.random_model()
    records = example.record_layers(model, TOKENS)

    def layer(ratio, packed=False):
        index, layers = list(example.RATIOS.values()).index(ratio), []
        module = model.layers[index].self_attn
        attention = example.Attention(module, model.rotary_emb, layers, packed=packed)
        return attention, kvsift.Cache(layers, max_tokens=4 * TOKENS).sequence(), *records[index]

    return layer


def worst_row(actual, expected):
    return max(itertools.starmap(relative_error, zip(actual, expected, strict=True)))


@pytest.mark.parametrize("chunks", CHUNKS)
@pytest.mark.parametrize("ratio", [0, 4, 128])
def test_v4_layers(v4, ratio, chunks):
    attention, sequence, x, expected = v4(ratio)
    output = torch.cat([attention(sequence, rows) for rows in x.split(CHUNKS[chunks])])
    assert worst_row(output, expected) < 2e-5


@pytest.mark.parametrize("ratio", [0, 4, 128])
def test_v4_drafts_that_close_windows_can_be_taken_back(v4, ratio):
    attention, sequence, x, expected = v4(ratio)
    attention(sequence, x[:254])
    fork = sequence.fork()
    attention(sequence, x[:40])
    sequence.truncate(253)
    assert worst_row(attention(sequence, x[253:]), expected[253:]) < 2e-5
    assert worst_row(attention(fork, x[254:]), expected[254:]) < 2e-5


def test_the_example_runs(example, capsys):
    example.main()
    found = re.findall(r"(float32|packed): (\S+) from", capsys.readouterr().out)
    assert [storage for storage, _ in found] == 3 * ["float32"] + 3 * ["packed"]
    # FP8 moves a value by 2.7%, and FP4 scores choose a few other entries.
    for storage, error in found:
        assert float(error) < (1e-5 if storage == "float32" else 0.1)


@pytest.fixture(scope="module")
def v32_layer():
    """transformers' attention module, with its inputs, its output and the tokens that it chose."""
    torch.manual_seed(0)
    config = DeepseekV32Config(
        vocab_size=16, hidden_size=64, intermediate_size=16, num_hidden_layers=1,
        num_attention_heads=4, num_key_value_heads=4, q_lora_rank=32, index_n_heads=32,
        index_topk=40, initializer_range=0.1, attn_implementation="eager",
    )  # fmt: skip
    model = DeepseekV32Model(config).requires_grad_(False).eval()
    module, seen = model.layers[0].self_attn, {}
    module.indexer.k_norm.bias.normal_()
    module.indexer.register_forward_hook(lambda _, args, out: seen.update(chosen=out[0]))
    module.register_forward_hook(
        lambda _, args, kwargs, out: seen.update(kwargs, output=out[0][0]), with_kwargs=True
    )
    model(inputs_embeds=torch.randn(1, TOKENS, 64), use_cache=False)
    return module, seen


def v32_indexer_inputs(indexer, x, low_rank, cos, sin):
    q = indexer.wq_b(low_rank).view(TOKENS, indexer.n_heads, -1)
    k = indexer.k_norm(indexer.wk(x))[:, None]
    rotary = indexer.qk_rope_head_dim
    q[..., :rotary], k[..., :rotary] = v32.apply_rotary_pos_emb(
        q[..., :rotary], k[..., :rotary], cos, sin
    )
    return q, indexer.weights_proj(x) * (indexer.n_heads * indexer.head_dim) ** -0.5, k


def v32_absorbed_inputs(module, x, low_rank, cos, sin):
    """MLA's queries and latents of 576 channels, and each head's matrix from latents to values."""
    rank, plain = module.kv_lora_rank, module.qk_nope_head_dim
    q = module.q_b_proj(low_rank).view(TOKENS, module.num_heads, -1)
    kv = module.kv_a_proj_with_mqa(x)[:, None]
    q_rope, k_rope = v32.apply_rotary_pos_emb_interleave(q[..., plain:], kv[..., rank:], cos, sin)
    up = module.kv_b_proj.weight.view(module.num_heads, -1, rank)
    q = torch.cat([torch.einsum("thd,hdr->thr", q[..., :plain], up[:, :plain]), q_rope], -1)
    return q, torch.cat([module.kv_a_layernorm(kv[..., :rank]), k_rope], -1), up[:, plain:]


@pytest.mark.parametrize("chunks", CHUNKS)
def test_v32_indexer_and_attention(v32_layer, chunks):
    module, seen = v32_layer
    x = seen["hidden_states"][0]
    cos, sin = (each[0] for each in seen["position_embeddings"])
    low_rank = module.q_a_layernorm(module.q_a_proj(x))
    index_q, weights, keys = v32_indexer_inputs(module.indexer, x, low_rank, cos, sin)
    q, latents, to_values = v32_absorbed_inputs(module, x, low_rank, cos, sin)
    layers = [
        kvsift.Layer(1, 128, "f32", ratio=1),
        kvsift.Layer(1, 576, "f32", value_dim=512, ratio=1),
    ]
    sequence = kvsift.Cache(layers, max_tokens=TOKENS).sequence()
    chosen, heads = [], []
    for rows in torch.arange(TOKENS).split(CHUNKS[chunks]):
        sequence.append(0, keys[rows])
        sequence.append(1, latents[rows])
        indices, _ = sequence.indexer_top_k(0, index_q[rows], weights[rows], 40)
        chosen.append(indices)
        heads.append(
            sequence.latent_attention(q[rows], entry_layer=1, indices=indices, scale=module.scaling)
        )
    assert torch.cat(chosen).sort().values.tolist() == seen["chosen"].sort().values.tolist()
    values = torch.einsum("thr,hdr->thd", torch.cat(heads), to_values)
    assert worst_row(module.o_proj(values.flatten(1)), seen["output"]) < 2e-5

"""What kvsift.transformers cannot do raises an error."""

import copy

import pytest
import torch
from transformers import AutoConfig

import kvsift.transformers
from tests.python.models import cache_for, logits_in_steps, model, prompt

IDS, MASK = prompt(20)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"attention_mask": torch.zeros(1, 1, 20, 21)}, "mask"),
        ({"attention_mask": torch.ones(1, 1, 20, 20, dtype=torch.long)}, "mask has dtype int64"),
        ({"attention_mask": MASK[:, :5]}, "attention_mask has shape"),
        ({"cu_seq_lens_q": torch.tensor([0, 10, 20])}, "cu_seq_lens_q"),
        ({"output_attentions": True}, "output_attentions"),
        ({"position_bias": torch.zeros(1, 4, 20, 20)}, "position_bias"),
    ],
)
def test_forward_arguments(given, cause):
    with pytest.raises(kvsift.Error, match=cause):
        model("llama")(IDS, **given)


def test_dropout():
    with pytest.raises(kvsift.Error, match="dropout"):
        copy.deepcopy(model("gpt2")).train()(IDS)


def test_forward_runs_with_gradients_on_but_backward_does_not():
    loss = model("llama")(IDS, labels=IDS).loss
    assert loss.item() == pytest.approx(model("llama", "eager")(IDS, labels=IDS).loss.item())
    with pytest.raises(kvsift.Error, match="training"):
        loss.backward()


@pytest.mark.parametrize("family", ["bloom", "mpt"])
def test_alibi(family):
    with pytest.raises(kvsift.Error, match="ALiBi"):
        model(family)(IDS)


@pytest.mark.parametrize("family", ["llama", "gpt2"])
@pytest.mark.parametrize("attention", ["eager", "sdpa"])
def test_a_kvsift_cache_under_other_attention(family, attention):
    with pytest.raises(kvsift.Error, match='attn_implementation="kvsift"'):
        model(family, attention)(IDS, past_key_values=cache_for(family))


@pytest.mark.parametrize("layers", [1, 2])
@torch.no_grad()
def test_keys_given_to_update_by_a_caller_are_not_silently_lost(layers):
    stock, cache = model("llama", "eager")(IDS[:, :19]).past_key_values, cache_for("llama")

    def seed_and_go_on():
        for number, layer in enumerate(stock.layers[:layers]):
            cache.update(layer.keys, layer.values, number)
        model("llama")(IDS[:, 19:], past_key_values=cache)

    with pytest.raises(kvsift.Error, match=r"update\(\).*layer 0.*not stored"):
        seed_and_go_on()
    logits = model("llama")(IDS, past_key_values=cache).logits
    torch.testing.assert_close(logits, model("llama", "eager")(IDS).logits, atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", ["keys", "values"])
def test_assigning_to_a_layer(name):
    with pytest.raises(kvsift.Error, match="assigning"):
        setattr(cache_for("llama").layers[0], name, torch.zeros(1, 2, 20, 32))


def test_a_refused_argument_leaves_the_cache_usable():
    cache = cache_for("llama")
    with pytest.raises(kvsift.Error, match="output_attentions"):
        model("llama")(IDS, past_key_values=cache, output_attentions=True)
    model("llama")(IDS, past_key_values=cache)
    assert cache.get_seq_length() == 20


def test_a_cache_made_for_another_model():
    with pytest.raises(kvsift.Error, match="window"):
        model("mistral")(IDS, past_key_values=cache_for("llama"))


def test_a_causal_layer_that_gets_no_mask():
    layer = model("llama").model.layers[0].self_attn
    with pytest.raises(kvsift.Error, match="builds no mask"):
        layer(torch.zeros(1, 20, 128), position_embeddings=torch.ones(2, 1, 20, 32))


@pytest.mark.parametrize(
    ("padding", "cause"), [((0,), "already cached"), ((4,), "already cached"), ((3, 3), "2 rows")]
)
def test_a_step_that_disagrees_with_the_cached_tokens(padding, cause):
    cache = cache_for("llama")
    logits_in_steps(model("llama"), *prompt(20, (3,)), [10], cache)
    with pytest.raises(kvsift.Error, match=cause):
        logits_in_steps(model("llama"), *prompt(20, padding), [20], cache)


def test_an_exhausted_budget_changes_no_layer():
    cache = cache_for("llama", max_tokens=300, max_sequences=1)
    ids, mask = prompt(550)
    logits_in_steps(model("llama"), ids, mask, [10], cache)
    with pytest.raises(kvsift.Error) as raised:
        logits_in_steps(model("llama"), ids, mask, [550], cache)
    assert raised.value.code == kvsift.Code.RESOURCE_EXHAUSTED
    assert [cache.sequences[0].length(layer) for layer in range(2)] == [10, 10]


def test_a_forward_pass_that_stopped_part_way():
    broken, cache = copy.deepcopy(model("llama")), cache_for("llama")
    broken.model.layers[1].self_attn.k_proj.weight.data.fill_(torch.nan)
    with pytest.raises(kvsift.Error, match="finite"):
        broken(IDS, past_key_values=cache)
    with pytest.raises(kvsift.Error, match="stopped part-way"):
        model("llama")(IDS, past_key_values=cache)


def test_a_crop_past_what_a_window_kept_changes_no_row():
    cache = cache_for("mistral")
    logits_in_steps(model("mistral"), *prompt(600, (450, 0)), [600], cache)
    with pytest.raises(kvsift.Error, match="window"):
        cache.crop(-300)
    assert [sequence.length() for sequence in cache.sequences] == [150, 600]


@pytest.mark.parametrize(
    ("family", "given", "cause"),
    [
        ("llama", {"budget": 0}, "budget is 0"),
        ("llama", {"budget": [0.05]}, "budget has 1 entries, but the model has 32"),
        ("llama", {"budget": [None] * 31 + [1.5]}, r"budget\[31\] is 1.5"),
        ("llama", {"budget": 0.05, "index": False}, "a budget needs one"),
        ("llama", {"budget": 0.05, "rule": "best"}, "rule is 'best'"),
        ("llama", {"keys": "fib7"}, "fib7"),
        ("t5", {}, "encoder-decoder"),
        ("minimax", {}, "their own class of cache"),
        ("qwen3_next", {"prefix_bytes": 1}, "prefix_bytes in a model with a recurrent state"),
        ("llama", {"shift_at": 100}, "shift_at is 100"),
        ("mamba", {}, "no attention heads"),
    ],
)
def test_cache_arguments(family, given, cause):
    with pytest.raises(kvsift.Error, match=cause):
        kvsift.transformers.Cache(AutoConfig.for_model(family), **given)

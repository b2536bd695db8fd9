"""generate() with kvsift: one argument, reused prefixes, and shifts."""

import copy
import pickle

import pytest
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

import kvsift
from kvsift.transformers import Cache
from tests.python.models import (
    VOCABULARY,
    assert_same_output,
    cache_for,
    generated,
    logits_in_steps,
    model,
    prompt,
    tokens_run,
)
from tests.python.reference import relative_error

EXACT = {"keys": "f32", "values": "f32"}
DOCUMENT = prompt(400)[0]


def asked(question, shared=256):
    return torch.cat([DOCUMENT[:, :shared], prompt(question)[0]], dim=1)


def prefilled(family, ids, mask=None, runner=None, reference=None, **options):
    """Checks generate() against eager attention, and returns the tokens of its first pass."""
    runner = runner or model(family)
    with tokens_run(runner) as counts:
        actual = generated(runner, ids, mask, **options)
    same = {"num_beams": options.get("num_beams", 1)}
    assert_same_output(actual, generated(reference or model(family, "eager"), ids, mask, **same))
    return counts[0]


def test_one_argument_compresses_a_model_with_other_attention():
    runner = model("llama", "sdpa")
    output = generated(runner, DOCUMENT, cache_implementation="kvsift")
    assert output.past_key_values.pool.usage.sealed_pages >= 6
    assert runner.config._attn_implementation == "sdpa"
    given = Cache(runner.config)
    assert_same_output(output, generated(model("llama"), DOCUMENT, past_key_values=given))
    with pytest.raises(kvsift.Error, match="fib7"):
        generated(runner, DOCUMENT, cache_implementation="kvsift", cache_config={"keys": "fib7"})
    assert isinstance(generated(runner, DOCUMENT).past_key_values, transformers.DynamicCache)


def test_a_pipeline_makes_a_cache_for_each_call(monkeypatch):
    words = Tokenizer(models.WordLevel({str(i): i for i in range(VOCABULARY)}, "0"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="0")
    common = {"tokenizer": tokenizer, "max_new_tokens": 5, "do_sample": False}
    runner, texts = copy.deepcopy(model("llama", "sdpa")), ["5 6 7 8", "9 11"]
    expected = transformers.pipeline("text-generation", runner, **common)(texts)
    made, make = [], Cache.__init__
    monkeypatch.setattr(
        Cache, "__init__", lambda own, *a, **k: made.append(own) or make(own, *a, **k)
    )
    given = {"cache_implementation": "kvsift"}
    assert transformers.pipeline("text-generation", runner, **common)(texts, **given) == expected
    assert transformers.pipeline("text-generation", runner, **common, **given)(texts) == expected
    assert [cache.sequences[0].length() for cache in made] == [8, 6] * 2


def test_a_cache_keeps_what_the_next_prompt_starts_with():
    given = {"past_key_values": cache_for("llama")}
    assert prefilled("llama", asked(10, 250), **given) == 260
    assert prefilled("llama", asked(12, 250), **given) == 12
    assert prefilled("llama", asked(12, 250), **given) == 1
    assert prefilled("llama", asked(9, 250), num_beams=2, **given) == 9
    assert prefilled("llama", asked(7, 250).repeat(3, 1), **given) == 7
    assert prefilled("llama", *prompt(30, (0, 4)), **given) == 30
    assert prefilled("llama", *prompt(30, (0, 5)), **given) == 26


def test_a_prompt_that_a_forward_pass_has_filled_and_drafts_after_it():
    for held, options, first in ((30, {}, 1), (20, {"prompt_lookup_num_tokens": 2}, 12)):
        cache, ids = cache_for("llama"), prompt(10)[0].repeat(1, 3)
        logits_in_steps(model("llama"), ids, torch.ones_like(ids), [held], cache)
        assert prefilled("llama", ids, past_key_values=cache, **options) == first
    logits_in_steps(model("llama"), *prompt(40), [40], cache := cache_for("llama"))
    with pytest.raises(kvsift.Error, match="holds 40 tokens"):
        generated(model("llama"), ids, past_key_values=cache)


@pytest.mark.parametrize("family", ["mistral", "qwen3_5_text", "phi3"])
def test_what_cannot_be_cut_back_is_computed_again_but_a_chat_goes_on(family):
    given = {"past_key_values": cache_for(family)}
    first = generated(model(family), DOCUMENT, **given).sequences
    assert prefilled(family, torch.cat([first, prompt(5)[0]], dim=1), **given) == 6
    assert prefilled(family, asked(8, 50), **given) == 58


def test_equal_ids_with_other_positions_are_not_reused():
    cache, ids = cache_for("llama"), prompt(30)[0]
    generated(model("llama"), ids, past_key_values=cache, position_ids=2 * torch.arange(30)[None])
    with pytest.raises(kvsift.Error, match="holds 33 tokens"):
        generated(model("llama"), ids, past_key_values=cache)


def test_stored_prefixes_serve_several_documents_until_the_weights_change():
    runner, other = copy.deepcopy(model("llama", "sdpa")), prompt(200)[0]
    given = {"cache_implementation": "kvsift", "cache_config": EXACT | {"prefix_bytes": 2**24}}
    given["runner"] = runner
    assert [prefilled("llama", ids, **given) for ids in (asked(9), other, asked(7), other)] == [
        265, 200, 7, 8,
    ]  # fmt: skip
    batch = torch.cat([asked(5), torch.nn.functional.pad(other, (61, 0))])
    assert prefilled("llama", batch, (batch > 0).long(), **given) == 8
    runner.model.layers[0].mlp.up_proj.weight.data *= 2
    assert prefilled("llama", asked(7), reference=runner, **given) == 263


def test_stored_prefixes_stay_within_their_bytes_and_can_be_saved():
    cache = cache_for("llama", prefix_bytes=2**19)  # 512 tokens.
    for tokens in range(200, 206):
        generated(model("llama"), prompt(tokens)[0], new=1, past_key_values=cache)
    assert 2**18 < cache.pool.prefix_usage.bytes_evictable <= 2**19
    assert prefilled("llama", prompt(204)[0], past_key_values=cache) == 12
    assert (
        prefilled("llama", prompt(204)[0], past_key_values=pickle.loads(pickle.dumps(cache))) == 1
    )


def test_a_window_goes_on_from_the_end_of_a_stored_prompt():
    given = {"past_key_values": cache_for("gemma2", prefix_bytes=2**24)}
    prompts = DOCUMENT, prompt(30)[0], asked(9, 400), asked(9, 280)
    assert [prefilled("gemma2", ids, **given) for ids in prompts] == [400, 30, 9, 289]


def test_tokens_that_came_without_their_ids_are_not_published():
    cache, ids = cache_for("llama", prefix_bytes=2**24), prompt(100)[0]
    logits_in_steps(model("llama"), *prompt(90), [90], cache)
    generated(model("llama"), ids, past_key_values=cache)
    cache.reset()
    assert prefilled("llama", ids, past_key_values=cache) == 100


def first_layer_only(family, attention):
    """Its keys depend on no other token, so a shift equals never having had the dropped ones."""
    runner = copy.deepcopy(model(family, attention))
    runner.model.layers[1].self_attn.o_proj.weight.data.zero_()
    return runner


@pytest.mark.parametrize("family", ["llama", "glm", "deepseek_v3", "gpt_oss"])
def test_a_shift_equals_a_text_without_the_dropped_tokens(family):
    (ids, mask), cache, runner = (
        prompt(330, (0, 30)),
        cache_for(family),
        first_layer_only(family, "kvsift"),
    )
    logits_in_steps(runner, ids, mask, [320], cache)
    assert cache.shift(keep=4, drop=50) == 64
    ids = torch.stack(
        [
            torch.cat([row[: 64 + pad], row[128 + pad :]])
            for row, pad in zip(ids, (0, 30), strict=True)
        ]
    )
    mask, cache = mask[:, :-64], pickle.loads(pickle.dumps(cache))
    logits = logits_in_steps(runner, ids, mask, [257, 266], cache)
    stock = transformers.DynamicCache()
    expected = logits_in_steps(first_layer_only(family, "eager"), ids, mask, [266], stock)
    assert relative_error(logits, expected[:, 256:]) < 1e-4


def test_a_layer_without_positions_is_not_turned():
    cache = cache_for("smollm3")
    logits_in_steps(model("smollm3"), *prompt(200), [200], cache)
    before = [cache.sequences[0].read(layer, 128)[0] for layer in range(2)]
    cache.shift(64, 64)
    after = [cache.sequences[0].read(layer, 64)[0] for layer in range(2)]
    assert [relative_error(*pair) > 0.1 for pair in zip(before, after, strict=True)] == [
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("family", "drop", "cause"),
    [
        ("gpt2", 64, "do not just turn"),
        ("phi3", 64, "depend on the length"),
        ("qwen3_5_text", 64, "recurrent state"),
        ("llama", 100, "round up to 64 and 128, but a row has 140"),
        ("llama", -1, "drop is -1"),
    ],
)
def test_a_refused_shift_changes_nothing(family, drop, cause):
    cache = cache_for(family)
    logits_in_steps(model(family), *prompt(140), [140], cache)
    with pytest.raises(kvsift.Error, match=cause):
        cache.shift(10, drop)
    assert cache.get_seq_length() == cache.sequences[0].length() == 140


def test_generate_shifts_by_itself_and_a_chat_goes_on_from_the_whole_text():
    runner, eager = first_layer_only("llama", "kvsift"), first_layer_only("llama", "eager")
    given = {"past_key_values": cache_for("llama", shift_at=256, shift_keep=10)}
    ids, mask = prompt(254, (0, 20))
    first = generated(runner, ids, mask, new=6, **given)
    assert given["past_key_values"].get_seq_length() == 259 - 64
    ids = torch.cat([first.sequences, prompt(70, (0, 0))[0]], dim=1)
    mask = torch.nn.functional.pad(mask, (0, 76), value=1)
    with tokens_run(runner) as counts:
        second = generated(runner, ids, mask, new=1, **given)
    assert counts == [71]
    for output, length, dropped in ((first, 259, 64), (second, 330, 128)):
        for row, pad in enumerate((0, 20)):
            text = ids[row, pad:length]
            expected = eager(torch.cat([text[:64], text[64 + dropped :]])[None]).logits[0, -1]
            torch.testing.assert_close(output.logits[-1][row], expected, atol=2e-4, rtol=0)
    assert prefilled("llama", ids[:1, :100], runner=runner, reference=eager, **given) == 100


def test_a_prompt_longer_than_shift_at_comes_in_parts():
    given = {"cache_implementation": "kvsift", "cache_config": {"shift_at": 256}}
    with pytest.raises(kvsift.Error, match="prefill_chunk_size"):
        generated(model("llama"), DOCUMENT, **given)
    cache = generated(model("llama"), DOCUMENT, prefill_chunk_size=64, **given).past_key_values
    assert cache.sequences[0].length() == cache.get_seq_length() == 403 - 192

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


def test_a_prompt_that_came_in_parts_is_remembered_whole():
    given = {"past_key_values": cache_for("llama")}
    generated(model("llama"), asked(9, 100), new=1, prefill_chunk_size=32, **given)
    assert prefilled("llama", asked(70, 50), **given) == 70


def test_a_held_cache_is_computed_again_by_other_weights():
    given, runner = {"past_key_values": cache_for("llama")}, copy.deepcopy(model("llama"))
    assert prefilled("llama", asked(9), runner=runner, **given) == 265
    runner.model.layers[0].mlp.up_proj.weight.data *= 2
    assert prefilled("llama", asked(7), runner=runner, reference=runner, **given) == 263
    assert prefilled("llama", asked(9), **given) == 265
    assert prefilled("llama", asked(7), **given) == 7


def test_prefixes_tell_apart_buffers_and_what_peft_sets():
    runner, given = copy.deepcopy(model("llama")), {}
    given |= {"runner": runner, "past_key_values": cache_for("llama", prefix_bytes=2**24)}
    layer = runner.model.layers[0].self_attn.k_proj
    layer.register_buffer("qweight", torch.zeros(8, dtype=torch.int32))
    layer._active_adapter, layer.scaling = ["a"], {"a": 1.0}
    assert [prefilled("llama", asked(9), **given) for _ in range(2)] == [265, 1]
    for change in (lambda: layer.qweight.add_(1), lambda: layer.scaling.update(a=0.5)):
        change()
        assert prefilled("llama", asked(9), **given) == 265
    given["past_key_values"].reset()
    with layer.register_forward_pre_hook(lambda *_: None):  # As for adapter_names.
        assert prefilled("llama", asked(9), **given) == 265


def test_a_prompt_with_other_inputs_must_go_on_from_the_cache():
    runner, given = model("gpt2"), {"past_key_values": cache_for("gpt2")}

    def run(ids, **options):
        return generated(runner, ids, token_type_ids=torch.ones_like(ids), **options)

    generated(runner, asked(9, 20), **given)
    with pytest.raises(kvsift.Error, match="holds 32 tokens, and the prompt goes on from only 20"):
        run(asked(30, 20), **given)
    with pytest.raises(kvsift.Error, match="must have more than that, but has 8"):
        runner.generate(inputs_embeds=torch.ones(1, 8, 128), max_new_tokens=1, **given)
    given["past_key_values"].reset()
    reply = run(asked(9, 20), **given).sequences
    edited = torch.cat([reply[:, :-2], prompt(6)[0]], dim=1)
    assert_same_output(run(edited, **given), run(edited))
    with pytest.raises(kvsift.Error, match="from only 20"):
        generated(runner, asked(40, 20), **pickle.loads(pickle.dumps(given)))


def test_padding_that_moves_positions_is_not_published(monkeypatch):
    runner, cache = model("llama"), cache_for("llama", prefix_bytes=2**24)
    monkeypatch.setattr(runner, "_prepare_position_ids_for_generation", lambda *_: None)
    ids, mask = prompt(200, (30,))
    generated(runner, ids, mask, past_key_values=cache)
    assert prefilled("llama", ids[:, 30:], past_key_values=cache) == 170


def test_a_changed_cache_config_takes_effect():
    runner, options = copy.deepcopy(model("llama")), {"prefix_bytes": 2**24}
    for options["keys"] in ("fib2", "fib5"):
        output = generated(runner, asked(9), cache_implementation="kvsift", cache_config=options)
        assert output.past_key_values.describe().layers[0].keys == options["keys"]


def interrupt(*_):
    raise KeyboardInterrupt


@pytest.mark.parametrize("family", ["llama", "qwen3_5_text"])
@pytest.mark.parametrize("is_first", [True, False])
def test_generate_recovers_from_a_pass_that_stopped_part_way(family, is_first):
    runner, given, ids = model(family), {"past_key_values": cache_for(family)}, asked(9, 20)
    if not is_first:
        ids = generated(runner, ids, **given).sequences
    with (
        runner.model.layers[1].register_forward_pre_hook(interrupt),
        pytest.raises(KeyboardInterrupt),
    ):
        generated(runner, ids, **given)
    with pytest.raises(kvsift.Error, match="part-way"):
        pickle.dumps(given)
    assert prefilled(family, ids, **given) == ids.shape[1]


def test_a_recurrent_state_that_took_a_refused_step_is_not_used():
    runner, (ids, mask) = model("qwen3_5_text"), prompt(21)
    cache = cache_for("qwen3_5_text", max_tokens=128)
    logits_in_steps(runner, ids, mask, [20], cache)
    with pytest.raises(kvsift.Error):
        logits_in_steps(runner, *prompt(4000), [4000], cache)
    with pytest.raises(kvsift.Error, match="part-way"):
        runner(ids[:, 20:21], past_key_values=cache)


def test_a_cache_works_once_the_model_has_kvsifts_attention():
    given = {"past_key_values": cache_for("llama")}
    with pytest.raises(kvsift.Error, match="attn_implementation"):
        generated(model("llama", "sdpa"), asked(9, 20), **given)
    assert prefilled("llama", asked(9, 20), **given) == 29


@pytest.mark.parametrize("options", [{"num_beams": 2}, {"prompt_lookup_num_tokens": 3}])
def test_other_searches_shift_too(options):
    runner, eager = first_layer_only("llama", "kvsift"), first_layer_only("llama", "eager")
    ids, cache = prompt(32)[0].repeat(1, 8), cache_for("llama", shift_at=256)
    ids = generated(runner, ids[:, :-4], new=8, past_key_values=cache, **options).sequences
    assert cache.get_seq_length() == 259 - 64
    expected = eager(torch.cat([ids[:, :64], ids[:, 128:]], dim=1)).logits[:, -1]
    actual = generated(runner, ids, new=1, past_key_values=cache).logits[0]
    torch.testing.assert_close(actual, expected, atol=2e-4, rtol=0)

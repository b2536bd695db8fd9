"""kvsift.transformers with each kind of layer, against eager attention."""

import copy

import pytest
import torch
import transformers
from packaging.version import Version
from transformers import DataCollatorWithFlattening, DynamicCache

import kvsift.transformers
from tests.families.compare import MATCHES, REFUSED, compare
from tests.python.models import (
    assert_same_output,
    cache_for,
    generated,
    logits_in_steps,
    model,
    prompt,
)
from tests.python.reference import KERNEL_ERROR, relative_error

recent = pytest.mark.skipif(
    Version(transformers.__version__) < Version("5.27"), reason="transformers is too old"
)


@pytest.fixture(autouse=True)
def _no_gradients():
    with torch.no_grad():
        yield


@pytest.mark.parametrize(
    "family",
    [
        "gemma4_text",  # Head sizes by layer, and shared keys.
        "mimo_v2_flash",  # Head counts by layer, and narrow values.
        "deepseek_v3",  # MLA.
        pytest.param("deepseek_v32", marks=recent),  # An indexer.
        "qwen3_next",  # Linear attention.
        "falcon_h1",  # A state space and attention in one layer.
        "jetmoe",  # Tiled heads.
        pytest.param("dory", marks=recent),  # Loops over its layers.
    ],
)
def test_one_family_of_each_kind(family):
    """`make test-families` runs them all."""
    result = compare(family)
    assert result.verdict == MATCHES, result.detail


def test_a_family_that_changes_its_cached_values_is_told_so():
    result = compare("diffllama")
    assert result.verdict == REFUSED
    assert "diffllama models, which compute attention themselves, or change" in result.detail


@pytest.mark.parametrize("family", ["gemma4_text", "deepseek_v3", "qwen3_5_text", "granite"])
def test_beams_and_chunks_of_a_prompt(family):
    ids, mask = prompt(150, (0, 7))
    options = {"num_beams": 2, "prefill_chunk_size": 100}
    actual = generated(model(family), ids, mask, past_key_values=cache_for(family), **options)
    assert_same_output(actual, generated(model(family, "eager"), ids, mask, **options))


def test_a_layers_shape_comes_from_its_keys_and_earlier_layers_keep_their_bits():
    """The config does not say that the windowed layer has twice the heads."""
    first, (ids, mask) = cache_for("mimo_v2_flash", "fib3"), prompt(400, (0, 30))
    logits_in_steps(model("mimo_v2_flash"), ids, mask, [400], first)
    shapes = [(own.kv_heads, own.head_dim, own.value_dim) for own in first.pool.layers]
    assert shapes == [(2, 48, 32), (4, 48, 32)]
    second = copy.copy(first)
    second.reset()
    logits_in_steps(model("mimo_v2_flash"), ids, mask, [400], second)
    assert [row.to_bytes() for row in first.sequences] == [r.to_bytes() for r in second.sequences]


def test_a_shape_that_nothing_foretells():
    (ids, mask), logits = prompt(320, (0, 9)), []
    for attention, cache in (("kvsift", cache_for("mistral")), ("eager", DynamicCache())):
        pruned = copy.deepcopy(model("mistral", attention))
        layer = pruned.model.layers[1].self_attn
        layer.num_key_value_groups = 4
        for projection in (layer.k_proj, layer.v_proj):
            projection.weight.data = projection.weight[:32]
        logits.append(logits_in_steps(pruned, ids, mask, [310, 311, 320], cache)[mask == 1])
    assert relative_error(*logits) < KERNEL_ERROR["f32"]


def test_latents_are_compressed_and_never_expanded():
    (ids, mask), runner, cache = prompt(400), model("deepseek_v3"), cache_for("deepseek_v3", "fib4")
    logits_in_steps(runner, ids, mask, [390], cache)
    assert [(own.kv_heads, own.head_dim) for own in cache.pool.layers] == [(1, 64)] * 2
    assert cache.pool.layers[0].sealed_page_bytes < 64 * 64 * 0.6
    assert cache.pool.usage.sealed_pages >= 6
    decoded = DynamicCache()
    for layer in range(2):
        latents = torch.from_numpy(cache.sequences[0].read(layer)[0]).transpose(0, 1)[None]
        decoded.update(*latents.split(48, dim=3), layer)
    expected = logits_in_steps(model("deepseek_v3", "eager"), ids, mask, [391, 400], decoded)
    projection = runner.model.layers[0].self_attn.kv_b_proj
    with projection.register_forward_pre_hook(lambda *_: pytest.fail("it expanded them")):
        actual = logits_in_steps(runner, ids, mask, [391, 400], cache)
    assert relative_error(actual, expected) < KERNEL_ERROR["fib4"]


def test_an_adapter_on_the_latents_projection_counts():
    outputs = []
    for attention, cache in (("kvsift", cache_for("deepseek_v3")), ("eager", DynamicCache())):
        runner = copy.deepcopy(model("deepseek_v3", attention))
        layer = runner.model.layers[0].self_attn
        torch.manual_seed(0)
        layer.kv_b_proj = torch.nn.Sequential(torch.nn.Linear(48, 48, False), layer.kv_b_proj)
        outputs.append(generated(runner, prompt(30)[0], past_key_values=cache))
    assert_same_output(*outputs)


@pytest.mark.parametrize("family", ["gemma4_text", "deepseek_v3"])
def test_shared_keys_and_latents_compile_whole(family):
    torch.compiler.reset()
    (ids, _), cache = prompt(41), cache_for(family)
    model(family)(ids[:, :40], past_key_values=cache)
    step = torch.compile(model(family), backend="eager", fullgraph=True)
    logits = step(ids[:, 40:], past_key_values=cache, logits_to_keep=1).logits
    assert relative_error(logits, model(family, "eager")(ids).logits[:, 40:]) < KERNEL_ERROR["f32"]
    assert cache.get_seq_length() == cache.sequences[0].length() == 41


def test_a_recurrent_state_is_copied_reset_and_not_silently_cropped():
    (ids, mask), runner, cache = prompt(40), model("qwen3_5_text"), cache_for("qwen3_5_text")
    expected = model("qwen3_5_text", "eager")(ids).logits[:, 39:]
    logits_in_steps(runner, ids, mask, [39], cache)
    with pytest.raises(kvsift.Error, match="activate_past_recording"):
        cache.crop(-1)
    for own in (copy.deepcopy(cache), cache):
        assert relative_error(logits_in_steps(runner, ids, mask, [40], own), expected) < 1e-5
    cache.reset()
    again = logits_in_steps(runner, ids.repeat(3, 1), mask.repeat(3, 1), [39, 40], cache)
    assert relative_error(again[2:, 39:], expected) < 1e-5
    assert [entry is None for entry in cache.describe().layers] == [True, False]


@recent
def test_rejected_drafts_leave_a_recurrent_state_as_it_was():
    ids, cache = prompt(10)[0].repeat(1, 3), cache_for("qwen3_5_text")
    options = {"prompt_lookup_num_tokens": 3, "past_key_values": cache}
    actual = generated(model("qwen3_5_text"), ids, **options)
    assert_same_output(actual, generated(model("qwen3_5_text", "eager"), ids))


def test_image_tokens_see_each_other_in_a_window():
    text = {"vocab_size": 97, "hidden_size": 64, "intermediate_size": 32, "head_dim": 16}
    text |= {"num_hidden_layers": 2, "layer_types": ["sliding_attention", "full_attention"]}
    text |= {"sliding_window": 8, "initializer_range": 0.2, "eos_token_id": None}
    vision = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    vision |= {"num_attention_heads": 2, "image_size": 32, "patch_size": 8}
    config = transformers.Gemma3Config(
        text_config=text, vision_config=vision, mm_tokens_per_image=16, image_token_index=96
    )
    torch.manual_seed(0)
    runner = transformers.AutoModelForImageTextToText.from_config(
        config, attn_implementation="eager"
    )
    runner.eval().model.multi_modal_projector.mm_input_projection_weight.normal_()
    ids, mask = prompt(40, (0, 5))
    ids = ids.clamp(max=95)
    ids[:, 10:26] = 96
    given = {"pixel_values": torch.randn(2, 3, 32, 32), "token_type_ids": (ids == 96).long()}
    expected = generated(runner, ids, mask, **given)
    runner.set_attn_implementation("kvsift")
    cache = kvsift.transformers.Cache(runner.config, "f32", "f32")
    assert_same_output(generated(runner, ids, mask, past_key_values=cache, **given), expected)


def test_a_first_prompts_mask_may_show_more_than_the_window():
    ids, causal = prompt(250)[0], torch.ones(1, 1, 250, 250).tril().log()
    cache = cache_for("mistral")
    logits = model("mistral")(ids, attention_mask=causal, past_key_values=cache).logits
    expected = model("mistral", "eager")(ids, attention_mask=causal).logits
    assert relative_error(logits, expected) < KERNEL_ERROR["f32"]
    assert cache.sequences[0].length(1) == 250


def test_packed_texts_with_their_lengths():
    texts = [prompt(length)[0] for length in (7, 20, 3)]
    collate = DataCollatorWithFlattening(return_flash_attn_kwargs=True, return_seq_idx=True)
    batch = collate([{"input_ids": text[0].tolist()} for text in texts])
    apart = torch.cat([model("llama", "eager")(text).logits for text in texts], dim=1)
    assert relative_error(model("llama")(**batch, use_cache=False).logits, apart) < 1e-5
    with pytest.raises(kvsift.Error, match=r"see each other.*use_cache=False"):
        model("llama")(**batch, use_cache=True)


@pytest.mark.parametrize("step", [1, 150])
def test_after_past_recording_any_crop_is_exact_whatever_the_window(step):
    (ids, mask), runner = prompt(460, (0, 20)), model("gemma2")
    cropped, direct = cache_for("gemma2", "fib4"), cache_for("gemma2", "fib4")
    for cache in (cropped, direct):
        logits_in_steps(runner, ids, mask, [300], cache)
    cropped.activate_past_recording()
    logits_in_steps(runner, ids, mask, [*range(300 + step, 304), 450], cropped)
    logits_in_steps(runner, ids, mask, [*range(300 + step, 304), 450], twin := copy.copy(direct))
    with pytest.raises(kvsift.Error, match="window"):
        twin.crop(310)
    cropped.crop(310)
    logits_in_steps(runner, ids, mask, [310], direct)
    logits = [logits_in_steps(runner, ids, mask, [460], own) for own in (cropped, direct)]
    assert relative_error(*logits) < 1e-3  # Other steps round some keys the other way.


def test_drafts_in_layers_that_share_keys():
    ids, options = prompt(50)[0].repeat(1, 3), {"prompt_lookup_num_tokens": 5}
    cache = cache_for("gemma4_text")
    actual = generated(model("gemma4_text"), ids, past_key_values=cache, **options)
    assert_same_output(actual, generated(model("gemma4_text", "eager"), ids))


def test_long_drafts_over_a_window():
    ids = prompt(330)[0]
    ids = torch.cat([ids, ids[:, :3]], dim=1)  # Its end matches its start, so there is a draft.
    options, cache = {"new": 150, "prompt_lookup_num_tokens": 140}, cache_for("mistral")
    stop = {"stopping_criteria": [lambda ids, _: torch.tensor([ids.shape[1] > 336])]}
    actual = generated(model("mistral"), ids, past_key_values=cache, **options, **stop)
    assert_same_output(actual, generated(model("mistral", "eager"), ids, **options, **stop))


@pytest.mark.parametrize("tokens", [62, 100])
def test_phi3_keeps_the_given_cache_when_its_frequencies_change(tokens):
    ids, cache = prompt(tokens)[0], cache_for("phi3")
    actual = generated(model("phi3"), ids, new=6, past_key_values=cache)
    assert actual.past_key_values is cache
    assert cache.sequences[0].length() == tokens + 5
    assert_same_output(actual, generated(model("phi3", "eager"), ids, new=6, use_cache=False))


@pytest.mark.parametrize("family", ["gemma2", "deepseek_v3"])
def test_keys_from_elsewhere_are_stored(family):
    (ids, mask), stock, cache = prompt(260, (0, 11)), DynamicCache(), cache_for(family)
    logits_in_steps(model(family, "eager"), ids, mask, [250], stock)
    for number, layer in enumerate(stock.layers):
        for part in (slice(100), slice(100, None)):
            cache.store(layer.keys[:, :, part], layer.values[:, :, part], number)
    expected = logits_in_steps(model(family, "eager"), ids, mask, [251, 260], stock)
    logits = logits_in_steps(model(family), ids, mask, [251, 260], cache)
    assert relative_error(logits, expected) < KERNEL_ERROR["f32"]


def test_a_document_is_never_silently_replaced():
    (ids, mask), cache = prompt(20), cache_for("llama")
    logits_in_steps(model("llama"), ids, mask, [10], cache)
    other = cache.pool.sequence()
    for change in (
        lambda: setattr(cache, "sequences", [other]),
        lambda: setattr(cache, "pool", None),
        lambda: cache.sequences.append(other),
        lambda: cache.sequences.__setitem__(0, other),
    ):
        with pytest.raises(kvsift.Error, match=r"Cache\.load"):
            change()
    with pytest.raises(kvsift.Error, match="changing one layer"):
        cache.layers[0].crop(-1)
    cache.sequences[0].truncate(4)
    with pytest.raises(kvsift.Error, match="holds 4 tokens, but the cache gave it 10"):
        logits_in_steps(model("llama"), ids, mask, [20], cache)

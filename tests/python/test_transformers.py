"""kvsift.transformers against eager attention."""

import copy

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

import kvsift.transformers
from tests.python.models import FAMILIES, cache_for, logits_in_steps, model, prompt
from tests.python.reference import KERNEL_ERROR, relative_error

every_family = pytest.mark.parametrize("family", FAMILIES)
STOPS = (30, 330, 380, 381, 382, 383, 384, 385, 400)  # Prefill, then decode across a page's end.
PADDING = (0, 70, 7)  # The second row's first chunk is all padding.


def eager_logits(family, ids, mask, dtype=torch.float32):
    return logits_in_steps(model(family, "eager", dtype), ids, mask, [ids.shape[1]], DynamicCache())


def error_in_steps(family, cache, dtype=torch.float32):
    ids, mask = prompt(400, PADDING)
    logits = logits_in_steps(model(family, dtype=dtype), ids, mask, STOPS, cache)
    return relative_error(logits[mask == 1], eager_logits(family, ids, mask)[mask == 1])


def assert_generates_as_eager(family, ids, mask, options, **own):
    options = options | {"max_new_tokens": 12, "output_logits": True}
    options |= {"attention_mask": mask, "do_sample": False, "return_dict_in_generate": True}
    expected = model(family, "eager").generate(ids, **options)
    actual = model(family).generate(ids, **options, **own)
    assert torch.equal(actual.sequences, expected.sequences)
    error = relative_error(torch.cat(actual.logits), torch.cat(expected.logits))
    assert error < KERNEL_ERROR["f32"]


@every_family
@pytest.mark.parametrize("name", ["f32", "f16"])
def test_padded_prefill_and_decode(family, name):
    cache = cache_for(family, name)
    assert error_in_steps(family, cache) < KERNEL_ERROR[name]
    assert [sequence.length(1) for sequence in cache.sequences] == [400, 330, 393]
    assert all(layer.keys is None and layer.values is None for layer in cache.layers)


@every_family
def test_sealed_pages_match_eager_attention_over_their_decoded_values(family):
    ids, mask = prompt(400)
    cache = cache_for(family, "fib4")
    logits_in_steps(model(family), ids, mask, [390], cache)
    assert cache.pool.usage.sealed_pages >= 4
    decoded = DynamicCache()
    for layer in range(2):
        freed = (0, 0, cache.sequences[0].extent(layer).start, 0)  # The window hides these.
        stored = (torch.from_numpy(x).transpose(0, 1) for x in cache.sequences[0].read(layer))
        decoded.update(*(torch.nn.functional.pad(x, freed)[None] for x in stored), layer)
    expected = logits_in_steps(model(family, "eager"), ids, mask, [391, 400], decoded)
    actual = logits_in_steps(model(family), ids, mask, [391, 400], cache)
    assert relative_error(actual, expected) < KERNEL_ERROR["fib4"]


@every_family
def test_a_stock_cache(family):
    cache = DynamicCache(config=model(family).config)
    assert error_in_steps(family, cache) < KERNEL_ERROR["f32"]


@pytest.mark.parametrize("family", ["llama", "mistral", "gemma2", "gpt2"])
@pytest.mark.parametrize("own", [{"use_cache": False}, {"cache_implementation": "static"}], ids=str)
def test_generating_with_no_cache_or_a_static_one(family, own):
    assert_generates_as_eager(family, *prompt(195, (0, 9)), {}, **own)


@every_family
@pytest.mark.parametrize("beams", [1, 3])
def test_greedy_and_beam_search(family, beams):
    cache = cache_for(family)
    options = {"num_beams": beams}
    assert_generates_as_eager(family, *prompt(250, (0, 40)), options, past_key_values=cache)
    assert cache.pool.usage.sequences == 2 * beams


@every_family
def test_assisted_decoding_drops_rejected_tokens(family):
    assistant = model("llama", "eager", seed=1)
    assistant.generation_config.assistant_confidence_threshold = 0
    cache = cache_for(family)
    own = {"assistant_model": assistant, "past_key_values": cache}
    assert_generates_as_eager(family, *prompt(250), {}, **own)
    assert cache.sequences[0].length() == cache.get_seq_length() == 250 + 11


@pytest.mark.parametrize("argument", [-20, 370])
def test_crop_loses_nothing_beside_sealed_pages(argument):
    ids, mask = prompt(400, PADDING)
    cropped, direct = cache_for("gemma2", "fib4"), cache_for("gemma2", "fib4")
    for cache in (cropped, direct):
        logits_in_steps(model("gemma2"), ids, mask, [370], cache)
    logits_in_steps(model("gemma2"), ids.flip(1), mask, [390], cropped)
    cropped.crop(argument)
    assert [sequence.length() for sequence in cropped.sequences] == [370, 300, 363]
    for cache in (cropped, direct):
        logits_in_steps(model("gemma2"), ids, mask, [400], cache)
    for row, expected in zip(cropped.sequences, direct.sequences, strict=True):
        assert relative_error(row.read(0, 256), expected.read(0, 256)) == 0


def test_a_deep_copy_shares_pages_and_continues_alone():
    ids, mask = prompt(400)
    cache = cache_for("llama", "fib4")
    logits_in_steps(model("llama"), ids, mask, [330], cache)
    used = cache.bytes_used
    twin = copy.deepcopy(cache)
    assert cache.bytes_used == used
    first = logits_in_steps(model("llama"), ids, mask, [400], twin)
    assert cache.get_seq_length() == 330
    assert torch.equal(logits_in_steps(model("llama"), ids, mask, [400], cache), first)
    twin.reset()
    cache.reset()
    assert cache.bytes_used == 0


def test_one_prefix_can_become_a_batch():
    ids, mask = prompt(300, (5, 5, 5))
    ids[:, :200] = ids[0, :200]
    cache = cache_for("llama")
    logits_in_steps(model("llama"), ids[:1], mask[:1], [200], cache)
    cache.batch_repeat_interleave(3)
    logits = logits_in_steps(model("llama"), ids, mask, [300], cache)
    assert relative_error(logits, eager_logits("llama", ids, mask)[:, 200:]) < KERNEL_ERROR["f32"]


@pytest.mark.parametrize("family", ["llama", "gpt_oss"])
def test_a_bfloat16_model_is_as_close_to_float32_as_eager_bfloat16_is(family):
    ids, mask = prompt(400, PADDING)
    rounded, exact = (
        eager_logits(family, ids, mask, dtype)[mask == 1] for dtype in (torch.bfloat16, torch.float)
    )
    error = error_in_steps(family, cache_for(family, "bf16"), torch.bfloat16)
    assert error < 1.1 * relative_error(rounded, exact)


def test_a_bfloat16_model_gets_bfloat16_recent_pages():
    runner = copy.deepcopy(model("llama", dtype=torch.bfloat16))
    runner.model.layers[0].self_attn.v_proj.weight.data *= 1e6
    cache = cache_for("llama", "fib4")
    logits_in_steps(runner, *prompt(10), [10], cache)
    assert cache.sequences[0].read(0)[1].max() > torch.finfo(torch.half).max


@pytest.mark.parametrize(
    "new_cache", [cache_for, lambda _: DynamicCache()], ids=["kvsift", "stock"]
)
def test_no_tensor_has_queries_by_keys(new_cache):
    shapes = []

    class RecordShapes(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            result = operation(*args, **kwargs or {})
            shapes.append(tuple(getattr(result, "shape", ())))
            return result

    ids, mask = prompt(333, (0, 9))
    with RecordShapes():
        logits_in_steps(model("gemma2"), ids, mask, [333], new_cache("gemma2"))
    assert max(shape.count(333) for shape in shapes) == 1


def test_a_real_model_recalls_a_fact_from_a_sealed_page():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    tokenizer = AutoTokenizer.from_pretrained(name)
    runner = AutoModelForCausalLM.from_pretrained(
        name, attn_implementation="kvsift", dtype=torch.float32
    )
    filler = "The grass is green. The sky is blue. The sun is yellow. " * 10
    fact = "The pass key is 71432. Remember it. 71432 is the pass key. "
    text = f"{filler}{fact}{filler * 2}What is the pass key? The pass key is"
    ids = tokenizer(text, return_tensors="pt").input_ids
    cache = kvsift.transformers.Cache(runner.config, keys="fib4", values="fib4")
    output = runner.generate(ids, past_key_values=cache, max_new_tokens=6, do_sample=False)
    assert tokenizer.decode(output[0, ids.shape[1] :]) == " 71432"
    assert cache.pool.usage.sealed_pages >= 4 * runner.config.num_hidden_layers


@pytest.mark.parametrize(
    ("keys", "values", "precision", "rounds"),
    [
        ("fib4", "fib4", "auto", True),
        ("fib6", "fib(2,16)", "auto", True),
        ("fib5", "fib(1,32)", "auto", False),
        ("fib4", "fib4", None, False),
        ("f16", "f16", "int8", True),
    ],
)
def test_prompts_are_in_int8_where_the_cache_has_few_bits(keys, values, precision, rounds):
    ids, mask = prompt(500)
    cache = kvsift.transformers.Cache(model("llama").config, keys, values, precision=precision)
    logits = logits_in_steps(model("llama"), ids, mask, [500], cache)
    error = relative_error(logits, eager_logits("llama", ids, mask))
    assert (error > KERNEL_ERROR["f32"]) == rounds
    assert error < 0.025

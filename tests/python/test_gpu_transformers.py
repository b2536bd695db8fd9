"""kvsift.transformers with the model on a GPU, against eager attention on the CPU."""

import copy

import pytest
import torch

pytest.importorskip("transformers", minversion="5.17")

from transformers import DynamicCache

import kvsift.transformers
from tests.python.gpus import on_host
from tests.python.models import cache_for, logits_in_steps, model, prompt
from tests.python.reference import KERNEL_ERROR, relative_error

pytestmark = pytest.mark.usefixtures("no_waits")

_ERROR = 5 * KERNEL_ERROR["f32"]  # The model's other layers run on the GPU too.


def moved(family, dtype=torch.float32):
    return copy.deepcopy(model(family, dtype=dtype)).to("cuda")


def error_on_gpu(family, cache, ids, mask, stops, dtype=torch.float32):
    expected = logits_in_steps(model(family, "eager"), ids, mask, stops[-1:], DynamicCache())
    logits = logits_in_steps(moved(family, dtype), ids.cuda(), mask.cuda(), stops, cache)
    return relative_error(on_host(logits)[mask == 1], expected[mask == 1])


@pytest.mark.parametrize("family", ["llama", "gemma2", "llama4_text"])
def test_padded_prefill_and_decode(gpu, family):
    cache = cache_for(family)
    assert error_on_gpu(family, cache, *prompt(12, (0, 5)), [10, 11, 12]) < _ERROR
    assert cache.pool.context is gpu
    assert cache.pool.bytes_free < gpu.memory.total
    assert [sequence.length(1) for sequence in cache.sequences] == [12, 7]


@pytest.mark.parametrize("stock", [False, True])
def test_padding_between_tokens_in_a_window(gpu, stock):
    ids, mask = prompt(9, (0, 2))
    mask[0, 4] = 0
    cache = DynamicCache() if stock else cache_for("mistral")
    assert error_on_gpu("mistral", cache, ids, mask, [8, 9]) < _ERROR


def test_a_bfloat16_model_with_a_budget(gpu):
    cache = cache_for("llama", "fib4", budget=0.5, max_tokens=256, context=gpu)
    assert error_on_gpu("llama", cache, *prompt(9), [8, 9], torch.bfloat16) < 0.05
    assert (cache.pool.recent_format, cache.pool.context) == ("bf16", gpu)


def test_beam_search(gpu):
    ids, mask = prompt(6, (0, 2))
    options = {"max_new_tokens": 3, "num_beams": 2, "do_sample": False}
    expected = model("llama", "eager").generate(ids, attention_mask=mask, **options)
    found = moved("llama").generate(
        ids.cuda(), attention_mask=mask.cuda(), past_key_values=cache_for("llama"), **options
    )
    assert found.tolist() == expected.tolist()


@torch.no_grad()
def test_a_4d_mask_after_padding(gpu):
    ids, mask = prompt(7, (2,))
    tree = torch.cat([mask[:, :5].expand(2, -1), torch.eye(2)], 1).bool()[None, None]
    results = []
    for runner, device in ((model("llama"), "cpu"), (moved("llama"), "cuda")):
        cache, tokens = cache_for("llama"), ids.to(device)
        runner(tokens[:, :5], attention_mask=mask[:, :5].to(device), past_key_values=cache)
        drafts = runner(tokens[:, 5:], attention_mask=tree.to(device), past_key_values=cache)
        results.append(drafts.logits.cpu())
    assert relative_error(*results) < _ERROR


@torch.no_grad()
def test_no_layer_waits_for_the_gpu(gpu, no_waits):
    ids, mask = (x.cuda() for x in prompt(6, (0, 2)))
    runner, cache, blocks = moved("llama"), cache_for("llama"), []
    logits_in_steps(runner, ids, mask, [5], cache)

    def enter(*_):
        blocks.append(no_waits())
        blocks[-1].__enter__()

    second = runner.model.layers[1]  # The first reads the padding, once for all.
    second.register_forward_pre_hook(enter)
    second.register_forward_hook(lambda *_: blocks[-1].__exit__(None, None, None) or None)
    logits_in_steps(runner, ids, mask, [6], cache)
    assert len(blocks) == 1


@torch.no_grad()
def test_keys_that_were_stored_as_zeros_are_never_read(gpu):
    (ids, _), cache, broken = prompt(4), cache_for("llama"), copy.deepcopy(model("llama"))
    broken.model.layers[1].self_attn.k_proj.weight.fill_(torch.nan)
    broken.to("cuda")(ids.cuda(), past_key_values=cache)
    runner = moved("llama")
    for _ in range(2):
        with pytest.raises(kvsift.Error, match=r"earlier forward pass.*finite.*reset"):
            runner(ids.cuda(), past_key_values=cache)
    cache.reset()
    assert error_on_gpu("llama", cache, *prompt(4), [3, 4]) < _ERROR


@torch.no_grad()
def test_a_cache_stays_on_one_device_until_it_is_reset(gpu):
    (ids, _), cache = prompt(4), cache_for("llama")
    moved("llama")(ids.cuda(), past_key_values=cache)
    with pytest.raises(kvsift.Error, match="two devices"):
        model("llama")(ids, past_key_values=cache)
    cache.reset()
    model("llama")(ids, past_key_values=cache)
    assert cache.pool.context.device == "cpu"


def test_a_saved_cache_goes_back_to_its_gpu_or_to_the_host(gpu, tmp_path):
    (ids, mask), cache = prompt(8, (0, 2)), cache_for("deepseek_v3")
    logits_in_steps(moved("deepseek_v3"), ids.cuda(), mask.cuda(), [7], cache)
    cache.save(tmp_path / "cache")
    runner = model("deepseek_v3")
    there = kvsift.transformers.Cache.load(tmp_path / "cache", runner.config)
    here = kvsift.transformers.Cache.load(tmp_path / "cache", runner.config, device="cpu")
    assert there.pool.context is gpu
    logits = logits_in_steps(moved("deepseek_v3"), ids.cuda(), mask.cuda(), [8], there)
    assert relative_error(on_host(logits), logits_in_steps(runner, ids, mask, [8], here)) < _ERROR

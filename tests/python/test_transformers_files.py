"""Saving, loading and pickling kvsift.transformers.Cache."""

import copy
import io
import os

import pytest
import safetensors.numpy
import torch

import kvsift
from kvsift.transformers import Cache
from tests.python.models import cache_for, logits_in_steps, model, prompt

IDS, MASK = prompt(310, (0, 40))


def filled(family, **options):
    cache = cache_for(family, "fib3", **options)
    logits_in_steps(model(family), IDS, MASK, [300], cache)
    return cache


def go_on(cache, runner):
    return logits_in_steps(runner, IDS, MASK, [301, 310], cache)


@pytest.fixture
def saved(tmp_path):
    filled("llama").save(tmp_path / "cache")
    return tmp_path / "cache"


@pytest.mark.parametrize("family", ["gemma4_text", "mimo_v2_flash", "deepseek_v3", "qwen3_5_text"])
def test_a_loaded_cache_goes_on_bit_for_bit(tmp_path, family):
    cache, file = filled(family, seed=5, budget=64, always_sparse=True), io.BytesIO()
    cache.save(tmp_path / "cache")
    torch.save(cache, file)
    unpickled = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    loaded = Cache.load(tmp_path / "cache", model(family).config)
    expected = go_on(cache, model(family))
    assert all(torch.equal(go_on(own, model(family)), expected) for own in (loaded, unpickled))
    assert os.listdir(tmp_path) == ["cache"]


def test_an_empty_cache_keeps_its_options_and_a_load_may_change_them(tmp_path):
    cache_for("llama", "fib2", max_tokens=512).save(tmp_path / "cache")
    loaded = Cache.load(tmp_path / "cache", model("llama").config, budget_bytes=2**22)
    assert (loaded.describe().layers[1].keys, loaded.pool.bytes_free) == ("fib2", 2**22)


def test_a_bfloat16_models_cache(tmp_path):
    runner, cache = model("llama", dtype=torch.bfloat16), cache_for("llama", "fib4")
    logits_in_steps(runner, IDS, MASK, [300], cache)
    cache.save(tmp_path / "cache")
    loaded = Cache.load(tmp_path / "cache", runner.config, device="cpu")
    assert torch.equal(go_on(loaded, runner), go_on(cache, runner))


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("rope_parameters", {"rope_type": "default", "rope_theta": 5e5}, "rope_parameters is"),
        ("num_hidden_layers", 3, "num_hidden_layers is 2, and this one's is 3"),
        ("name_or_path", "org/tiny-chat", "from 'org/tiny', and this is 'org/tiny-chat'"),
    ],
)
def test_another_config_is_refused(tmp_path, name, value, cause):
    config = copy.deepcopy(model("llama").config)
    config.name_or_path = "org/tiny"
    Cache(config).save(tmp_path / "cache")
    config.name_or_path, config.pad_token_id, config.use_cache = "/models/tiny", 3, False
    Cache.load(tmp_path / "cache", config)
    setattr(config, name, value)
    with pytest.raises(kvsift.Error, match=f"another model.*{cause}"):
        Cache.load(tmp_path / "cache", config)


def test_other_weights_are_refused_and_change_nothing(saved):
    tuned, loaded = copy.deepcopy(model("llama")), Cache.load(saved, model("llama").config)
    tuned.model.layers[0].mlp.up_proj.weight.data *= 1.002
    with pytest.raises(kvsift.Error, match="another model: their weights"):
        go_on(loaded, tuned)
    same = copy.deepcopy(model("llama"))
    assert torch.equal(go_on(loaded, same), go_on(filled("llama"), same))


@torch.no_grad()
def test_a_compiled_model_checks_the_weights_too(saved):
    torch.compiler.reset()
    runner, step = copy.deepcopy(model("llama")), {"attention_mask": MASK[:, :301]}
    compiled = torch.compile(runner, backend="eager", fullgraph=True)
    compiled(IDS[:, 300:301], past_key_values=Cache.load(saved, runner.config), **step)
    runner.model.layers[0].mlp.up_proj.weight *= 2
    with pytest.raises(kvsift.Error, match="their weights"):
        compiled(IDS[:, 300:301], past_key_values=Cache.load(saved, runner.config), **step)


@pytest.mark.parametrize("place", [0.001, 0.1, 0.5, 0.999])
@pytest.mark.parametrize("damage", ["cut", "flip"])
def test_a_damaged_file(saved, place, damage):
    contents = bytearray(saved.read_bytes())
    at = int(place * len(contents))
    contents[at:] = b"" if damage == "cut" else bytes([contents[at] ^ 1]) + contents[at + 1 :]
    saved.write_bytes(contents)
    with pytest.raises(kvsift.Error) as raised:
        Cache.load(saved, model("llama").config)
    assert raised.value.code == kvsift.Code.DATA_LOSS


def test_files_that_are_something_else(saved, tmp_path):
    filled("llama").sequences[0].save(tmp_path / "row")
    newer = {"kvsift.transformers": "2"}
    safetensors.numpy.save_file(safetensors.numpy.load_file(saved), tmp_path / "newer", newer)
    causes = {"row": "not from kvsift.transformers", "newer": "version 2", "absent": "No such file"}
    for name, cause in (causes | {".": "directory"}).items():
        with pytest.raises(kvsift.Error, match=cause):
            Cache.load(tmp_path / name, model("llama").config)
    with pytest.raises(kvsift.Error, match="cannot write") as raised:
        filled("llama").save(tmp_path / "absent" / "cache")
    assert raised.value.code == kvsift.Code.NOT_FOUND


def test_a_cache_that_lacks_what_it_was_given_is_not_saved(saved):
    before, cache, states = saved.read_bytes(), filled("llama"), torch.ones(2, 2, 5, 32)
    cache.update(states, states, 0)
    with pytest.raises(kvsift.Error, match="not stored"):
        cache.save(saved)
    cache.store(states, states, 0)
    with pytest.raises(kvsift.Error, match="layer 1 holds 300 tokens"):
        cache.save(saved)
    assert saved.read_bytes() == before

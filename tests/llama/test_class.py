"""kvsift.llama_cpp.Llama, as a drop-in for llama-cpp-python's class."""

import copy
import gc
import os
import pickle
import re
import subprocess
import sys
from pathlib import Path

import huggingface_hub
import llama_cpp
import numpy as np
import pytest
from llama_cpp.llama_speculative import LlamaPromptLookupDecoding

import kvsift
from kvsift.llama_cpp import Device, Llama, Notice, Usage, _device, _plugin
from tests.llama import models
from tests.llama.comparison import TEXT, assert_close
from tests.llama.greedy import ANSWER_TOKENS, SHARP, assert_greedy, chat_prompt
from tests.llama.profiles import write_profile

pytestmark = pytest.mark.filterwarnings("error::kvsift.llama_cpp.Notice")

QUIET = {"n_ctx": 1024, "n_threads": 1, "n_threads_batch": 1, "verbose": False}
TOKENS = TEXT[:600].tolist()
PROMPT = "".join(chr(ord("!") + token % 94) for token in TOKENS)
GREEDY = {"max_tokens": ANSWER_TOKENS, "temperature": 0}


@pytest.fixture
def load(model_path):
    return lambda kind=Llama, **options: kind(str(model_path()), **QUIET | options)


def logits(llm, tokens=TOKENS):
    llm.eval(tokens)
    return llm.scores[llm.n_tokens - len(tokens) : llm.n_tokens].copy()


def complete(llm, prompt=PROMPT):
    return llm(prompt, **GREEDY)["choices"][0]["text"]


def python(*arguments, **variables):
    environment = {**os.environ, **{name: str(value) for name, value in variables.items()}}
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)


def test_the_default_is_dense_fib4(load):
    llm, named = load(logits_all=True), load(logits_all=True, keys="fib4", values="fib4")
    ours = logits(llm)
    assert np.array_equal(ours, logits(named))
    assert_close(logits(load(llama_cpp.Llama, logits_all=True)), ours, "fib4")
    usage = llm.usage
    assert usage.layers == 2
    assert usage.pages_sealed > 0
    f16_bytes = usage.layers * len(TOKENS) * 2 * models.KV_HEADS * models.HEAD_DIM * 2
    assert usage.bytes_used + usage.bytes_saved == f16_bytes
    assert usage.bytes_used < 0.55 * f16_bytes


def test_formats_and_profiles_reach_the_plugin(load, tmp_path):
    profile = write_profile(tmp_path / "profile.json", ["fib2", "fib3"])
    smallest = kvsift.Profile.load(write_profile(tmp_path / "smallest.json", ["fib2"] * 2))
    sizes = []
    for options in (
        {"profile": smallest},
        {"profile": profile},
        {"values": "fib3"},
        {},
        {"keys": "fib8"},
    ):
        llm = load(**options)
        llm.eval(TOKENS)
        assert llm.usage.pages_sealed > 0
        sizes.append(llm.usage.bytes_used)
    assert sizes == sorted(set(sizes))


@pytest.mark.parametrize("budget", [0.05, 100])
def test_a_budget_reaches_the_plugin(load, budget):
    dense, sparse = load(), load(budget=budget)
    for llm in dense, sparse:
        llm.eval(TOKENS)
    assert sparse.usage.pages_sealed > 0
    assert sparse.usage.bytes_used > dense.usage.bytes_used  # By its index.


def test_a_stock_model_in_the_same_process_is_not_affected(load):
    stock = {"kind": llama_cpp.Llama, "logits_all": True, "flash_attn": True}
    before, llm = logits(load(**stock)), load()
    llm.eval(TOKENS)
    usage = llm.usage
    assert np.array_equal(logits(load(**stock, n_gpu_layers=-1)), before)
    assert llm.usage == usage
    assert usage.pages_sealed > 0


def test_chat(load):
    llm = load(**SHARP)
    reply = llm.create_chat_completion([{"role": "user", "content": PROMPT}], **GREEDY)
    assert_greedy(llm.model_path, chat_prompt(PROMPT), reply["choices"][0]["message"]["content"])
    assert llm.usage.pages_sealed > 0


def test_embeddings(load):
    options = {"embedding": True, "pooling_type": llama_cpp.LLAMA_POOLING_TYPE_LAST}
    llm = load(**SHARP, **options)
    ours, stock = (
        np.array(each.embed(PROMPT[:500])) for each in (llm, load(llama_cpp.Llama, **options))
    )
    assert np.linalg.norm(ours - stock) < 0.02 * np.linalg.norm(stock)
    assert llm.usage.pages_sealed > 0


@pytest.mark.parametrize("clone", [copy.copy, lambda llm: pickle.loads(pickle.dumps(llm))])
def test_a_copy_keeps_the_options_and_has_its_own_device(load, tmp_path, monkeypatch, clone):
    monkeypatch.chdir(tmp_path)
    llm = load(profile=write_profile(Path("profile.json"), ["fib2", "fib6"]), logits_all=True)
    expected, usage = logits(llm), llm.usage
    monkeypatch.chdir("..")
    twin = clone(llm)
    llm.close()
    assert np.array_equal(logits(twin), expected)
    assert twin.usage == usage
    assert usage.pages_sealed > 0


def test_pickling_keeps_a_profile_that_was_given_as_an_object(load, tmp_path):
    profile = kvsift.Profile.load(write_profile(tmp_path / "profile.json", ["fib2", "fib6"]))
    llm = load(profile=profile)
    profile.layers.clear()
    twin = pickle.loads(pickle.dumps(llm))
    for each in llm, twin:
        each.eval(TOKENS)
    assert twin.usage == llm.usage
    assert llm.usage.pages_sealed > 0


def test_states_pass_between_it_and_stock(load):
    stock = load(llama_cpp.Llama, logits_all=True, flash_attn=True)
    llm = load(logits_all=True, **SHARP)
    stock.eval(TOKENS)
    state, expected = stock.save_state(), logits(stock, TOKENS[:20])
    llm.load_state(state)
    stock.load_state(llm.save_state())
    for each in llm, stock:
        assert_close(expected, logits(each, TOKENS[:20]), "fib8")
    assert llm.usage.pages_sealed > 0


def test_a_llama_cache_spares_the_prompt(load):
    llm = load(**SHARP)
    llm.set_cache(llama_cpp.LlamaCache())
    complete(llm)
    complete(llm, PROMPT[::-1])
    llama_cpp.llama_perf_context_reset(llm.ctx)
    assert_greedy(llm.model_path, PROMPT, complete(llm))
    assert llama_cpp.llama_perf_context(llm.ctx).n_p_eval < 10
    assert llm.usage.pages_sealed > 0


def test_a_draft_model_changes_no_token(load):
    # The base class needs logits_all for a draft model, once a prompt is longer than a batch.
    llm = load(draft_model=LlamaPromptLookupDecoding(), logits_all=True, **SHARP)
    assert_greedy(llm.model_path, PROMPT, complete(llm))
    assert llm.usage.pages_sealed > 0


def test_from_pretrained(model_path, monkeypatch):
    class Hub:
        def ls(self, repo_id, **_):
            return [f"{repo_id}/tiny.gguf"]

    monkeypatch.setattr(huggingface_hub, "HfFileSystem", Hub)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda **_: str(model_path()))
    llm = Llama.from_pretrained("owner/name", "*.gguf", keys="fib3", **QUIET)
    llm.eval(TOKENS)
    assert llm.usage.pages_sealed > 0


@pytest.mark.parametrize(
    "setting",
    [
        {"n_gpu_layers": 0},
        {"n_gpu_layers": 1},
        {"split_mode": llama_cpp.LLAMA_SPLIT_MODE_ROW},
        {"main_gpu": -1, "split_mode": llama_cpp.LLAMA_SPLIT_MODE_NONE},
        {"flash_attn": False},
        {"offload_kqv": False},
        {"type_k": llama_cpp.GGML_TYPE_Q8_0},
        {"type_v": llama_cpp.GGML_TYPE_Q8_0},
    ],
    ids=str,
)
def test_an_idle_setting_warns_once_and_runs_as_stock(load, setting, capfd):
    (name, value), *_ = setting.items()
    with pytest.warns(Notice) as caught:
        llm = load(logits_all=True, **setting)
    ours = logits(llm)
    assert [(each.category, each.filename) for each in caught] == [(Notice, __file__)]
    assert f"idle, because of {name}={value}" in str(caught[0].message)
    assert "kvsift" not in capfd.readouterr().err
    assert llm.usage == Usage()
    stock = load(llama_cpp.Llama, logits_all=True, **{"flash_attn": True} | setting)
    assert np.array_equal(ours, logits(stock))


def test_some_of_the_layers_warn_once(load):
    with pytest.warns(Notice) as caught:
        llm = load(n_gpu_layers=2)
    llm.eval(TOKENS)
    (warning,) = caught
    assert "only 1 of the 2 layers" in str(warning.message)
    assert llm.usage.layers == 1
    assert llm.usage.pages_sealed > 0
    load(n_gpu_layers=3).close()


def test_a_notice_of_the_plugin_is_one_warning(model_path):
    with pytest.warns(Notice) as caught:
        llm = Llama(str(model_path("odd_heads")), **QUIET)
    complete(llm)
    assert [(each.category, "36" in str(each.message)) for each in caught] == [(Notice, True)]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"keys": "q4_0"}, "q4_0"),
        ({"values": 4}, "values has type int"),
        ({"budget": 1.5}, "budget is 1.5"),
        ({"budget": 1}, "at least 2"),
        ({"profile": "absent.json"}, "absent.json"),
        ({"profile": ""}, "directory|regular file"),
        ({"profile": 3}, "profile has type int"),
    ],
)
def test_a_wrong_option_is_named(load, options, cause):
    with pytest.raises(kvsift.Error, match=cause):
        load(**options)


@pytest.mark.parametrize(("layers", "kv_heads"), [(1, 2), (2, 4)])
def test_a_profile_for_another_model(load, tmp_path, layers, kv_heads):
    devices = set(_device._open)
    with pytest.raises(kvsift.Error, match="profile"):
        load(profile=write_profile(tmp_path / "other.json", ["fib4"] * layers, kv_heads))
    assert _device._open <= devices


def test_a_profile_with_too_many_layers_fails_every_decode(load, tmp_path):
    llm = load(profile=write_profile(tmp_path / "other.json", ["fib4"] * 3))
    for _ in range(2):
        with pytest.raises(kvsift.Error, match=r"profile .* layer 2"):
            llm.eval(TOKENS)


def test_stock_errors_are_unchanged(load):
    with pytest.raises(ValueError, match="does not exist"):
        Llama("absent.gguf")
    with pytest.raises(RuntimeError, match="llama_decode returned 1"):
        load(n_ctx=256).eval(TOKENS)


def test_a_value_that_is_not_finite_is_named_and_the_model_goes_on(tmp_path):
    model = models.llama()
    model.tensors["token_embd.weight"][len(models.SPECIAL) + ord("\t"), 5] = np.nan
    llm = Llama(str(model.save(tmp_path / "model.gguf")), **QUIET, **SHARP)
    complete(llm)
    with pytest.raises(kvsift.Error, match="finite") as caught:
        complete(llm, PROMPT[:300] + "\t" + PROMPT[300:])
    assert caught.value.code == kvsift.Code.INVALID_ARGUMENT
    assert_greedy(llm.model_path, PROMPT, complete(llm))
    assert llm.usage.pages_sealed > 0


def test_closing_or_dropping_a_model_frees_its_device(load):
    closed, dropped = load(), load()
    devices = closed._device, dropped._device
    for llm in closed, dropped:
        llm.eval(TOKENS)
    closed.close()
    closed.close()
    with pytest.raises(kvsift.Error, match="closed"):
        _ = closed.usage
    del llm, dropped
    gc.collect()
    assert all(device.closed and device not in _device._open for device in devices)


def test_a_program_may_end_without_closing(model_path):
    program = f"""
from kvsift.llama_cpp import Llama
llm = Llama({str(model_path())!r}, **{QUIET})
llm.eval({TOKENS})
print(llm.usage.pages_sealed)
"""
    done = python("-c", program)
    assert (done.returncode, done.stderr) == (0, "")
    assert int(done.stdout) > 0


def test_the_declarations_match_the_header():
    header = (Path(__file__).parents[2] / "bindings/ggml/kvsift_ggml.h").read_text()
    for name, body in re.findall(r"typedef struct (\w+) \{(.*?)\}", header, re.DOTALL):
        fields = re.findall(r"(\w+);", re.sub(r"/\*.*?\*/", "", body, flags=re.DOTALL))
        assert [field for field, _ in _plugin.ffi.typeof(name).fields] == fields
    assert name == "kvsift_ggml_usage"


def test_the_plugin_is_built_once():
    Device().close()
    done = python("-m", "kvsift.llama_cpp")
    assert (done.returncode, done.stderr) == (0, "")
    assert Path(done.stdout.strip()).is_file()


def test_building_without_an_index_names_the_remedy(tmp_path):
    variables = {"KVSIFT_GGML_PLUGIN": "", "PIP_NO_INDEX": 1, "PIP_FIND_LINKS": tmp_path}
    done = python("-m", "kvsift.llama_cpp", XDG_CACHE_HOME=tmp_path, **variables)
    assert done.returncode == 1
    assert re.search("pip cannot fetch .* KVSIFT_GGML_PLUGIN", done.stderr)
    assert {path.name for path in tmp_path.glob("kvsift/*/*")} <= {"lock"}


def test_a_cache_folder_that_cannot_be_made_names_the_remedy(model_path):
    done = python("-m", "kvsift.llama_cpp", XDG_CACHE_HOME=model_path(), KVSIFT_GGML_PLUGIN="")
    assert done.returncode == 1
    assert re.search("Not a directory.* set XDG_CACHE_HOME", done.stderr)


def test_a_file_that_is_no_plugin(monkeypatch):
    monkeypatch.setenv("KVSIFT_GGML_PLUGIN", str(kvsift.LIBRARY_PATH))
    with pytest.raises(kvsift.Error, match=r"cannot load .* unset KVSIFT_GGML_PLUGIN"):
        Device()

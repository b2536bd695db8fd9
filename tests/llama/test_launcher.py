"""What `kvsift run` passes to a tool. A script that prints what it was given stands in for each."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

import kvsift
from tests.llama.launcher import COMMAND, launch, said
from tests.llama.profiles import write_profile

SCRIPT = """#!/bin/sh
echo "$*"
env | grep -E '^(KVSIFT_(KEYS|VALUES|BUDGET|PROFILE)|LLAMA_ARG_|GGML_BACKEND_PATH)'
exit ${STATUS:-0}
"""
POLL = "--poll-batch 0 --poll 0"
DEFAULTS = {
    "GGML_BACKEND_PATH": "plugin.so",
    "LLAMA_ARG_DEVICE": "KVSIFT",
    "LLAMA_ARG_N_GPU_LAYERS": "999",
    "LLAMA_ARG_FLASH_ATTN": "1",
    "LLAMA_ARG_MMPROJ_OFFLOAD": "0",
    "LLAMA_ARG_CACHE_IDLE_SLOTS": "0",
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, model_path):
    monkeypatch.chdir(tmp_path)
    for name in "llama-server", "llama-bench", "wrapper":
        Path(name).write_text(SCRIPT)
        Path(name).chmod(0o755)
    Path("plugin.so").touch()
    Path("m.gguf").symlink_to(model_path())
    write_profile(Path("profile.json"), ["fib3", "fib4"])


def run(line, **options):
    """In the variables that it returns, paths within the folder are relative to it."""
    done = launch(*line.split(), **{"KVSIFT_GGML_PLUGIN": "plugin.so"} | options)
    words, *lines = done.stdout.replace(f"{Path.cwd()}/", "").split("\n")
    variables = dict(line.split("=", 1) for line in lines if line)
    return SimpleNamespace(words=words, variables=variables, said=said(done.stderr))


def test_a_tool_gets_what_it_needs_and_keeps_its_status():
    tool = run("./llama-server -m m.gguf --help --keys", STATUS=7, status=7)
    assert tool.words == f"{POLL} -m m.gguf --help --keys"
    assert (tool.variables, tool.said) == (DEFAULTS, [])


def test_llama_bench_gets_flags():
    tool = run("./llama-bench -m m.gguf")
    assert tool.words == "--poll 0 -fa 1 -ngl 999 -dev KVSIFT -m m.gguf"
    assert (tool.variables, tool.said) == ({"GGML_BACKEND_PATH": "plugin.so"}, [])


def test_an_unknown_tool_gets_only_variables():
    tool = run("-- ./wrapper a")
    assert (tool.words, tool.variables) == ("a", DEFAULTS)


@pytest.mark.parametrize(
    ("options", "variables", "expected"),
    [
        ("--keys FIB6 --values fib3", {}, {"KEYS": "fib6", "VALUES": "fib3"}),
        ("--budget 5%", {}, {"BUDGET": "0.05"}),
        ("--budget 512", {}, {"BUDGET": "512"}),
        ("--budget dense", {"KVSIFT_BUDGET": "0.1"}, {}),
        (
            "--keys f16",
            {"KVSIFT_KEYS": "x", "KVSIFT_BUDGET": "1%"},
            {"KEYS": "f16", "BUDGET": "0.01"},
        ),
        ("--profile profile.json", {}, {"PROFILE": "profile.json"}),
    ],
)
def test_options_become_the_plugins_variables(options, variables, expected):
    given = run(f"{options} ./llama-bench", **variables).variables
    del given["GGML_BACKEND_PATH"]
    assert given == {f"KVSIFT_{name}": value for name, value in expected.items()}


def test_nothing_that_the_user_gave_is_overridden():
    flags = "--device kvsift --n_gpu_layers 3 --poll 30 --cache-idle-slots -m m.gguf"
    variables = {"LLAMA_ARG_FLASH_ATTN": "auto", "LLAMA_ARG_MMPROJ_OFFLOAD": "1"}
    tool = run(f"./llama-server {flags}", **variables)
    assert (tool.words, tool.said) == (flags, [])
    assert tool.variables == variables | {"GGML_BACKEND_PATH": "plugin.so"}


@pytest.mark.parametrize(
    ("flags", "layers"), [("", "0"), ("-ngld 9", None), ("--device-draft none", None)]
)
def test_a_profile_keeps_a_draft_model_off_the_device(flags, layers):
    tool = run(f"--profile profile.json ./llama-server -md m.gguf {flags}")
    assert tool.variables.get("LLAMA_ARG_N_GPU_LAYERS_DRAFT") == layers


@pytest.mark.parametrize(
    ("tool", "flags", "variables", "cause"),
    [
        ("llama-server", "-ngl 0", {}, "-ngl 0"),
        ("llama-server", "-dev none", {}, "-dev none"),
        ("llama-server", "-fa on -fa off", {}, "-fa off"),
        ("llama-server", "-ctk q8_0 -ctv q4_0", {}, "-ctk q8_0 and -ctv q4_0"),
        ("llama-server", "-sm tensor", {}, "-sm tensor"),
        ("llama-server", "-sm none -mg -1", {}, "-mg -1"),
        ("llama-server", "-nkvo -c 9", {}, "-nkvo"),
        ("llama-server", "", {"LLAMA_ARG_FLASH_ATTN": "off"}, "LLAMA_ARG_FLASH_ATTN=off"),
        ("llama-server", "", {"LLAMA_ARG_KV_OFFLOAD": "0"}, "LLAMA_ARG_KV_OFFLOAD=0"),
        ("llama-server", "", {"LLAMA_ARG_NO_KV_OFFLOAD": "1"}, "LLAMA_ARG_NO_KV_OFFLOAD"),
        ("llama-bench", "-nkvo 1", {}, "-nkvo 1"),
        ("llama-bench", "-ctk q8_0,q4_0", {}, "-ctk q8_0"),
    ],
)
def test_an_idle_setting_is_named_and_the_tool_runs_as_stock(tool, flags, variables, cause):
    given = run(f"./{tool} {flags}", **variables)
    assert given.said == [f"idle, because of {cause}; {tool} runs as in stock"]
    assert (given.words, given.variables) == (flags, variables)


@pytest.mark.parametrize(
    ("line", "notice"),
    [
        ("llama-server -m m.gguf -ngl 2", "-ngl 2 gives kvsift only 1 of the 2 layers"),
        ("llama-server -m plugin.so -ngl 20", "-ngl 20 gives kvsift at most 19 layers"),
        ("llama-server -dev CUDA0,KVSIFT", "-dev CUDA0,KVSIFT gives some of the layers"),
        ("llama-bench -dev none,KVSIFT", "idle in the runs with -dev none"),
        ("llama-bench -ngl 0 -ngl 99", "idle in the runs with -ngl 0"),
        ("llama-server -m m.gguf -ngl 3", None),
        ("llama-server -ngl 99 -fa off -fa on -nkvo -kvo -ctk f16", None),
        ("llama-server -ngl all -sm layer -mg 1", None),
        ("llama-bench -nkvo 0 -fa 0,1", None),  # The plug-in speaks of the runs without -fa.
    ],
)
def test_a_partly_idle_setting_is_named(line, notice):
    tool = run(f"./{line}")
    assert [line[: len(notice or "")] for line in tool.said] == ([notice] if notice else [])
    assert tool.variables["GGML_BACKEND_PATH"] == "plugin.so"


@pytest.mark.parametrize("size", [0, 4, 24, 40, 70, 85])
def test_a_model_that_is_cut_short_is_left_to_the_tool(size):
    Path("short.gguf").write_bytes(Path("m.gguf").read_bytes()[:size])
    assert "at most 1 layers" in run("./llama-server -m short.gguf -ngl 2").said[0]


@pytest.mark.parametrize(
    ("line", "variables", "status", "cause"),
    [
        ("./llama-server", {"KVSIFT_VALUES": "fib44"}, 2, "KVSIFT_VALUES"),
        ("--profile absent.json ./llama-server", {}, 1, "absent.json"),
        ("--profile wrapper ./llama-server", {}, 1, "wrapper"),
        ("--plugin absent.so ./llama-server", {}, 1, "make llama LLAMA_CPP_DIR="),
        ("./llama-server", {"GGML_BACKEND_PATH": "wrapper"}, 1, "GGML_BACKEND_PATH is"),
        ("./absent", {}, 1, 'cannot run "./absent": No such file'),
    ],
)
def test_a_fault_is_named_before_the_tool_starts(line, variables, status, cause):
    tool = run(line, status=status, **variables)
    assert cause in tool.said[0]
    assert tool.variables == {}


def test_the_plugin_is_found_beside_the_library():
    """The command is given a copy of the library, whose folder the test may write to."""
    soname = f"libkvsift.so.{kvsift.__version__.partition('.')[0]}"
    Path("lib").mkdir()
    shutil.copy(COMMAND.with_name(soname), "lib")
    variables = {"KVSIFT_GGML_PLUGIN": "", "LD_LIBRARY_PATH": Path("lib").absolute()}
    assert "lib/libggml-kvsift.so" in run("./wrapper", status=1, **variables).said[0]
    Path("lib/libggml-kvsift.so").touch()
    assert run("./wrapper", **variables).variables["GGML_BACKEND_PATH"] == "lib/libggml-kvsift.so"

"""The plug-in inside a Windows libllama, against stock llama.cpp and the plug-in on Linux."""

import re
from pathlib import Path

import numpy as np
import pytest

from tests.llama import models
from tests.llama.comparison import TEXT, assert_close, device_of, host_of
from tests.llama.profiles import write_profile

# Long enough that the pools outgrow their first reservations, and move.
STEPS = [
    ("append", 900),
    *[("append", 1)] * 3,
    ("drop", 70),
    ("append", 70),
    ("restore", 0),
    ("append", 5),
]


def prompts():
    ends = np.cumsum([number for step, number in STEPS if step == "append"])
    return iter(np.split(TEXT, ends))


def on_linux(device=None, **options):
    logits, tokens = [], prompts()
    with host_of("model.gguf", device, sequences=1, cells=4096, **options) as host:
        for step, number in STEPS:
            if step == "append":
                logits.append(host.append(next(tokens)))
            elif step == "drop":
                host.shift(keep=4, drop=number)
            else:
                state = host.save()
                host.clear()
                host.restore(state)
    return np.concatenate(logits)


def on_windows(launcher, *options, tool_options=()):
    """Returns the logits, and what the plug-in said."""
    tokens = prompts()
    lines = [[step, number, *(next(tokens) if step == "append" else ())] for step, number in STEPS]
    Path("script").write_text("\n".join(" ".join(map(str, line)) for line in lines))
    tool = launcher.tools / "decode.exe", "model.gguf", "script", "logits", *tool_options
    said = "\n".join(re.findall("kvsift: (.*)", launcher.run(*options, *tool)[1]))
    return np.fromfile("logits", np.float32).reshape(-1, models.VOCABULARY), said


@pytest.mark.parametrize("name", ["f16", "fib8", "fib4"])
def test_it_answers_as_on_linux(launcher, name):
    models.llama().save("model.gguf")
    logits, said = on_windows(launcher, "--keys", name, "--values", name)
    assert_close(on_linux(), logits, name)
    with device_of(name) as device:
        assert_close(on_linux(device), logits, name)
        assert f"sealed {device.usage.pages_sealed} pages in 2 layers" in said


@pytest.mark.parametrize("launcher", ["Программы 程序"], indirect=True)
def test_paths_may_be_in_any_script(launcher):
    models.llama().save("model.gguf")
    logits, said = on_windows(launcher, "--profile", write_profile("配置 1.json", ["fib8", "fib8"]))
    assert re.match(r"sealed [1-9]\d+ pages", said)
    assert_close(on_linux(), logits, "fib8")


@pytest.mark.parametrize(
    ("family", "flash", "notice"),
    [
        ("odd_heads", True, "stay uncompressed"),
        ("normed_keys", True, "no longer compressed"),
        ("llama", False, "flash attention is off"),
    ],
)
def test_layers_that_run_as_in_stock_have_memory(launcher, family, flash, notice):
    models.FAMILIES[family]().save("model.gguf")
    options = "--keys", "f16", "--values", "fib8" if family == "odd_heads" else "f16"
    logits, said = on_windows(launcher, *options, tool_options=() if flash else ["no-flash"])
    assert notice in said
    assert_close(on_linux(flash=flash), logits, "f16")

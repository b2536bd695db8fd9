"""What differs in `kvsift run` on Windows, which cannot become another program."""

import os
import shutil
import signal
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def tools(launcher):
    Path("my tools").mkdir()
    for name in "echo.exe", "my tools/Llama-Bench.exe":
        shutil.copy(launcher.tools / "echo.exe", name)
    Path("my tools/wrapper.cmd").write_bytes(
        b'@"%~dp0..\\echo.exe" %*\r\n@exit /b %errorlevel%\r\n'
    )


def echoed(launcher, *words, **options):
    fields = launcher.run(*words, **options)[0].split("\0")[:-1]
    end = fields.index("--")
    return fields[:end], dict(field.split("=", 1) for field in fields[end + 1 :])


def windows_path(path):
    return "Z:" + str(path).replace("/", "\\")


def test_words_and_the_status_pass_unchanged(launcher):
    words = [
        "",
        "a b",
        '{"k": "v"}',
        "C:\\my models\\",
        '\\\\"',
        "a\\b",
        "模型 é",
        "%PATH%&|^",
        "a\tb\nc",
    ]
    assert echoed(launcher, "./echo", *words, STATUS="7", status=7)[0] == words


def test_options_become_variables(launcher):
    options = "--keys", "fib6", "--budget", "dense"
    variables = echoed(launcher, *options, "./echo", KVSIFT_BUDGET="0.1")[1]
    assert variables["GGML_BACKEND_PATH"] == windows_path(launcher.folder / "ggml-kvsift.dll")
    first, *others = variables["PATH"].split(";")
    assert (first, "C:\\windows" in others) == (windows_path(launcher.folder), True)
    assert (variables["LLAMA_ARG_DEVICE"], variables["KVSIFT_KEYS"]) == ("KVSIFT", "fib6")
    assert "KVSIFT_BUDGET" not in variables


@pytest.mark.parametrize("tool", ["my tools/llama-bench", "my tools\\LLAMA-BENCH.EXE"])
def test_a_tool_is_known_by_any_spelling(launcher, tool):
    assert " ".join(echoed(launcher, tool)[0]) == "--poll 0 -fa 1 -ngl 999 -dev KVSIFT"


def test_a_batch_file_gets_its_words_as_text(launcher):
    words = ["a b", "x&y", "(p|q)", "k=v"]
    assert echoed(launcher, "my tools/wrapper.cmd", *words, STATUS="3", status=3)[0] == words
    assert "batch file cannot" in launcher.run("my tools/wrapper.cmd", "%PATH%", status=1)[1]


def test_faults_are_named(launcher):
    assert 'cannot run "absent": File not found' in launcher.run("absent", status=1)[1]
    (launcher.folder / "ggml-kvsift.dll").unlink()
    assert "name its ggml-kvsift.dll" in launcher.run("./echo", status=1)[1]


def test_ctrl_c_is_left_to_the_tool(launcher):
    process = launcher.start("./echo", WAIT="1", STATUS="5")
    assert process.stdout.readline() == "waiting\n"
    os.killpg(process.pid, signal.SIGINT)  # Wine turns it into Ctrl-C.
    assert (process.communicate(timeout=30)[0], process.returncode) == ("finished\n", 5)


def test_killing_the_launcher_ends_the_tool(launcher):
    process = launcher.start("./echo", WAIT="1")
    assert process.stdout.readline() == "waiting\n"
    process.terminate()
    assert process.communicate(timeout=30)[0] == ""

"""The `kvsift` command, apart from `eval`."""

import json
from pathlib import Path

import numpy as np
import pytest

import kvsift
from tests.python.command import COMMAND, needs_command, run

FIXTURE = Path(__file__).parents[1] / "data/sequence_v1.safetensors"

pytestmark = needs_command


def test_help_version_and_info():
    assert "eval TRACE" in run("--help") == run("eval", "-h")
    assert run("--version") == f"kvsift {kvsift.__version__}\n"
    info = json.loads(run("info", "--json"))
    assert info["instruction_sets"] == kvsift.instruction_sets()
    assert kvsift.Cache(1, 1, 128, 64).layers[0].kernel in run("info")


def test_info_lists_gpus_or_says_why_there_are_none(monkeypatch):
    emulator = COMMAND.parent / "emulator/mma"
    if not (emulator / "libkvsift_cuda.so").exists():
        pytest.skip("the emulator has not been built")
    monkeypatch.setenv("KVSIFT_BACKEND_PATH", str(emulator))

    def devices(count):
        monkeypatch.setenv("KVSIFT_EMULATOR_DEVICES", str(count))
        return json.loads(run("info", "--json"))["devices"]

    listed = devices(2)
    assert [row["device"] for row in listed] == ["cpu", "cuda:0", "cuda:1"]
    assert listed[2]["failed_kernels"] == 0
    assert "no device" in devices(0)[1]["error"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "a command is needed"),
        ("frob", '"frob" is not a command'),
        ("info --frob", '"--frob" is not an option'),
        ("info -zq", '"-z" is not an option'),
        ("inspect", "needs a file"),
        ("inspect a b", "takes one file"),
        ("verify a --steps 3", "option of eval"),
        ("eval a --steps", "needs a value"),
        ("eval a --steps 0", "whole number"),
        ("eval a --formats fib4,q4_0", '"q4_0"'),
        ("eval a --budgets 0,05", '"0"'),
        ("eval a --budgets 200%", '"200%"'),
        ("eval a --layout bhsd", "token-major or head-major"),
        ("eval a --padding left", "0 or 1 or none"),
        ("run", "run needs a tool"),
        ("-q run tool", "run must come first"),
        ("run --steps 3 tool", '"--steps" is not an option'),
        ("run --keys", "needs a value"),
        ("run --keys= tool", "--keys needs a value"),
        ("run --values q4_0 tool", '"q4_0"'),
        ("run --budget 200% tool", '--budget is "200%"'),
        ("run --budget 1 tool", "at least 2"),
        ("run --profile p --keys fib3 tool", "--profile gives the formats, so --keys cannot"),
    ],
)
def test_a_wrong_command_line_exits_with_2(line, cause):
    assert cause in run(*line.split(), status=2)


def test_inspect_describes_a_file_and_escapes_its_text(tmp_path):
    report = json.loads(run("inspect", FIXTURE, "--json"))
    assert (report["tokens"], report["metadata"]) == (270, {"note": "café"})
    assert report["layers"][2] == {"layer": 2, "source_layer": 0}

    text = "\x1b[2J\x9b\x7f\u202e\nok"
    path = tmp_path / "\x1b.safetensors"
    kvsift.Cache(1, 1, 8, 64).sequence().save(path, model=text, metadata={text: text})
    assert run("inspect", path).count(r"\u001b[2J\u009b\u007f\u202e\nok") == 3
    assert json.loads(run("--json", "inspect", path))["model"] == text


def test_inspect_says_where_a_partial_file_starts(tmp_path):
    sequence = kvsift.Cache(1, 1, 8, 400).sequence()
    sequence.append(0, *np.ones((2, 400, 1, 8)))
    sequence.save(tmp_path / "rest", start=300)
    assert json.loads(run("inspect", tmp_path / "rest", "--json"))["partial_from"] == 300
    assert "partial" not in run("inspect", FIXTURE)
    run("verify", tmp_path / "rest")


def test_verify_reports_every_file(tmp_path):
    damaged = bytearray(FIXTURE.read_bytes())
    damaged[-1] ^= 1
    (tmp_path / "damaged").write_bytes(damaged)
    assert run("verify", FIXTURE).startswith("ok: ")
    assert "do not match their checksum" in run("verify", tmp_path / "damaged", status=1)
    files = (tmp_path / "absent", FIXTURE, tmp_path / "damaged")
    rows = json.loads(run("verify", "--json", *files, status=1))["files"]
    assert [row["ok"] for row in rows] == [False, True, False]
    assert "No such file" in rows[0]["error"]

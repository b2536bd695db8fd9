"""The `kvsift` command."""

import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import kvsift

COMMAND = kvsift.LIBRARY_PATH.with_name("kvsift")
FIXTURE = Path(__file__).parents[1] / "data/sequence_v1.safetensors"
QUICK = ("--formats", "fib4", "--budgets", "dense,40", "--steps", "4", "--threads", "1")

pytestmark = pytest.mark.skipif(not COMMAND.is_file(), reason="no command beside the library")


def run(*arguments, status=0):
    done = subprocess.run([COMMAND, *arguments], capture_output=True, encoding="ascii")
    assert done.returncode == status, done.stderr
    assert re.fullmatch("[ -~\n]*", done.stdout + done.stderr)
    return done.stderr if status and not done.stdout else done.stdout


def trace(queries=8, tokens=400, q_heads=4, kv_heads=2, dim=16):
    """Its values are exact in every float type."""
    random = torch.Generator().manual_seed(0)
    shapes = {"q": (queries, q_heads), "k": (tokens, kv_heads), "v": (tokens, kv_heads)}
    return {n: torch.randint(-64, 64, (*s, dim), generator=random) / 32 for n, s in shapes.items()}


def each(change, tensors=None):
    return {name: change(tensor) for name, tensor in (tensors or trace()).items()}


@pytest.fixture
def evaluate(tmp_path):
    def call(tensors, *options, status=0):
        path = tmp_path / "trace.safetensors"
        save_file(each(lambda tensor: tensor.contiguous().clone(), tensors), path)
        output = run("eval", path, "--json", *(options or QUICK), status=status)
        return (
            output if status else [row | {"ms_a_step": 0} for row in json.loads(output)["results"]]
        )

    return call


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


def test_eval_measures_what_the_library_does(evaluate):
    q, k, v = (tensor.numpy() for tensor in trace().values())
    sequence = kvsift.Cache(1, 2, 16, 400, "fib(2,16)", "fp8").sequence()
    sequence.append(0, k[:392], v[:392])
    steps = [sequence.attend(0, q[[i]], k[[392 + i]], v[[392 + i]]) for i in range(8)]
    scores = np.einsum("qhd,khd->hqk", q.astype(float), k.repeat(2, 1)) / 4
    weights = np.exp(scores) * np.tri(8, 400, 392)
    exact = np.einsum("hqk,khd->qhd", weights / weights.sum(-1, keepdims=True), v.repeat(2, 1))

    rows = evaluate(trace(), "--formats", "fib(2,16)/fp8, F32", "--budgets", "dense,40")
    assert [(row["keys"], row["budget"]) for row in rows[::3]] == [
        ("fib(2,16)", "dense"),
        ("f32", "40"),
    ]
    error = np.linalg.norm(np.concatenate(steps) - exact) / np.linalg.norm(exact)
    assert rows[0]["error"] == pytest.approx(error, rel=1e-3)
    assert rows[0]["bytes"] == sequence.cache.bytes_used < rows[1]["bytes"]
    assert rows[2]["error"] < 1e-5 < rows[3]["error"]
    assert rows[3]["tokens_read"] < 300 < rows[2]["tokens_read"]


def test_eval_gives_one_result_however_a_trace_is_saved(evaluate):
    expected = evaluate(trace())
    for dtype in (torch.float32, torch.float16, torch.bfloat16, torch.float64):
        for axes in ((0, 1, 2), (1, 0, 2)):
            for batch in (..., None):
                saved = {n: t.to(dtype).permute(axes)[batch] for n, t in trace().items()}
                assert evaluate(saved) == expected, (dtype, axes, batch)
    for names in (("Q", "K", "V"), ("layers.3.query_states", "key", "attn/values")):
        renamed = dict(zip(names, trace().values(), strict=True))
        assert evaluate(renamed | {"mask": torch.ones(3, 3)}) == expected
    assert evaluate(each(lambda t: t.flatten(1)[None]), *QUICK, "--head-dim", "16") == expected
    assert evaluate(trace() | {"old.k": trace()["v"]}, *QUICK, "--tensors", "q,k,v") == expected

    doubled = evaluate(each(lambda t: torch.stack([t, t])))
    assert doubled[0]["bytes"] == 2 * expected[0]["bytes"]
    assert doubled[0]["error"] == pytest.approx(expected[0]["error"])


def test_eval_settles_a_layout_only_if_it_can(evaluate):
    square = trace(queries=32, tokens=32, q_heads=4, kv_heads=4)
    assert "layout is ambiguous; give --layout" in evaluate(square, status=1)
    swapped = each(lambda t: t.transpose(0, 1), square)
    by_token = evaluate(square, *QUICK, "--layout", "token-major")
    assert evaluate(swapped, *QUICK, "--layout", "head-major") == by_token
    long = trace(queries=400, q_heads=2)
    assert evaluate(each(lambda t: t.transpose(0, 1), long)) == evaluate(long)


@pytest.mark.parametrize(
    ("tensors", "cause"),
    [
        ({"a\x1b": torch.ones(2, 2)}, r'no tensor "q" for the queries; it has "a\x1b"'),
        (trace() | {"1.k": torch.ones(2, 2)}, "holds the keys is ambiguous"),
        (trace(q_heads=3), "3 query heads are no multiple of 2"),
        (trace(dim=12), "multiple of 8"),
        (trace(tokens=0), "none of them empty"),
        (each(lambda t: t.flatten(1)), "give --head-dim"),
        (each(lambda t: t.flatten(1), trace(q_heads=8, kv_heads=8, dim=64)), "axis is ambiguous"),
        (each(lambda t: t.to(torch.int8)), "must be F32, F16, BF16 or F64"),
        (trace() | {"v": trace()["v"].index_fill(0, torch.tensor(9), torch.nan)}, "at token 9"),
    ],
)
def test_eval_names_what_is_wrong_with_a_trace(evaluate, tensors, cause):
    assert cause in evaluate(tensors, status=1)

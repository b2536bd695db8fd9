"""`kvsift eval`, on traces as users save them."""

import gzip
import io
import json
import pickle
import runpy
import struct
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load, save

import kvsift
from tests.python.command import needs_command, run

EXAMPLES = Path(__file__).parents[2] / "docs/examples"
QUICK = ("--formats", "fib4", "--budgets", "dense,40", "--steps", "4", "--threads", "1")

pytestmark = needs_command


def joined(tensor):
    return tensor.flatten(-2)


def in_fp8(tensor):
    return tensor.to(torch.float8_e4m3fn)


def trace(queries=8, tokens=400, q_heads=4, kv_heads=2, dim=16):
    """Its values are exact in every float type."""
    random = torch.Generator().manual_seed(0)
    shapes = {"q": (queries, q_heads), "k": (tokens, kv_heads), "v": (tokens, kv_heads)}
    return {n: torch.randint(-64, 64, (*s, dim), generator=random) / 32 for n, s in shapes.items()}


def each(change, tensors=None):
    return {name: change(tensor) for name, tensor in (tensors or trace()).items()}


def results_of(report, table="results"):
    return [row | {"ms_a_step": 0} for row in report[table]]


def packed(tensors):
    return save(each(lambda tensor: tensor.contiguous().clone(), tensors))


@pytest.fixture
def report(tmp_path):
    """Takes tensors or a file's bytes, and returns the report or the error."""

    def call(given, *options, status=0):
        path = tmp_path / "trace"
        path.write_bytes(given if isinstance(given, bytes) else packed(given))
        output = run("eval", path, "--json", *(options or QUICK), status=status)
        return output if status else json.loads(output)

    return call


@pytest.fixture
def evaluate(report):
    def call(given, *options, status=0):
        output = report(given, *options, status=status)
        return output if status else results_of(output)

    return call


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
        (each(lambda t: t.expand(2, -1, -1), each(joined, trace(4, 9, 6, 6, 64))), "--head-dim"),
        (trace() | {"q_rot": trace()["q"], "k_rot": trace()["k"]}, "choose with --tensors"),
        (trace() | {"key_padding_mask": torch.arange(400) < 9}, "give --padding 0 or --padding 1"),
        (trace() | {"cu_seqlens": torch.tensor([0, 100, 400])}, "sequences are packed"),
        (trace() | {"seq_lens": torch.tensor([100, 400])}, "the keys have 1 sequences"),
        (each(torch.zeros_like), "give --padding none"),
        (each(in_fp8) | {"k_scale": torch.ones(5)}, 'must have one scale for "k"'),
        (each(in_fp8) | {"k_scale": torch.ones(1), "k_scale_inv": torch.ones(1)}, "which tensor"),
        (each(lambda t: t.to(torch.int8)), "must be F32, F16, BF16 or F64"),
        (trace() | {"v": trace()["v"].index_fill(0, torch.tensor(9), torch.nan)}, "at token 9"),
    ],
)
def test_eval_names_what_is_wrong_with_a_trace(evaluate, tensors, cause):
    assert cause in evaluate(tensors, status=1)


@pytest.mark.parametrize(
    "names",
    [
        ("xq", "xk", "xv"),
        ("Qcur-0", "Kcur-0", "Vcur-0"),
        ("queryStates", "keyStates", "valueStates"),
        ("q0", "k0", "v0"),
        ("q_values", "k_values", "v_values"),
        ("qwen_v2.q", "past_key_values.7.key", "past_key_values.7.value"),
    ],
)
def test_eval_finds_ordinary_names_among_other_tensors(evaluate, names):
    others = {
        "key_padding_mask": torch.ones(1, 400, dtype=torch.bool),
        "k_proj.weight": torch.ones(8, 8),
        "v_scale": torch.full((1, 2), 3.0),  # Of values that are no longer in fp8.
        "query_index": torch.ones(1, 8, dtype=torch.long),
        "q_seq_len": torch.tensor(8),
    }
    assert evaluate(dict(zip(names, trace().values(), strict=True)) | others) == evaluate(trace())


def test_eval_prefers_three_names_of_one_kind(report):
    assert report(trace() | {"k_before_rope": trace()["v"]})["tensors"] == ["q", "k", "v"]


def test_eval_reads_joined_heads_and_a_first_axis_of_tokens(evaluate, report):
    pair = each(lambda t: torch.stack([t, t.flip(0)]))
    pair["v"] = pair["v"][..., :8]
    expected, tokens_first = evaluate(pair), each(lambda t: t.transpose(0, 1), pair)
    assert evaluate(tokens_first) == expected
    for tensors in (pair, tokens_first):
        assert evaluate(each(joined, tensors), *QUICK, "--head-dim", "16") == expected
    short = each(lambda t: t[:100], tokens_first)
    assert report(short, *QUICK, "--layout", "tokens-first")["tokens"] == 100

    assert report(trace(dim=512))["key_dim"] == 512  # A batch would be of one size in Q and K.
    assert report(trace(q_heads=2, dim=512), *QUICK, "--head-dim", "512")["kv_heads"] == 2


@pytest.mark.parametrize("name", ["e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz"])
def test_eval_reads_every_finite_code_of_fp8(evaluate, name):
    codes = torch.arange(256, dtype=torch.uint8).view(getattr(torch, f"float8_{name}"))
    finite = torch.arange(256, dtype=torch.uint8)[codes.float().isfinite()]
    for chosen in (finite, finite[finite % 128 < 16]):  # Large values would hide the smallest.
        values = chosen[torch.arange(400 * 32) * 7 % len(chosen)].view(400, 2, 16).view(codes.dtype)
        assert evaluate(trace() | {"v": values}) == evaluate(trace() | {"v": values.float()})


def test_eval_applies_the_scales_of_fp8(evaluate):
    stored = trace() | {name: in_fp8(trace()[name]) for name in "kv"}
    for scale in (torch.tensor(0.5), torch.tensor([[0.5], [3]]), torch.rand(400, 2, 1) + 1):
        expected = evaluate(trace() | {name: stored[name].float() * scale for name in "kv"})
        assert evaluate(stored | {"k_scale": scale, "v_descale": scale}) == expected
        assert evaluate(stored | {"kv_scale": scale}) == expected
    assert evaluate(stored | {"kv_cache_scaling_factor": scale}) == expected
    assert "same order" in evaluate(stored | {"k_scale": scale.transpose(0, 1)}, status=1)


def padded(tensors, before, after, value, names="kv"):
    def pad(tensor):
        return torch.nn.functional.pad(tensor, (0, 0, 0, 0, before, after), value=value)

    return {name: pad(tensor) if name in names else tensor for name, tensor in tensors.items()}


def test_eval_leaves_padding_out(evaluate, report):
    expected, left = evaluate(trace()), torch.arange(450) >= 50
    additive = torch.zeros(1, 1, 8, 450).masked_fill(~left, torch.finfo(torch.float32).min)
    for tensors, options in [
        (padded(trace(), 0, 600, 0), ()),  # A static cache.
        (padded(trace(), 50, 600, 0), ()),
        (padded(padded(trace(), 0, 600, 0), 0, 3, 0, "q"), ()),
        (padded(trace(), 0, 50, torch.nan) | {"cache_seqlens": torch.tensor([400])}, ()),
        (padded(trace(), 50, 0, 1) | {"attention_mask": left[None].long()}, ()),
        (padded(trace(), 50, 0, 1) | {"attn_mask": additive}, ()),
        (padded(trace(), 50, 0, 1) | {"attn_mask": additive[0, 0]}, ()),
        (padded(trace(), 50, 0, 1) | {"attention_masks": left}, ()),
        (padded(trace(), 50, 0, 1) | {"attention_mask_4d": additive}, ()),
        (padded(trace(), 50, 0, 1) | {"attention_mask": left, "seq_lens": left.sum()}, ()),
        (padded(trace(), 50, 0, 0) | {"seq_lens": left.sum()}, ()),
        (padded(trace(), 0, 50, 1) | {"input_lengths": left.sum()}, ()),
        (padded(trace(), 50, 0, 0) | {"position_ids": (left.cumsum(0) - 1).where(left, 1)}, ()),
        (padded(padded(trace(), 50, 0, 1), 0, 70, 0) | {"attention_mask": left}, ()),
        (padded(trace(), 50, 0, 1) | {"key_padding_mask": ~left}, ("--padding", "1")),
        (padded(trace(), 50, 0, 1) | {"key_padding_mask": left}, ("--padding", "0")),
        (trace() | {"attention_mask": left[:400]}, ("--padding", "none")),
        (trace() | {"causal_mask": torch.ones(400, 400).triu(1), "loss_mask": left[:400]}, ()),
    ]:
        assert evaluate(tensors, *QUICK, *options) == expected
    named = {f"batch0.layer3.{name}": t for name, t in padded(trace(), 50, 0, 1).items()}
    assert evaluate(named | {"batch0.attention_mask": left}) == expected
    facts = report(padded(trace(), 50, 600, 0))
    assert (facts["tokens"], facts["tokens_left_out"]) == (400, 650)


def test_eval_stops_where_a_mask_or_positions_contradict_the_keys(evaluate):
    real = torch.arange(400) >= torch.tensor([[50], [0]])
    batch = each(lambda t: torch.stack([t, t]), trace(queries=400, q_heads=2))
    for tensors, message in [
        (trace() | {"attention_mask": real[0, :380]}, "mask of every token"),  # The prompt's.
        (each(joined, batch) | {"attention_mask": real}, "a batch of 1; give --head-dim"),
        (batch | {"attention_mask": real.T}, "save the mask as [batch, tokens]"),
        (trace() | {"position_ids": torch.arange(400)[None] % 250}, "packed together"),
    ]:
        assert message in evaluate(tensors, status=1)


def test_eval_gives_each_row_of_a_batch_its_own_length(evaluate):
    long, short = trace(queries=400), trace(queries=300, tokens=300)
    on_the_right = padded(short, 0, 100, 1, "qkv")
    batch = {name: torch.stack([long[name], on_the_right[name]]) for name in "qkv"}
    batch["attention_mask"] = torch.arange(400) < torch.tensor([[400], [300]])
    both, apart = evaluate(batch)[0], [evaluate(tensors)[0] for tensors in (long, short)]
    assert both["bytes"] == sum(row["bytes"] for row in apart)
    assert both["worst_step_error"] == max(row["worst_step_error"] for row in apart)


def test_eval_takes_every_layer(evaluate, report):
    layers = {2: trace(), 10: trace(dim=32), 11: each(lambda t: t * 2)}
    tensors = {f"gpt2.h.{n}.{name}": t for n, own in layers.items() for name, t in own.items()}
    facts = report(tensors | {"gpt2.h.12.q": trace()["q"]})
    apart = [row | {"layer": n} for n, own in layers.items() for row in evaluate(own)]
    assert results_of(facts, "results_by_layer") == apart
    assert [(row["layer"], row["key_dim"]) for row in facts["layers"]] == [
        (n, own["k"].shape[-1]) for n, own in layers.items()
    ]
    assert "gpt2.h.12.q" in facts["note"]
    dense, whole = apart[::2], facts["results"][0]
    assert whole["bytes"] == sum(row["bytes"] for row in dense)
    assert whole["error"] == pytest.approx(np.mean([row["error"] for row in dense]))
    assert whole["worst_layer"] == max(dense, key=lambda row: row["error"])["layer"]

    rivals = tensors | {f"{name}_before_rope": t + 1 for name, t in tensors.items()}
    assert "* stands for" in evaluate(rivals, status=1)
    chosen = evaluate(rivals, *QUICK, "--tensors", "gpt2.h.*.q,gpt2.h.*.k,gpt2.h.*.v")
    assert chosen == results_of(facts)

    stacked = {name: torch.stack([layers[2][name], layers[11][name]])[:, None] for name in "qkv"}
    rows = results_of(report(stacked), "results_by_layer")
    assert rows[2:] == [row | {"layer": 1} for row in apart[4:]]


def test_eval_reads_what_the_capture_script_writes(evaluate, tmp_path):
    square = trace(queries=32, tokens=32, q_heads=4, kv_heads=4)  # Its axes could be swapped.
    write_trace = runpy.run_path(str(EXAMPLES / "capture_trace.py"))["write_trace"]
    write_trace(tmp_path / "captured", *square.values())
    captured = (tmp_path / "captured").read_bytes()
    assert evaluate(captured) == evaluate(square, *QUICK, "--layout", "token-major")
    assert "cut short" in evaluate(captured[:-1], status=1)
    assert "cut short" in evaluate(captured[:20], status=1)
    assert "absurd sizes" in evaluate(captured[:8] + b"\xff" * 20, status=1)
    assert 0 < evaluate((EXAMPLES / "data/smollm2_trace.bin").read_bytes())[0]["error"] < 0.3


def test_eval_opens_the_headers_that_safetensors_opens(evaluate):
    whole = packed(trace())
    end = 8 + struct.unpack("<Q", whole[:8])[0]
    header = json.loads(whole[8:end])
    notes = {"crc": "0", "mean": -0.5, "hash": 2**64 - 1, "from": {"hooks": [[None, True]]}}
    for text in (
        " \r\n\t" + json.dumps(header, indent=2).replace("\n", "\r\n"),
        json.dumps({name: notes | entry for name, entry in header.items()}),
        json.dumps(header | {"__metadata__": None}),
    ):
        rewritten = struct.pack("<Q", len(text)) + text.encode() + whole[end:]
        assert load(rewritten).keys() == header.keys()
        assert evaluate(rewritten) == evaluate(whole)
    assert "not an object" in evaluate(struct.pack("<Q", 4) + b" [1]", status=1)


def test_eval_names_other_kinds_of_file(evaluate):
    writers = {
        ".npz": lambda file: np.savez_compressed(file, q=np.ones(3)),
        ".npy": lambda file: np.save(file, np.ones(3)),
        "torch.save": lambda file: torch.save(trace(), file),
        "pickle": lambda file: pickle.dump({"q": [1.0]}, file),
        "gzip": lambda file: file.write(gzip.compress(packed(trace()))),
    }
    for kind, write in writers.items():
        write(file := io.BytesIO())
        message = evaluate(file.getvalue(), status=1)
        assert kind in message
        assert "damaged" not in message

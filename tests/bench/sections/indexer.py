"""DeepSeek-V4's indexer and latent attention at a million tokens, against PyTorch."""

import functools
import statistics
import subprocess
import sys
from collections.abc import Iterator

import torch

import kvsift
from tests.bench.indexer_workload import DIM, ENTRIES, HEADS, TOP_K, IndexerCall, queries
from tests.bench.limits import Arithmetic, Work
from tests.bench.report import Table, Target, progress
from tests.bench.timing import Contestant, layers_to_rotate, median_milliseconds, seconds
from tests.bench.workload import Bench

_DECODE_GOALS = {"bf16": 2, "fp4": 8}
_ARITHMETICS: dict[str, Arithmetic] = {
    "f32": "f32",
    "bf16": "words",
    "fp8_scaled": "words",
    "fib4": "words",
    "fp4": "bytes",
}
_PREFILL_ROWS = 2048
_LATENT_DIM = 512
_WINDOW = 128
_SELECTED = 512
_LATENT_ENTRIES = 65536


def _torch_scores(
    q: torch.Tensor, weights: torch.Tensor, entries: torch.Tensor, kept: torch.Tensor | None = None
) -> torch.Tensor:
    return weights @ torch.mm(q, entries.T, out=kept).relu_()


def _torch_scores_by_entry(
    q: torch.Tensor, weights: torch.Tensor, entries: torch.Tensor, kept: torch.Tensor
) -> torch.Tensor:
    return torch.mm(entries, q.T, out=kept).relu_() @ weights


def _check(ours: torch.Tensor, expected: torch.Tensor, tolerance: float) -> None:
    if not (ours - expected).norm() <= tolerance * expected.norm():
        raise RuntimeError("kvsift and PyTorch disagree")


def _percent_added(plain: Contestant, fused: Contestant, pairs: int) -> float:
    """The difference is smaller than the machine's drift, so they alternate call by call."""
    ratios = [
        seconds(fused[2 * pair % len(fused)]) / seconds(plain[(2 * pair + 1) % len(plain)])
        for pair in range(pairs)
    ]
    return 100 * (statistics.median(ratios) - 1)


def run_decode(bench: Bench) -> Iterator[Table]:
    entries = torch.randn(ENTRIES, DIM)
    q, weights = queries(1, bench.context)
    inputs, kept = (q[0], weights[0], entries), torch.empty(HEADS, ENTRIES)
    contestants: dict[str, Contestant] = {
        "plain": [functools.partial(_torch_scores, *inputs)],
        "torch by head": [functools.partial(_torch_scores, *inputs, kept)],
        "torch by entry": [
            functools.partial(_torch_scores_by_entry, *inputs, kept.view(-1, HEADS))
        ],
    }
    formats = list(_ARITHMETICS)
    added, works = {}, {}
    for name in formats:
        call = IndexerCall(entries, name, bench.context)
        works[name] = Work(call.pages.nbytes, {_ARITHMETICS[name]: ENTRIES * HEADS * DIM})
        expected = _torch_scores(q[0], weights[0], call.decoded())
        _check(call.scores(q, weights)[0, :ENTRIES], expected, 1e-3)
        layers = [call, *(call.copy() for _ in range(layers_to_rotate(call.pages.nbytes) - 1))]
        contestants[name] = [functools.partial(each.scores, q, weights) for each in layers]
        if name in _DECODE_GOALS:
            tops = [functools.partial(each.top_k, q, weights) for each in layers]
            added[name] = _percent_added(contestants[name], tops, 8 * bench.rounds)
    limits = bench.limits("f32", "words", "bytes")
    times = median_milliseconds("Indexer", contestants | limits.contestants, bench.rounds)
    rates = limits.rates(times)

    peer = min(ms for name, ms in times.items() if name.startswith("torch"))
    title = f"Indexer scores of one row: {HEADS} heads of {DIM}, {ENTRIES:,} entries"
    table = Table(title, [{"entries": "PyTorch f32", "ms": peer}])
    table.notes += [
        "PyTorch takes the faster order of its product, into a buffer that it keeps; allocating "
        f"that on each call takes {times['plain']:.0f} ms in all.",
        "Queries are snapped to FP4.",
    ]
    for name in formats:
        floor = rates.columns(works[name], times[name])
        table.rows.append(
            {"entries": name, "ms": times[name], "x torch": peer / times[name], **floor}
        )
    for name, goal in _DECODE_GOALS.items():
        table.rows[1 + formats.index(name)][f"% added by top {TOP_K:,}"] = added[name]
        table.targets += [
            Target(f"indexer over {name}, x torch", peer / times[name], "at least", goal),
            Target(f"fused top-k over {name}, % added", added[name], "at most", 10),
        ]
    yield rates.record(table)


def run_prefill(bench: Bench) -> Iterator[Table]:
    progress("Indexer prefill")
    module = "tests.bench.indexer_workload"
    command = [sys.executable, "-m", module, str(bench.context.threads), str(_PREFILL_ROWS)]
    grown, taken = map(float, subprocess.check_output(command, text=True).split())
    yield Table(
        f"Fused top {TOP_K:,} of {ENTRIES:,} FP4 entries for a chunk of {_PREFILL_ROWS:,} rows",
        [{"ms a row": 1e3 * taken / _PREFILL_ROWS, "scratch MB": grown / 1e6}],
        [Target("indexer prefill, scratch MB", grown / 1e6, "at most", 64)],
    )


def _torch_attention(
    q: torch.Tensor,
    latents: torch.Tensor,
    entries: torch.Tensor,
    indices: torch.Tensor,
    fused: bool,
) -> torch.Tensor:
    keys = torch.cat([latents, entries.index_select(0, indices)]).to(q.dtype)
    if not fused:
        return (q @ keys.T * _LATENT_DIM**-0.5).softmax(-1) @ keys
    batched = keys[None, None]
    return torch.nn.functional.scaled_dot_product_attention(q[None, None], batched, batched)[0, 0]


def run_latent(bench: Bench) -> Iterator[Table]:
    q = torch.randn(1, HEADS, _LATENT_DIM)
    entries = torch.randn(_LATENT_ENTRIES, _LATENT_DIM).bfloat16()
    latents = entries[:_WINDOW].clone()
    # Each call reads other entries, so that they come from memory.
    lists = torch.randperm(_LATENT_ENTRIES, dtype=torch.int32).view(-1, 1, _SELECTED)
    contestants: dict[str, Contestant] = {}
    for stored, computed in (
        (torch.float32,) * 2,
        (torch.bfloat16, torch.float32),
        (torch.bfloat16,) * 2,
    ):
        inputs = q[0].to(computed), latents.to(stored), entries.to(stored)
        for fused in (False, True):
            contestants[f"torch {stored} {computed} {fused}"] = [
                functools.partial(_torch_attention, *inputs, each[0], fused) for each in lists
            ]
    formats = ("bf16", "fp8_latent")
    for name in formats:
        layer = functools.partial(kvsift.Layer, 1, _LATENT_DIM, name, ratio=1)
        layers = [layer(window=_WINDOW), layer()]
        sequence = kvsift.Cache(
            layers, max_tokens=_LATENT_ENTRIES, context=bench.context
        ).sequence()
        sequence.append(0, entries.flip(0)[:, None])
        sequence.append(1, entries[:, None])
        attend = functools.partial(sequence.latent_attention, q, window_layer=0, entry_layer=1)
        expected = _torch_attention(q[0], latents, entries, lists[0, 0], fused=True)
        _check(attend(indices=lists[0])[0], expected, 0.1 if name == "fp8_latent" else 1e-3)
        contestants[name] = [functools.partial(attend, indices=each) for each in lists]
    limits = bench.limits("words")
    times = median_milliseconds("Latent attention", contestants | limits.contestants, bench.rounds)
    rates = limits.rates(times)
    values = (_WINDOW + _SELECTED) * _LATENT_DIM
    work = Work(2 * values, {"words": 2 * HEADS * values})

    peer = min(ms for name, ms in times.items() if name.startswith("torch"))
    title = (
        f"Latent attention of one row: {HEADS} heads of {_LATENT_DIM}, {_WINDOW + _SELECTED} keys"
    )
    table = Table(title, [{"entries": "PyTorch", "ms": peer}])
    table.notes.append(
        "PyTorch takes the fastest of f32 and bf16, with its fused attention or not."
    )
    for name in formats:
        speedup = peer / times[name]
        floor = rates.columns(work, times[name])
        table.rows.append({"entries": name, "ms": times[name], "x torch": speedup, **floor})
        table.targets.append(
            Target(f"latent attention over {name}, x torch", speedup, "at least", 1.5)
        )
    yield rates.record(table)


PARTS = {"indexer-decode": run_decode, "indexer-prefill": run_prefill, "latent": run_latent}

"""Unmodified llama.cpp on kvsift's plug-in, against the same llama.cpp with its own cache."""

import contextlib
import statistics
import time
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import transformers

from tests.bench.llama import models
from tests.bench.llama.worker import BATCH, Setup, Worker
from tests.bench.report import Row, Table, Target, progress
from tests.bench.workload import Bench
from tests.quality.workloads import PROSE, SMOLLM2

_FIB4, _SAMPLED = "fib4", "fib4 at 5%"
_STOCK = {"stock, flash on": Setup(), "stock, flash off": Setup(flash=False)}
_DEPTHS = (64, 512, 8192, 32768, 131072)
_SMOLLM2_DEPTHS = (64, 512, 8192)
_SAMPLED_FROM = 8192
# Times stock's speed, by depth: with AVX-512, and without.
_SPEEDUPS = {64: (0.95, 0.95), 512: (0.95, 0.95), 8192: (1.6, 1.3), 32768: (3.5, 2.5)}
_SEQUENCES, _RESTORED_DEPTH, _WRITTEN_DEPTH = 4, 8192, 4096
_MEMORY_DEPTH = 32768
_LATER_ROUNDS_SECONDS = 12  # After the first round, no round starts that would pass this.
_HOPELESS = 1.4  # A stock setup this many times slower than the other takes one turn.

# llama.cpp runs the last layer's feed-forward block only for rows with logits. Of two layers that
# is half the blocks, so the second kind of prefill is nearer to a deep model's.
_ALL_LOGITS = "prefill, all logits"
_PHASES = {"decode": ("decode",), "prefill": ("prefill", 1), _ALL_LOGITS: ("prefill", BATCH)}
_ALL_LOGITS_DEPTHS = (8192, 32768)

Rates = dict[str, dict[str, float]]  # Tokens a second, by phase and then by setup.


def _median_rates(
    phase: str, workers: Mapping[str, Worker], rounds: int, rivals: Collection[str]
) -> dict[str, float]:
    """The workers take turns. Of `rivals` only the fastest matters."""
    rates: dict[str, list[float]] = {name: [] for name in workers}
    turn_seconds = dict.fromkeys(workers, 0.0)
    seconds_left = float(_LATER_ROUNDS_SECONDS)
    for _ in range(rounds):
        for name in turn_seconds:
            began = time.monotonic()
            rates[name].append(workers[name].ask(*_PHASES[phase]))
            turn_seconds[name] = time.monotonic() - began
        for name in rivals:
            if _HOPELESS * max(rates[name]) < max(max(rates[other]) for other in rivals):
                turn_seconds.pop(name, None)
        seconds_left -= sum(turn_seconds.values())
        if seconds_left < 0:
            break
    return {name: statistics.median(turns) for name, turns in rates.items()}


def _contest(
    bench: Bench, model: Path, setups: Mapping[str, Setup], depth: int, sequences: int = 1,
    fill: str = "restore", all_logits: bool = False,
) -> Rates:  # fmt: skip
    with contextlib.ExitStack() as stack:
        workers = {}
        for name, setup in setups.items():
            progress(f"{model.name}: filling {sequences} x {depth:,} cells of {name}")
            arguments = setup, bench.context.threads, depth, sequences
            workers[name] = stack.enter_context(Worker("contestant:Contestant", model, *arguments))
            workers[name].ask(fill)
        progress(f"{model.name}: timing {sequences} x {depth:,}")
        rivals = [name for name, setup in setups.items() if not setup.formats]
        dense = {name: worker for name, worker in workers.items() if not setups[name].budget}
        rates = {
            "decode": _median_rates("decode", workers, bench.rounds, rivals),
            "prefill": _median_rates("prefill", dense, bench.rounds, rivals),
        }
        if all_logits:
            rates[_ALL_LOGITS] = _median_rates(_ALL_LOGITS, dense, bench.rounds, rivals)
        for worker in workers.values():
            worker.ask("close")
    return rates


def _by_depth(
    bench: Bench,
    title: str,
    model: Path,
    depths: Collection[int],
    all_logits_depths: Collection[int] = (),
) -> Table:
    rows: list[Row] = []
    for depth in bench.llama_depths or depths:
        setups = {**_STOCK, _FIB4: Setup("fib4")}
        if depth >= _SAMPLED_FROM:
            setups[_SAMPLED] = Setup("fib4", budget=0.05)
        contest = _contest(bench, model, setups, depth, all_logits=depth in all_logits_depths)
        for phase, rates in contest.items():
            ours = [name for name in rates if name not in _STOCK]
            stock = max(rates[name] for name in _STOCK)
            speedups = {f"{name}, x stock": rates[name] / stock for name in ours}
            rows.append({"phase": phase, "depth": depth, **rates, **speedups})
    rows.sort(key=lambda row: row["phase"])
    notes = [
        "Tokens a second. Stock's cache is f16, and its better setting counts.",
        "Prefill is a batch of 256 at that depth, with logits for its last token, as a prompt has.",
        "The cache is filled from a synthetic state.",
    ]
    return Table(title, rows, notes=notes)


def run_depths(bench: Bench) -> Iterator[Table]:
    title = "llama.cpp: two random Llama-3-8B layers in Q4_0"
    table = _by_depth(bench, title, models.llama3(bench.build_dir), _DEPTHS, _ALL_LOGITS_DEPTHS)
    table.notes.append("The last feed-forward block runs only for rows with logits.")
    without_avx512 = not bench.context.instruction_set.startswith("avx512")
    table.targets = [
        Target(
            f"llama.cpp {row['phase']} at {row['depth']:,}, x stock",
            row[f"{_FIB4}, x stock"],
            "at least",
            _SPEEDUPS[row["depth"]][without_avx512],
        )
        for row in table.rows
        if row["depth"] in _SPEEDUPS and row["phase"] != _ALL_LOGITS
    ]
    yield table


def run_smollm2(bench: Bench) -> Iterator[Table]:
    model = models.smollm2(bench.build_dir, "q8_0")
    yield _by_depth(bench, "llama.cpp: SmolLM2-135M in Q8_0", model, _SMOLLM2_DEPTHS)


def run_sequences(bench: Bench) -> Iterator[Table]:
    ours = {"fib4, streams": Setup("fib4", unified=False), "fib4, unified": Setup("fib4")}
    stock = {
        "stock, streams": Setup(unified=False),
        "stock, streams, flash off": Setup(flash=False, unified=False),
        "stock, unified": Setup(),
    }
    contests = (
        ("restored", models.llama3(bench.build_dir), stock | ours, _RESTORED_DEPTH, "restore"),
        ("written by steps", models.narrow(bench.build_dir), ours, _WRITTEN_DEPTH, "write"),
    )
    rows: list[Row] = []
    targets = []
    for cells, model, setups, default_depth, fill in contests:
        for depth in bench.llama_depths or (default_depth,):
            for phase, rates in _contest(bench, model, setups, depth, _SEQUENCES, fill).items():
                rows.append({"cells": cells, "depth": depth, "phase": phase, **rates})
                name = f"llama.cpp {phase}, {cells}: time interleaved, x separate"
                ratio = rates["fib4, streams"] / rates["fib4, unified"]
                targets.append(Target(name, ratio, "at most", 1.25))
    notes = [
        "Tokens a second. Decode steps all four, and prefill adds 256 tokens to one.",
        "In a unified cache the four take turns, cell by cell.",
        "Restored: the Llama-3-8B layers. Written by steps: their heads, with almost no weights.",
    ]
    yield Table("llama.cpp: four sequences at once", rows, targets, notes)


def run_memory(bench: Bench) -> Iterator[Table]:
    model = models.llama3(bench.build_dir)
    setups = {
        "stock f16": Setup(),
        _FIB4: Setup("fib4"),
        _SAMPLED: Setup("fib4", budget=0.05),
    }
    for depth in bench.llama_depths or (_MEMORY_DEPTH,):
        sizes = {}
        for name, setup in setups.items():
            progress(f"memory of {name}")
            with Worker("contestant:Footprint", model, setup, bench.context.threads) as worker:
                sizes[name] = worker.ask("measure", depth)
        rows: list[Row] = [
            {"cache": name, "resident": own["resident"] / 2**20}
            | {f"peak {how}": size / 2**20 for how, size in own.items() if how != "resident"}
            for name, own in sizes.items()
        ]
        resident = sizes[_FIB4].pop("resident")
        share = resident / sizes["stock f16"]["resident"]
        targets = [Target("llama.cpp cache's resident memory, x stock", share, "at most", 0.29)]
        targets += [
            Target(f"llama.cpp restore {how}: peak, x resident", peak / resident, "at most", 1.3)
            for how, peak in sizes[_FIB4].items()
        ]
        notes = ["MiB that the process grows by. The peaks are of a restore and the next step."]
        yield Table(f"llama.cpp: memory of the two layers at {depth:,}", rows, targets, notes)


def _judge(bench: Bench, method: str, *arguments: object) -> dict:
    model = models.smollm2(bench.build_dir, "f32")
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOLLM2)
    text = tokenizer(PROSE.read_text(), truncation=True, max_length=16384).input_ids
    with Worker("judge:Judge", model, text, bench.context.threads) as worker:
        return worker.ask(method, *arguments)


def run_operations(bench: Bench) -> Iterator[Table]:
    errors = _judge(bench, "operations")
    rows: list[Row] = [
        {"operation": name} | {f"from stock {cache}": 1e6 * error for cache, error in own.items()}
        for name, own in errors.items()
    ]
    worst = 1e6 * max(own.get("f32", own["f16"]) for own in errors.values())
    target = Target("llama.cpp f16 pages: worst operation's KL, micronats", worst, "at most", 10)
    notes = [
        "Mean KL in micronats, with f32 weights, by the type of stock's cache.",
        "Stock rounds its keys again at each shift, and after 70 its f16 cache is itself past the",
        "bound from its f32 cache. So for that operation the f32 cache counts.",
    ]
    yield Table("llama.cpp: SmolLM2-135M on f16 pages", rows, [target], notes)


def run_quality(bench: Bench) -> Iterator[Table]:
    setups = {_FIB4: Setup("fib4"), "stock q4_0": Setup(cache="q4_0")}
    errors = _judge(bench, "formats", setups)
    rows: list[Row] = [{"cache": name, "KL": 1e3 * error} for name, error in errors.items()]
    share = errors[_FIB4] / errors["stock q4_0"]
    target = Target("llama.cpp fib4's KL, x stock q4_0's", share, "at most", 0.1)
    notes = ["KL in millinats from stock f16, with f32 weights, over the last 512 of 2,048 tokens."]
    yield Table("llama.cpp: SmolLM2-135M on 4-bit caches", rows, [target], notes)

    errors = _judge(bench, "repeats")
    rows = [
        {"after": name, "1": 1e3 * once, "16": 1e3 * often, "ratio": often / once}
        for name, (once, often) in errors.items()
    ]
    targets = [
        Target(f"llama.cpp fib4's KL after 16 {row['after']}, x one", row["ratio"], "at most", 1.5)
        for row in rows
        if "other cells" not in row["after"]
    ]
    notes = ["KL in millinats from stock f16 after the same operations, at about 1,000 tokens."]
    yield Table("llama.cpp: SmolLM2-135M on fib4, after repeated operations", rows, targets, notes)


PARTS = {
    "llama-depths": run_depths,
    "llama-smollm2": run_smollm2,
    "llama-sequences": run_sequences,
    "llama-memory": run_memory,
    "llama-operations": run_operations,
    "llama-quality": run_quality,
}

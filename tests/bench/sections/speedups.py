"""The main kernels beside the released commit and the peers, each in a process of its own.

Every peer runs the shorter decode and the shorter prompt. Only the fastest run the longer ones.
"""

import dataclasses
from collections.abc import Collection, Iterator, Mapping

from tests.bench.contestants.contest import (
    DECODE_PEERS,
    PREFILL_PEERS,
    Results,
    contest,
    with_released,
)
from tests.bench.report import Table, Target
from tests.bench.shape import LONG, LONGEST
from tests.bench.workload import Bench, Inputs

_CHUNK = 512
_SHORT_PROMPT = 2048
_LONG_PROMPT = 16384
_SAMPLED = "fib4 sampled by fib1"
_INT8 = "bf16 in int8"

# The least speed-ups over the released commit: with AVX-512 and VNNI, and with any other set.
_Goals = Mapping[str, tuple[float, float] | None]


def _table(
    bench: Bench, title: str, inputs: Inputs, peers: Collection[str], goals: _Goals
) -> tuple[Table, Results]:
    ours = with_released(f"kvsift {variant}" for variant in goals)
    results = contest(bench, title, inputs, peers, ours)
    column = int(bench.context.instruction_set != "avx512vnni")
    targets = [
        Target(
            f"{title}, {variant}, x released",
            results.over_released(f"kvsift {variant}"),
            "at least",
            least[column],
        )
        for variant, least in goals.items()
        if least
    ]
    rows = [results.row(name) for name in (*results.peers, *ours) if name in results.times]
    return Table(title, rows, targets, results.notes()), results


def run_decode(bench: Bench) -> Iterator[Table]:
    goals: _Goals = {"fib4": (1.35, 1.15), "bf16": (1.4, 1.1)}
    table, heats = _table(bench, "Decode at 32k", Inputs.random(1, LONG), DECODE_PEERS, goals)
    yield table
    goals = {"fib4": (1.35, 1.15), _SAMPLED: (1.5, 1.25)}
    inputs = Inputs.random(1, LONGEST)
    table, _ = _table(bench, "Decode at 128k", inputs, heats.finalists()[:3], goals)
    table.notes.append("Random values average to nearly 0, so a 5% sample's error is large.")
    yield table


def run_prefill(bench: Bench) -> Iterator[Table]:
    """Single calls take seconds here, so there are few rounds."""
    bench = dataclasses.replace(bench, rounds=min(bench.rounds, 3))
    inputs = Inputs.random(_SHORT_PROMPT, _SHORT_PROMPT)
    table, heats = _table(bench, "Prompt of 2k", inputs, PREFILL_PEERS, {"bf16": None, _INT8: None})
    yield table

    goals: _Goals = {"fib4": (1.4, 1.25), "fib4 in int8": None}
    inputs = Inputs.random(_CHUNK, LONG + _CHUNK)
    yield _table(bench, f"Chunk of {_CHUNK} over 32k", inputs, heats.finalists()[:2], goals)[0]

    bench = dataclasses.replace(bench, rounds=min(bench.rounds, 2))
    inputs = Inputs.random(_LONG_PROMPT, _LONG_PROMPT)
    table, results = _table(bench, "Prompt of 16k", inputs, heats.peers[:1], {_INT8: (1.8, 1.9)})
    lead = results.over_best_peer(f"kvsift {_INT8}")
    table.targets.append(Target(f"{table.title}, {_INT8}, x best peer", lead, "at least", 2))
    yield table


PARTS = {"speedups-decode": run_decode, "speedups-prefill": run_prefill}

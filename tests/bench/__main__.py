"""Times kvsift against its peers and its last release, and checks its speed and memory targets."""

import argparse
import dataclasses
import json
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

import kvsift
from tests.bench import machine, report
from tests.bench.sections import (
    break_even,
    cliffs,
    codec,
    decode,
    distributed,
    files,
    formats,
    growth,
    index,
    indexer,
    linear,
    llama,
    memory,
    model,
    overhead,
    prefill,
    prefixes,
    scale,
    shapes,
    shift,
    sizes,
    speedups,
    surface,
    top_k,
)
from tests.bench.workload import Bench

SECTIONS: dict[str, Callable[[Bench], Iterator[report.Table]]] = {
    **speedups.PARTS,
    "decode": decode.run,
    "shapes": shapes.run,
    "break-even": break_even.run,
    "growth": growth.run,
    "index": index.run,
    "top-k": top_k.run,
    "cliffs": cliffs.run,
    "pairs": formats.run_pairs,
    "split": formats.run_split,
    "prefill": prefill.run,
    **surface.PARTS,
    **indexer.PARTS,
    "linear": linear.run,
    "overhead": overhead.run,
    "codec": codec.run,
    "memory": memory.run,
    "files": files.run,
    "prefixes": prefixes.run,
    "shift": shift.run,
    "scale": scale.run,
    "leaks": scale.run_leaks,
    "distributed": distributed.run,
    "sizes": sizes.run,
    "model": model.run,
    "model-threads": model.run_threads,
    **llama.PARTS,
}
GROUPS = {
    "speedups": list(speedups.PARTS),
    "indexer": list(indexer.PARTS),
    "surface": list(surface.PARTS),
    "llama": list(llama.PARTS),
    # What docs/performance.md reports.
    "manual": [
        *("llama-depths", "llama-smollm2", "llama-memory", *speedups.PARTS, "decode", "shapes"),
        *("break-even", "index", "top-k", "cliffs", *surface.PARTS, *indexer.PARTS, "linear"),
        *("overhead", "memory", "files", "prefixes", "shift", "distributed", "model"),
    ],
}
BUILD_DIR = Path(__file__).resolve().parents[2] / "build" / "bench"


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not positive")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m tests.bench", description=__doc__)
    add = parser.add_argument
    names = [*SECTIONS, *GROUPS]
    add("--only", nargs="+", action="extend", choices=names, help="the sections to run")
    add("--tokens", nargs="+", type=positive, help="context lengths of the decode section")
    add("--depths", nargs="+", type=positive, default=(), help="of the llama sections' caches")
    add("--threads", type=positive, default=2, help="the targets are set for 2")
    add("--rounds", type=positive, default=7, help="turns that each contestant takes")
    add("--json", type=Path, default=BUILD_DIR / "results.json", help="where to write the results")
    add("--build-dir", type=Path, default=BUILD_DIR, help="where peers are installed and built")
    add("--released", type=Path, help="a folder with the release's libkvsift.so and python/kvsift")
    add("--strict", action="store_true", help="exit with 1 if a target is missed")
    return parser.parse_args()


def noting_load(tables: Iterator[report.Table]) -> Iterator[report.Table]:
    """Marks each table during which other processes competed for the cores."""
    began, used = time.monotonic(), machine.others_cpu_seconds()
    for table in tables:
        others = machine.others_cpu_seconds() - used
        cores = others / (time.monotonic() - began)
        if others > 0.2 and cores > 0.1:
            table.notes.append(f"NOISY: other processes kept {cores:.1f} cores busy.")
        yield table
        began, used = time.monotonic(), machine.others_cpu_seconds()


def main() -> int:
    arguments = parse_arguments()
    torch.set_num_threads(arguments.threads)
    torch.manual_seed(0)
    bench = Bench(
        kvsift.Context(threads=arguments.threads),
        arguments.rounds,
        arguments.build_dir.resolve(),
        llama_depths=tuple(arguments.depths),
        released=arguments.released and arguments.released.resolve(),
    )
    if arguments.tokens:
        bench = dataclasses.replace(bench, decode_lengths=tuple(arguments.tokens))
    setting = {
        "processor": machine.processor_name(),
        "instruction_set": bench.context.instruction_set,
        "threads": arguments.threads,
        "last_level_cache_mib": machine.last_level_cache_bytes() / 2**20,
        "kvsift": kvsift.__version__,
        "torch": str(torch.__version__),
    }
    print(", ".join(f"{name}: {value}" for name, value in setting.items()), flush=True)

    started = time.monotonic()
    sections: dict[str, list[report.Table]] = {}
    chosen = [part for name in arguments.only or SECTIONS for part in GROUPS.get(name, [name])]
    arguments.json.parent.mkdir(parents=True, exist_ok=True)
    for name in chosen:
        sections[name] = []
        for table in noting_load(SECTIONS[name](bench)):
            print(f"\n{report.format_table(table)}", flush=True)
            sections[name].append(table)
        # After each section, so that a run that is stopped keeps what it has measured.
        results = {own: [table.to_json() for table in tables] for own, tables in sections.items()}
        arguments.json.write_text(json.dumps({**setting, "sections": results}, indent=1) + "\n")
        report.progress(f"{name} ended after {time.monotonic() - started:.0f} s")

    targets = [t for tables in sections.values() for table in tables for t in table.targets]
    if targets:
        print(f"\n{report.format_targets(targets)}")
    print(f"\nTook {time.monotonic() - started:.0f} s. Wrote {arguments.json}")
    return int(arguments.strict and not all(target.met for target in targets))


if __name__ == "__main__":
    sys.exit(main())

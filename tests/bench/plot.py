"""Draws the manual's plots of speed against context length, from the benchmark's results."""

import argparse
import json
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tests.figures import DOCS, save

Rows = list[dict[str, Any]]

_LLAMA_LINES = {"fib4 at 5%": ("kvsift fib4, reading 5%", "^"), "fib4": ("kvsift fib4", "o")}


def _finish(axes: Axes, tokens: list[int], label: str) -> None:
    axes.set_xscale("log", base=2)
    axes.set_xticks(tokens, [f"{n // 1024}k" if n >= 1024 else str(n) for n in tokens])
    axes.set(xlabel="Tokens of context", ylabel=label, ylim=(0, None))
    axes.grid(alpha=0.25)


def _draw_llama(figure: Figure, rows: Rows) -> str:
    for axes, phase in zip(figure.subplots(1, 2), ("decode", "prefill"), strict=True):
        by_depth = {row["depth"]: row for row in rows if row["phase"] == phase}
        for colour, (column, (label, marker)) in zip(
            ("C1", "C0"), _LLAMA_LINES.items(), strict=True
        ):
            rates = {depth: row[column] for depth, row in by_depth.items() if column in row}
            if rates:
                axes.plot(list(rates), list(rates.values()), colour, marker=marker, label=label)
        stock = [max(row["stock, flash on"], row["stock, flash off"]) for row in by_depth.values()]
        axes.plot(list(by_depth), stock, "grey", marker="s", label="Stock, at its better setting")
        _finish(axes, list(by_depth), f"{phase.capitalize()}, tokens a second")
        axes.legend(loc="lower left")
    return "llama.cpp on two Llama-3-8B layers"


def _draw_break_even(figure: Figure, rows: Rows) -> str:
    tokens = [row["tokens"] for row in rows]
    speed, size = figure.subplots(1, 2)
    modes = [column.removesuffix(" KiB") for column in rows[0] if column.endswith(" KiB")]
    for mode, marker in zip(modes, "os^", strict=True):
        speedups = [row["PyTorch us"] / row[f"{mode} us"] for row in rows]
        speed.plot(tokens, speedups, marker=marker, label=mode)
        size.plot(tokens, [row["f16 KiB"] / row[f"{mode} KiB"] for row in rows], marker=marker)
    for axes, label in ((speed, "Times as fast as PyTorch"), (size, "Times smaller than f16")):
        axes.axhline(1, color="grey", linestyle=":", linewidth=1)
        _finish(axes, tokens, label)
    speed.legend()
    return "One layer's decode step"


_PLOTS = {
    "llama-depths": ("speed.svg", _draw_llama),
    "break-even": ("break_even.svg", _draw_break_even),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tests.bench.plot", description=__doc__)
    parser.add_argument("results", type=Path, help="the JSON that the benchmark wrote")
    results = json.loads(parser.parse_args().results.read_text())
    sections = [section for section in _PLOTS if section in results["sections"]]
    if not sections:
        parser.error(f"the results have none of the sections {', '.join(_PLOTS)}")
    for section in sections:
        name, draw = _PLOTS[section]
        figure = Figure(figsize=(8, 3.3), layout="constrained")
        subject = draw(figure, results["sections"][section][0]["rows"])
        setting = f"{results['processor']}, {results['instruction_set']}"
        figure.suptitle(f"{subject}: {setting}, {results['threads']} threads", fontsize=10)
        save(figure, DOCS / name)


if __name__ == "__main__":
    main()

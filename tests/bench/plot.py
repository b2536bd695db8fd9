"""Draws the manual's plot of speed and size from the results of the break-even section."""

import argparse
import json
from pathlib import Path

from matplotlib.figure import Figure

from tests.figures import DOCS, save


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tests.bench.plot", description=__doc__)
    parser.add_argument("results", type=Path, help="the JSON that the benchmark wrote")
    results = json.loads(parser.parse_args().results.read_text())
    rows = results["sections"]["break-even"][0]["rows"]
    tokens = [row["tokens"] for row in rows]
    figure = Figure(figsize=(8, 3.6), layout="constrained")
    figure.suptitle(f"{results['processor']}, {results['instruction_set']}", fontsize=10)
    speed, size = figure.subplots(1, 2, sharex=True)
    modes = [column.removesuffix(" KiB") for column in rows[0] if column.endswith(" KiB")]
    for mode, marker in zip(modes, "os^", strict=True):
        speedups = [row["PyTorch us"] / row[f"{mode} us"] for row in rows]
        speed.plot(tokens, speedups, marker=marker, label=mode)
        size.plot(tokens, [row["f16 KiB"] / row[f"{mode} KiB"] for row in rows], marker=marker)
    for axes, label in ((speed, "Times as fast as PyTorch"), (size, "Times smaller than f16")):
        axes.axhline(1, color="grey", linestyle=":", linewidth=1)
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter("{x:,.0f}")
        axes.set(xlabel="Tokens", ylabel=label, ylim=(0, None))
        axes.grid(alpha=0.25)
    speed.legend()
    save(figure, DOCS / "break_even.svg")


if __name__ == "__main__":
    main()

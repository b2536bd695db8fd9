"""Draws the manual's plot of KL against cache size from the quality tool's results."""

import argparse
import json
import statistics
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from tests.figures import DOCS, save

_FAMILIES = {
    "kvsift": ("kvsift fib3 / fib3", "kvsift fib4 / fib4", "kvsift fib5 / fib4"),
    "rotated, 16-bit pages": ("rotated q4_0, 16-bit pages", "rotated q5_0, 16-bit pages"),
    "rotated, every token": ("rotated q4_0, every token", "rotated q5_0, every token"),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tests.quality.plot", description=__doc__)
    parser.add_argument("results", type=Path, help="the JSON that the quality tool wrote")
    results = json.loads(parser.parse_args().results.read_text())["results"]
    texts = [scores for workload, scores in results.items() if workload.startswith("SmolLM2")]
    figure = Figure(figsize=(6.4, 3.8), layout="constrained")
    axes = figure.subplots()
    for (family, methods), marker in zip(_FAMILIES.items(), "os^", strict=True):
        sizes = [texts[0][method]["bytes"] / 1e6 for method in methods]
        kls = [
            1e3 * statistics.geometric_mean(t[method]["kl"] for t in texts) for method in methods
        ]
        axes.plot(sizes, kls, marker=marker, label=family)
        for method, place in zip(methods, zip(sizes, kls, strict=True), strict=True):
            name = method.partition(" ")[2].partition(",")[0]
            axes.annotate(name, place, textcoords="offset points", xytext=(5, 4), fontsize=8)
    axes.set(xlabel="SmolLM2's cache at 8,192 tokens (MB)", ylabel="KL (millinats)", yscale="log")
    axes.set_yticks([1, 2, 5, 10, 20])
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter(NullFormatter())
    axes.margins(0.1)
    axes.grid(alpha=0.25)
    axes.legend()
    save(figure, DOCS / "quality.svg")


if __name__ == "__main__":
    main()

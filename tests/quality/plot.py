"""Draws the manual's plot of KL against cache size, from the quality tool's results."""

import argparse
import json
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from tests.figures import DOCS, save
from tests.quality.methods import Kvsift, RotatedBlocks
from tests.quality.plan import BLOCKS_EVERY_TOKEN, BLOCKS_WITH_PAGES, F16, FIBQUANT, FP8
from tests.quality.report import Results

# Each family's methods, its marker, and where any labels go, in points.
_FAMILIES = {
    "kvsift FibQuant": (FIBQUANT, "o", (-5, -8)),
    "kvsift fp8": ((FP8,), "D", None),
    "rotated blocks, every token": (BLOCKS_EVERY_TOKEN, "^", (2, 5)),
    "the same with 16-bit pages": (BLOCKS_WITH_PAGES, "s", None),
}


def draw(results: Results) -> None:
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    panels = figure.subplots(1, len(results), sharey=True, squeeze=False)[0]
    for axes, (workload, scores) in zip(panels, results.items(), strict=True):
        _draw_workload(axes, scores)
        axes.set_title(workload, fontsize=11)
    panels[0].set_ylabel("KL (millinats)")
    handles, labels = panels[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=len(labels), frameon=False)
    save(figure, DOCS / "quality.svg")


def _draw_workload(axes: Axes, scores: dict[str, dict[str, float]]) -> None:
    for family, (methods, marker, offset) in _FAMILIES.items():
        sizes = [100 * scores[m.name]["bytes"] / scores[F16.name]["bytes"] for m in methods]
        kls = [1000 * scores[method.name]["kl"] for method in methods]
        (line,) = axes.plot(sizes, kls, marker=marker, markersize=5, label=family)
        if offset is None:
            continue
        style = {"xytext": offset, "ha": "right" if offset[0] < 0 else "left", "fontsize": 8}
        for method, place in zip(methods, zip(sizes, kls, strict=True), strict=True):
            axes.annotate(
                _label(method), place, textcoords="offset points", color=line.get_color(), **style
            )
    axes.set(xlabel="Cache size (% of f16)", yscale="log")
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter(NullFormatter())
    axes.margins(0.16, 0.06)
    axes.grid(alpha=0.25)


def _label(method: Kvsift | RotatedBlocks) -> str:
    if isinstance(method, RotatedBlocks):
        return f"q{method.bits}_0"
    return " / ".join(dict.fromkeys((method.keys, method.values)))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tests.quality.plot", description=__doc__)
    parser.add_argument("results", type=Path, help="the JSON that the quality tool wrote")
    draw(json.loads(parser.parse_args().results.read_text())["results"])


if __name__ == "__main__":
    main()

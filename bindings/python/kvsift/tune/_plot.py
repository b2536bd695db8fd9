"""Draws a report."""

import os

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullFormatter

from kvsift.tune._report import Report
from kvsift.tune._trial import Trial


def plot(report: Report, path: str | os.PathLike[str]) -> None:
    """Draws KL against size, and each layer's settings. The suffix gives the file's type."""
    layers = {index: layer for index, layer in enumerate(report.profile.layers) if layer}
    sides = ["Keys", "Values"] + ["Budget (%)"] * bool(report.sparse)
    figure = Figure(figsize=(11, 4.4), layout="constrained")
    figure.suptitle(report.profile.model or "", parse_math=False)
    panels = figure.subplot_mosaic([["KL", side] for side in sides])
    _draw_divergence(panels["KL"], report)

    formats = sorted({name for layer in layers.values() for name in (layer.keys, layer.values)})
    heights = {
        "Keys": [formats.index(layer.keys) + 1.0 for layer in layers.values()],
        "Values": [formats.index(layer.values) + 1.0 for layer in layers.values()],
        "Budget (%)": [100 * (layer.budget_share or 1) for layer in layers.values()],
    }
    for side in sides:
        panels[side].bar(list(layers), heights[side])
        panels[side].set_ylabel(side)
        panels[side].xaxis.set_major_locator(MaxNLocator(integer=True))
    for side in sides[:2]:
        panels[side].set_yticks(range(1, len(formats) + 1), formats)
    panels[sides[-1]].set_xlabel("Layer")
    figure.savefig(path)


def _draw_divergence(axes: Axes, report: Report) -> None:
    compressed = {name: trial for name, trial in report.uniform.items() if name != "f16"}
    for label, trials in (("uniform", compressed), ("uniform, sparse", report.sparse)):
        if trials:
            axes.plot(*zip(*map(_place, trials.values()), strict=True), marker="o", label=label)
        for name, trial in trials.items():
            axes.annotate(name, _place(trial), (5, 3), textcoords="offset points", fontsize=8)
    axes.plot(*_place(report.tuned), "*", color="C3", markersize=14, label="profile")
    if (own := report.own_type).name != "float32":
        axes.axhline(own.millinats, color="grey", linestyle="--", label=f"{own.name} noise")
    axes.set(xlabel=f"Cache at {report.tokens:,} tokens (MB)", ylabel="KL (millinats)")
    axes.set_yscale("log")
    axes.margins(x=0.08)
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter(NullFormatter())
    axes.legend(frameon=False)


def _place(trial: Trial) -> tuple[float, float]:
    return trial.cache_bytes / 1e6, trial.millinats

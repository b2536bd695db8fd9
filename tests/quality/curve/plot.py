"""Draws the curve."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from tests.figures import save
from tests.quality.curve.speed import THREADS, TOKENS

_MARKERS = "os^"


def draw(points: list[dict], path: Path) -> None:
    """The first point is dense attention."""
    dense, *sparse = points
    figure = Figure(figsize=(6.4, 4), layout="constrained")
    axes = figure.subplots()
    formats = dict.fromkeys(point["index"] for point in sparse)
    for index, marker in zip(formats, _MARKERS, strict=True):
        own = [point for point in sparse if point["index"] == index]
        places = [_place(point) for point in own]
        (line,) = axes.plot(*zip(*places, strict=True), marker=marker, label=f"{index} index")
        style = {"textcoords": "offset points", "fontsize": 8, "color": line.get_color()}
        # The first two curves run close together, so their labels go on opposite sides.
        style |= {"xytext": (-4, -9), "ha": "right"} if own[0] is sparse[0] else {"xytext": (5, 4)}
        for point, place in zip(own, places, strict=True):
            axes.annotate(f"{point['share']:.0%}", place, **style)
    axes.axhline(_place(dense)[1], color="grey", linestyle=":", linewidth=1)
    axes.plot(*_place(dense), "D", color="black", label="dense")

    axes.set_title("Sampled attention over fib4 / fib4, by index and budget", fontsize=11)
    axes.set_xlabel(f"Decode step of one layer (ms; {TOKENS:,} tokens, {THREADS} threads)")
    axes.set_ylabel("KL on SmolLM2 at 8,192 tokens (millinats)")
    axes.set(xscale="log", yscale="log")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(LogLocator(subs=(1, 2, 3, 5, 7)))
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter(NullFormatter())
    axes.margins(0.08)
    axes.grid(alpha=0.25)
    axes.legend()
    save(figure, path)


def _place(point: dict) -> tuple[float, float]:
    return point["milliseconds"], 1000 * point["mean_kl"]

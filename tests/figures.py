"""Saves the manual's plots."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

DOCS = Path(__file__).resolve().parents[1] / "docs"


def save(figure: Figure, path: Path) -> None:
    """Text stays text, and ids repeat, so that the file is small and changes only with its data."""
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "kvsift"}):
        figure.savefig(path, metadata={"Date": None})

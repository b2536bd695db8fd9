"""Fits each layer's formats and read budget to a transformers model.

    profile = kvsift.tune.tune("HuggingFaceTB/SmolLM2-135M-Instruct", bits=3)
    cache = kvsift.transformers.Cache(model.config, profile=profile)

`python -m kvsift.tune MODEL` does the same, and saves the profile and a plot.
"""

from kvsift.tune._plot import plot
from kvsift.tune._report import OwnType, Report
from kvsift.tune._trial import Trial
from kvsift.tune._tuner import Target, Tuner, tune

__all__ = ["OwnType", "Report", "Target", "Trial", "Tuner", "plot", "tune"]

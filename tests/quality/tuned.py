"""Methods whose settings differ by layer, as kvsift.tune fits them on its default text."""

import dataclasses
import functools
from pathlib import Path

import torch

import kvsift
from tests.quality.checkpoints import Checkpoints, digest
from tests.quality.methods import Kvsift, LayerInputs
from tests.quality.sparse_methods import Sparse

_PACKAGE = Path(kvsift.__file__).parent / "tune"


@dataclasses.dataclass(frozen=True)
class Tuned:
    """Stands for the profile that meets a target on the workload's model."""

    bits: int

    @property
    def name(self) -> str:
        return f"tuned to {self.bits} bits"

    def fit(self, model: str, checkpoints: Checkpoints) -> list[tuple[str, str, float | None]]:
        """Returns each layer's keys, values and budget."""
        return _fit(self, model, checkpoints)


@functools.cache
def _fit(tuned: Tuned, model: str, checkpoints: Checkpoints):
    def compute():
        from kvsift.tune import Target  # The first release, which this tool also runs, lacks it.

        profile = _tuner(model).fit(Target(tuned.bits))
        return [(layer.keys, layer.values, layer.budget_share) for layer in profile.layers]

    code = digest(*sorted(_PACKAGE.glob("*.py")), _PACKAGE / "data/text.txt", kvsift.LIBRARY_PATH)
    return checkpoints.step(f"{model}: fitting, {tuned.name}", code, compute)


@functools.lru_cache(maxsize=1)
def _tuner(model: str):
    from kvsift.tune import Tuner

    return Tuner(model, verbose=False)


class ByLayer:
    """Runs a fitted profile through one forward pass, which takes the layers in order."""

    name = "by layer"

    def __init__(self, layers: list[tuple[str, str, float | None]]) -> None:
        self._methods = (
            Sparse(keys, values, share) if share else Kvsift(keys, values)
            for keys, values, share in layers
        )

    def run(self, layer: LayerInputs, seed: int) -> tuple[torch.Tensor, int]:
        return next(self._methods).run(layer, seed)

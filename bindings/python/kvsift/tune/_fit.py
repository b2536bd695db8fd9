"""Chooses each layer's formats and read budget from their estimated costs."""

import bisect
import dataclasses
import functools
import statistics
from typing import Any

from kvsift import Code, Codec, Error, Profile, ProfileLayer
from kvsift._library import lib
from kvsift.tune._allocate import Part, allocations
from kvsift.tune._costs import Costs
from kvsift.tune._passage import Passage
from kvsift.tune._progress import Progress
from kvsift.tune._trial import try_profile

BITS: tuple[float, ...] = (2, 3, 4, 5, 6, 8)  # Of the formats to choose from.
_BUDGET_FACTORS = (1 / 4, 1 / 2, 3 / 4, 1, 3 / 2, 2, 4)
_KL_MARGIN = 0.75  # Another text often diverges more than the fitted one.


def format_of(bits: float) -> str:
    return f"fib{bits:g}"


def uniform(passage: Passage, format: str, budget: float | None = None) -> Profile:
    """Gives every layer that has a cache the same format, and the same read budget if any."""
    formats = [(index, {"keys": format, "values": format}) for index in passage.layers]
    budgets = [(index, {"budget_share": budget}) for index in _budgeted(passage)]
    return _changed(_changed(passage.shapes, formats), budgets)


def nearest_format(passage: Passage, profile: Profile) -> str:
    """The one that would take about as many bytes in every layer as the profile's formats do."""

    def size(of: Profile) -> int:
        return sum(
            passage.held(index) * Codec(format, dim).record_bytes * layer.kv_heads
            for index in passage.layers
            if (layer := of.layers[index])
            for format, dim in ((layer.keys, layer.key_dim), (layer.values, _value_dim(layer)))
        )

    wanted = size(profile)
    return min(map(format_of, BITS), key=lambda name: abs(size(uniform(passage, name)) - wanted))


def check_budget(budget: float, tokens: int) -> None:
    least = lib.KVS_LEAST_SHARE_TOKENS
    if budget * tokens < least:
        raise Error(
            f"a budget of {budget:g} cannot be measured on {tokens} tokens, because a layer reads "
            f"at least {least}; raise the read budget, or `tokens` and the length of the text"
        )


class Fitter:
    """Makes profiles from one passage. It measures each cost once."""

    def __init__(self, passage: Passage, progress: Progress) -> None:
        self._passage, self._progress = passage, progress
        self._kl = functools.cache(Costs(passage, progress).kl)
        self._plain = uniform(passage, "f16")
        self._layers = {i: layer for i, layer in enumerate(self._plain.layers) if layer}
        # A layer and the fields that one choice of format sets. MLA's values are in its keys.
        self._sides = [
            (index, fields)
            for index in passage.layers
            for fields in (
                [("keys", "values")]
                if passage.layers[index].values_in_keys
                else [("keys",), ("values",)]
            )
        ]

    def for_bits(self, bits: float, budget: float | None) -> Profile:
        *_, rates = allocations(self._format_parts, bits)
        return self._with_formats(self._with_budgets(budget), rates)

    def for_kl(self, millinats: float, budget: float | None) -> Profile:
        """The estimates put the profiles in order, and runs of the model choose among them."""
        sparse = self._with_budgets(budget)
        ordered = list(allocations(self._format_parts))
        with self._progress("Meeting the target", len(ordered).bit_length() + 1) as advance:

            def measured(rates: list[float]) -> float:
                trial = try_profile(self._passage, self._with_formats(sparse, rates))
                advance(1)
                return trial.millinats

            if (least := measured(ordered[-1])) > millinats:
                advice = "raise the target" + (" or the read budget" if budget else "")
                raise Error(
                    f"a KL of {millinats:g} millinats cannot be met: the widest formats give "
                    f"{least:.3g}; {advice}",
                    Code.OUT_OF_RANGE,
                )
            aim = _KL_MARGIN * millinats
            first = bisect.bisect(
                ordered, False, hi=len(ordered) - 1, key=lambda r: measured(r) <= aim
            )
        return self._with_formats(sparse, ordered[first])

    @functools.cached_property
    def _format_parts(self) -> list[Part]:
        parts = []
        with self._progress("Trying formats", len(self._sides)) as advance:
            for index, fields in self._sides:
                layer = self._layers[index]
                dim = layer.key_dim if "keys" in fields else _value_dim(layer)
                costs = {b: self._cost(index, dict.fromkeys(fields, format_of(b))) for b in BITS}
                parts.append(Part(layer.kv_heads * dim * self._passage.held(index), costs))
                advance(1)
        return parts

    def _with_formats(self, profile: Profile, rates: list[float]) -> Profile:
        changes = [
            (index, dict.fromkeys(fields, format_of(bits)))
            for (index, fields), bits in zip(self._sides, rates, strict=True)
        ]
        return _changed(profile, changes)

    def _with_budgets(self, budget: float | None) -> Profile:
        if budget is None:
            return self._plain
        least = lib.KVS_LEAST_SHARE_TOKENS / self._passage.tokens
        shares = {min(max(float(f"{budget * f:.6g}"), least), 1) for f in _BUDGET_FACTORS}
        if not (indexes := _budgeted(self._passage)):
            raise Error("a budget cannot be met: every layer has a window, and those stay dense")
        parts = []
        with self._progress("Trying read budgets", len(indexes)) as advance:
            for index in indexes:
                layer, costs = self._layers[index], self._budget_costs(index, shares)
                parts.append(Part(layer.kv_heads * (layer.key_dim + _value_dim(layer)), costs))
                advance(1)
        *_, rates = allocations(parts, budget)
        changes = [(i, {"budget_share": s}) for i, s in zip(indexes, rates, strict=True) if s < 1]
        return _changed(self._plain, changes)

    def _budget_costs(self, index: int, shares: set[float]) -> dict[float, float]:
        """Fits one curve to all the shares, since rare misses make each one's own cost noisy."""
        curve = {share: (1 - share) / share**2 for share in shares | {1}}
        height = statistics.fmean(
            self._cost(index, {"budget_share": share}) / curve[share] for share in shares - {1}
        )
        return {share: height * relative for share, relative in curve.items()}

    def _cost(self, index: int, change: dict[str, Any]) -> float:
        """That of one change to a layer that is otherwise dense and in 16 bits."""
        return self._kl(index, dataclasses.replace(self._layers[index], **change))


def _budgeted(passage: Passage) -> list[int]:
    """Layers with a window stay dense, since they read little as it is."""
    return [index for index in passage.layers if passage.held(index) == passage.tokens]


def _value_dim(layer: ProfileLayer) -> int:
    return layer.value_dim or layer.key_dim


def _changed(profile: Profile, changes: list[tuple[int, dict[str, Any]]]) -> Profile:
    layers: list[Any] = list(profile.layers)
    for index, change in changes:
        layers[index] = dataclasses.replace(layers[index], **change)
    return Profile(layers, model=profile.model)

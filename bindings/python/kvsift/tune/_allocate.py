"""Shares out bits, or a read budget, where they remove the most divergence."""

import dataclasses
import math
from collections.abc import Iterator, Sequence


@dataclasses.dataclass(frozen=True)
class Part:
    """Something that takes one of several rates, such as the bits of one layer's keys."""

    weight: float  # In the mean rate.
    costs: dict[float, float]  # The divergence at each rate.


def allocations(parts: Sequence[Part], most: float = math.inf) -> Iterator[list[float]]:
    """Gives each part's rate: first the least, and then after each raise.

    A raise is the one that gains the most for its size, of those that keep the mean within `most`.
    """
    rates = [min(part.costs) for part in parts]
    spare = sum(part.weight * (most - rate) for part, rate in zip(parts, rates, strict=True))
    spare *= 1 + 1e-9  # Lets a mean of exactly `most` survive rounding.
    while True:
        yield list(rates)
        raises = [
            ((part.costs[now] - cost) / size, size, index, rate)
            for index, (part, now) in enumerate(zip(parts, rates, strict=True))
            for rate, cost in part.costs.items()
            if 0 < (size := part.weight * (rate - now)) <= spare and cost < part.costs[now]
        ]
        if not raises:
            return
        _, size, index, rates[index] = max(raises)
        spare -= size

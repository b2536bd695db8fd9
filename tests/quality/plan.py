"""The report's rows, and the thresholds that they must meet."""

import dataclasses

from tests.quality.methods import Kvsift, Method, RotatedBlocks

Q4_EVERY_TOKEN = RotatedBlocks(4, pages=False)
Q5_EVERY_TOKEN = RotatedBlocks(5, pages=False)
Q4_WITH_PAGES = RotatedBlocks(4, pages=True)
Q5_WITH_PAGES = RotatedBlocks(5, pages=True)

METHODS: tuple[Method, ...] = (
    Q4_EVERY_TOKEN,
    Q5_EVERY_TOKEN,
    Q4_WITH_PAGES,
    Q5_WITH_PAGES,
    Kvsift("fib3", "fib3"),
    Kvsift("fib4", "fib4"),
    Kvsift("fib5", "fib4"),
    Kvsift("f16", "f16"),
)


@dataclasses.dataclass(frozen=True)
class Threshold:
    """Bounds a ratio of KL divergences, as a geometric mean over the workloads that have both."""

    method: Method
    baseline: Method
    at_most: float


THRESHOLDS = (
    Threshold(Kvsift("fib4", "fib4"), Q4_EVERY_TOKEN, 0.10),
    Threshold(Kvsift("fib4", "fib4"), Q4_WITH_PAGES, 0.50),
    Threshold(Kvsift("fib5", "fib4"), Q5_WITH_PAGES, 0.90),
    Threshold(Kvsift("fib3", "fib3"), Q4_EVERY_TOKEN, 0.33),
)

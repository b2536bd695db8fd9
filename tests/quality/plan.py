"""The report's rows, and the thresholds that they must meet."""

import dataclasses

from tests.quality.methods import Kvsift, Method, RotatedBlocks
from tests.quality.sparse_methods import ExactTopK, Sparse
from tests.quality.workloads import Workload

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

SPARSE_METHODS: tuple[Method, ...] = (
    ExactTopK(0.05),
    Sparse("f16", "f16", 0.05, rule="top_k"),
    Sparse("f16", "f16", 0.05),
    Sparse("fib4", "fib4", 0.05),
)

CURVE_DENSE = Kvsift("fib4", "fib4")
CURVE = tuple(
    Sparse(CURVE_DENSE.keys, CURVE_DENSE.values, share, index)
    for index in ("fib1", "fib(4,32)", "fib2")
    for share in (0.02, 0.05, 0.10)
)


def methods_for(workload: Workload, curve: bool) -> tuple[Method, ...]:
    if not workload.suits_sparse:
        return METHODS
    return tuple(dict.fromkeys((*METHODS, *SPARSE_METHODS, *(CURVE if curve else ()))))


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
    Threshold(Sparse("f16", "f16", 0.05), ExactTopK(0.05), 0.50),
    Threshold(Sparse("fib4", "fib4", 0.05), Q4_EVERY_TOKEN, 0.20),
)

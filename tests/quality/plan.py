"""The report's rows, and the thresholds that they must meet."""

import dataclasses

from tests.quality.methods import Kvsift, Method, RotatedBlocks
from tests.quality.sparse_methods import ExactTopK, Sparse
from tests.quality.workloads import Workload

BLOCKS_EVERY_TOKEN = tuple(RotatedBlocks(bits, pages=False) for bits in (4, 5, 8))
BLOCKS_WITH_PAGES = tuple(RotatedBlocks(bits, pages=True) for bits in (4, 5, 8))
Q4_EVERY_TOKEN = BLOCKS_EVERY_TOKEN[0]
Q4_WITH_PAGES, Q5_WITH_PAGES = BLOCKS_WITH_PAGES[:2]

FIBQUANT = tuple(
    Kvsift(f"fib{keys}", f"fib{values}")
    for keys, values in ((2, 2), (3, 3), (4, 4), (5, 4), (6, 6), (8, 8))
)
FP8, F16 = Kvsift("fp8", "fp8"), Kvsift("f16", "f16")

METHODS: tuple[Method, ...] = (*BLOCKS_EVERY_TOKEN, *BLOCKS_WITH_PAGES, *FIBQUANT, FP8, F16)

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

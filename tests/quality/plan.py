"""The report's rows, and the thresholds that they must meet."""

import dataclasses

from tests.quality.methods import Int8Prompt, Kvsift, Method, RotatedBlocks, Stretched, Uncompressed
from tests.quality.sparse_methods import ExactTopK, Sparse
from tests.quality.tuned import Tuned
from tests.quality.workloads import ALIKE_STARTS, LARGE, MEDIUM, PROMPTS, TEXTS, Workload

BLOCKS_EVERY_TOKEN = tuple(RotatedBlocks(bits, pages=False) for bits in (4, 5, 8))
BLOCKS_WITH_PAGES = tuple(RotatedBlocks(bits, pages=True) for bits in (4, 5, 8))
Q4_EVERY_TOKEN = BLOCKS_EVERY_TOKEN[0]
Q4_WITH_PAGES, Q5_WITH_PAGES = BLOCKS_WITH_PAGES[:2]

FIBQUANT = tuple(
    Kvsift(f"fib{keys}", f"fib{values}")
    for keys, values in ((2, 2), (3, 3), (4, 4), (5, 4), (6, 6), (8, 8))
)
FIB3, FIB4, FP8, F16 = (Kvsift(name, name) for name in ("fib3", "fib4", "fp8", "f16"))

METHODS: tuple[Method, ...] = (*BLOCKS_EVERY_TOKEN, *BLOCKS_WITH_PAGES, *FIBQUANT, FP8, F16)

SAMPLED_F16, SAMPLED_FIB4 = Sparse("f16", "f16", 0.05), Sparse("fib4", "fib4", 0.05)
SPARSE_METHODS: tuple[Method, ...] = (
    ExactTopK(0.05),
    Sparse("f16", "f16", 0.05, rule="top_k"),
    SAMPLED_F16,
    SAMPLED_FIB4,
)

CURVE_DENSE = FIB4
CURVE = tuple(
    Sparse(CURVE_DENSE.keys, CURVE_DENSE.values, share, index)
    for index in ("fib1", "fib(4,32)", "fib2")
    for share in (0.02, 0.05, 0.10)
)


@dataclasses.dataclass(frozen=True)
class Threshold:
    """Bounds a ratio of KL divergences, as a geometric mean over the workloads and seeds."""

    method: Method | Tuned
    baseline: Method | None  # None is the same method in the first release.
    at_most: float
    workloads: tuple[Workload, ...] = TEXTS
    seeds: int = 1
    label: str = ""  # Tells it from the same comparison on other workloads.


def _long(workloads: tuple[Workload, ...]) -> tuple[Workload, ...]:
    """SmolLM2's, which are also the ones with RoPE."""
    return tuple(workload for workload in workloads if workload.suits_sparse)


THRESHOLDS = (
    Threshold(FIB4, Q4_EVERY_TOKEN, 0.10),
    Threshold(FIB4, Q4_WITH_PAGES, 0.50),
    Threshold(Kvsift("fib5", "fib4"), Q5_WITH_PAGES, 0.90),
    Threshold(FIB3, Q4_EVERY_TOKEN, 0.33),
    Threshold(SAMPLED_F16, ExactTopK(0.05), 0.50, _long(TEXTS)),
    Threshold(SAMPLED_FIB4, Q4_EVERY_TOKEN, 0.20, _long(TEXTS)),
    *(
        Threshold(dataclasses.replace(SAMPLED_F16, queries=n), SAMPLED_F16, 1.2, _long(TEXTS), 4)
        for n in (2, 4, 8, 16)
    ),
    *(
        Threshold(Stretched(method, gain), method, 2.0, _long(TEXTS), 4)
        for method in (FIB4, SAMPLED_FIB4)
        for gain in (6, 30)
    ),
    Threshold(FIB4, None, 1.1, TEXTS, 4),
    Threshold(SAMPLED_FIB4, None, 1.1, _long(TEXTS), 4),
    Threshold(FIB4, None, 1.0, ALIKE_STARTS, 4, "alike start"),
    Threshold(SAMPLED_FIB4, None, 1.0, _long(ALIKE_STARTS), 4, "alike start"),
    Threshold(FIB4, Q4_EVERY_TOKEN, 0.10, (LARGE,), label="1.7B"),
    *(
        Threshold(Tuned(bits), baseline, at_most, workloads, label=label)
        for workloads, label in ((_long(TEXTS), "135M"), (MEDIUM, "360M"))
        for bits, baseline, at_most in ((3, FIB3, 0.5), (4, FIB4, 0.6))
    ),
)


@dataclasses.dataclass(frozen=True)
class Limit:
    """Bounds a KL divergence itself."""

    method: Method
    workload: Workload
    millinats: float


LIMITS = tuple(
    Limit(method, workload, millinats)
    for method, millinats in ((Int8Prompt(), 0.5), (Stretched(Int8Prompt(), 30), 1.0))
    for workload in PROMPTS
)


def rows_for(workload: Workload, curve: bool) -> dict[Method | Tuned, int]:
    """The methods to run, each with how many seeds it needs."""
    listed: list[Method | Tuned] = [Uncompressed()]
    if workload in TEXTS:
        listed += METHODS
    if workload in _long(TEXTS):
        listed += (*SPARSE_METHODS, *(CURVE if curve else ()))
    if workload == LARGE:
        listed += (Q4_EVERY_TOKEN, Q4_WITH_PAGES, FIB3, FIB4, FP8)
    listed += (limit.method for limit in LIMITS if limit.workload == workload)
    rows = dict.fromkeys(listed, 1)
    for threshold in THRESHOLDS:
        for method in (threshold.method, threshold.baseline):
            if method is not None and workload in threshold.workloads:
                rows[method] = max(rows.get(method, 0), threshold.seeds)
    return rows

"""What is timed, and the targets for an H100."""

from dataclasses import dataclass
from typing import Literal

TITLES = {
    "sparse": "sparse decode at 5%",
    "chunk": "a chunk of 512 over a cache",
    "hopper": "FlashAttention-3",
    "top_k": "top 1,024",
    "latent": "latent attention to 640 entries",
}
WITH_PEERS = ("decode", "prefill", "gemv", "indexer", "top_k")


@dataclass(frozen=True)
class Workload:
    """The arguments of kvsift_gpu_bench."""

    kind: str
    format: str
    rows: int
    length: int
    copies: int = 1

    @property
    def title(self) -> str:
        name = TITLES.get(self.kind)
        size = f"{self.rows:,} x {self.length:,}"
        return f"{name or self.kind}, {self.format}, {size}"

    @property
    def peer(self) -> "Workload":
        """The same work as PyTorch does it: dense, in bf16."""
        kind = {"sparse": "decode", "hopper": "prefill"}.get(self.kind, self.kind)
        copies = 1 if kind == "decode" and self.rows > 1 else self.copies
        return Workload(kind, "bf16", self.rows, self.length, copies)

    def tiny(self) -> "Workload":
        rows = 64 if self.kind == "gemv" else min(self.rows, 2)
        length = 32 if self.kind in ("prefill", "hopper") else 256
        return Workload(self.kind, self.format, rows, length, min(self.copies, 2))


@dataclass(frozen=True)
class Target:
    # A share of the copy's bandwidth, TFLOP/s, or times the speed of the best peer so named.
    measure: Literal["bandwidth", "rate", "best", "flash", "cuBLAS"]
    least: float


COPY = Workload("copy", "bf16", 1, 1 << 30)

# Copies are enough that a call reads nothing that an earlier one left in a cache of 60 MB. The
# exceptions are the work that arithmetic bounds, and top-k, whose scores would be fresh.
WORKLOADS: dict[Workload, Target | None] = {
    COPY: None,
    Workload("decode", "bf16", 8, 32768): Target("bandwidth", 0.85),
    Workload("decode", "fib4", 8, 32768, 2): Target("best", 2.5),
    Workload("prefill", "bf16", 2, 8192): Target("flash", 1),
    Workload("prefill", "bf16", 8, 32768): Target("flash", 1),
    Workload("gemv", "bf16", 14336, 4096, 4): Target("cuBLAS", 1),
    Workload("decode", "fp8", 8, 32768, 2): None,
    Workload("decode", "fib2", 8, 32768, 4): None,
    Workload("sparse", "fib4", 8, 32768, 8): None,
    Workload("decode", "fib4", 8, 131072): None,
    Workload("sparse", "fib4", 8, 131072, 2): None,
    Workload("decode", "bf16", 1, 32768, 8): None,
    Workload("decode", "fib4", 1, 32768, 8): None,
    Workload("decode", "bf16", 64, 2048): None,
    Workload("decode", "fib4", 64, 2048, 2): None,
    Workload("chunk", "bf16", 1, 32768): None,
    Workload("chunk", "fib4", 1, 32768): None,
    Workload("encode", "fib4", 1, 8192, 8): None,
    Workload("top_k", "bf16", 1, 262144): None,
    Workload("latent", "fp8_latent", 1, 1024, 256): None,
    Workload("latent", "fp8_latent", 128, 65536, 4): None,
    Workload("indexer", "bf16", 1, 262144, 4): None,
    Workload("indexer", "fp4", 1, 262144, 16): None,
    Workload("indexer", "fp4", 64, 65536): None,
    Workload("hopper", "bf16", 2, 8192): Target("rate", 550),
}


def most_difference(workload: Workload) -> float:
    """The documented error of a kernel, relative L2."""
    return 0.015 if workload.format.startswith("fib") else 0.01

"""One indexer layer of DeepSeek-V4 at a million tokens.

python -m tests.bench.indexer_workload THREADS ROWS prints the scratch bytes and the seconds that
fused top-k takes for a chunk. It runs as a fresh process, in which nothing freed can be reused.
"""

import copy
import sys
from typing import Any

import torch

import kvsift
from tests.bench import machine
from tests.bench.timing import seconds

HEADS = 64
DIM = 128
ENTRIES = 262144
TOP_K = 1024


def queries(rows: int, context: kvsift.Context) -> tuple[torch.Tensor, torch.Tensor]:
    snapped = kvsift.Transform(snap="fp4")(torch.randn(rows, HEADS, DIM), context=context)
    return snapped, torch.randn(rows, HEADS)


class IndexerCall:
    """Entries in one format, in shuffled pages."""

    def __init__(self, entries: torch.Tensor, name: str, context: kvsift.Context) -> None:
        self._context = context
        self._codec = None
        pages = entries.view(-1, kvsift.PAGE_TOKENS, DIM)
        if name in ("f32", "bf16"):
            self.pages = pages if name == "f32" else pages.bfloat16()
        else:
            self._codec = kvsift.Codec(name, DIM, context=context)
            self.pages = self._codec.encode(pages)
        self._table = torch.randperm(len(pages), dtype=torch.int32)[None]

    def copy(self) -> "IndexerCall":
        other = copy.copy(self)
        other.pages = self.pages.clone()
        return other

    def decoded(self) -> Any:
        ordered = self.pages[self._table[0]].flatten(0, 1)
        return ordered.float() if self._codec is None else self._codec.decode(ordered)

    def scores(self, q: torch.Tensor, weights: torch.Tensor) -> Any:
        return kvsift.indexer_scores(
            q, weights, None, [ENTRIES], [ENTRIES], self.pages, self._table, 2 * ENTRIES,
            format=self._codec, context=self._context,
        )  # fmt: skip

    def top_k(self, q: torch.Tensor, weights: torch.Tensor) -> Any:
        cutoff = ENTRIES - torch.arange(len(q) - 1, -1, -1) // 4 if len(q) > 1 else [ENTRIES]
        return kvsift.indexer_top_k(
            q, weights, None, cutoff, self.pages, self._table, TOP_K,
            format=self._codec, context=self._context,
        )  # fmt: skip


def main(threads: int, rows: int) -> None:
    with kvsift.Context(threads=threads) as other:
        q, weights = queries(rows, other)
    call = IndexerCall(torch.randn(ENTRIES, DIM), "fp4", kvsift.Context(threads=threads))
    machine.reset_peak_resident_bytes()
    before = machine.peak_resident_bytes()
    taken = seconds(lambda: call.top_k(q, weights))
    outputs = rows * TOP_K * 8
    print(max(machine.peak_resident_bytes() - before - outputs, 0), taken)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

"""What every contestant computes. This needs only NumPy, which all their environments have."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from tests.bench.timing import Contestant

Array: TypeAlias = npt.NDArray[Any]

_PAGE_BYTES = 4096


class Problem:
    """Causal attention of the last tokens, from f32 files of `[tokens, heads, dim]`.

    One query is a decode step, one for every token a prompt, and anything between a chunk.
    """

    def __init__(self, folder: Path, threads: int) -> None:
        self.folder, self.threads = folder, threads
        self.q, self.k, self.v = (np.load(folder / f"{name}.npy", "c") for name in "qkv")
        self.queries, self.q_heads, self.dim = self.q.shape
        self.tokens, self.kv_heads, _ = self.k.shape
        self.past = self.tokens - self.queries
        self.checked_rows = sorted({self.queries // 2, self.queries - 1})

    def exact(self) -> Array:
        """The checked rows of the output, in float64."""
        rows = self.checked_rows
        hidden = np.arange(self.tokens) > self.past + np.array(rows)[:, None, None]
        heads = []
        for head, q in enumerate(np.split(self.q[rows].astype(float), self.kv_heads, axis=1)):
            scores = q @ self.k[:, head].astype(float).T / np.sqrt(self.dim)
            weights = np.where(hidden, 0, np.exp(scores - scores.max(-1, keepdims=True)))
            heads.append(weights @ self.v[:, head].astype(float) / weights.sum(-1, keepdims=True))
        return np.concatenate(heads, axis=1)


@dataclasses.dataclass(frozen=True)
class Prepared:
    calls: Contestant
    read: Callable[[Any], Array]  # Turns what a call returns into `[queries, heads, dim]`.


def aligned_copy(array: Array, dtype: npt.DTypeLike = None) -> Array:
    """Compact and in NumPy's memory, which gives a peer huge pages where the system has them."""
    dtype = np.dtype(dtype or array.dtype)
    memory = np.empty(array.size * dtype.itemsize + _PAGE_BYTES, np.uint8)
    start = -memory.ctypes.data % _PAGE_BYTES
    copy = memory[start : start + array.size * dtype.itemsize].view(dtype).reshape(array.shape)
    copy[...] = array
    return copy

"""Faiss's IndexPQFastScan, with one index for each KV head and fib1's one bit a value."""

import functools
import importlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tests.bench.native_build import UnavailableError
from tests.bench.report import progress
from tests.bench.timing import Contestant, layers_to_rotate

_CODE_BITS = 4
_TRAINING_KEYS = 4096  # Faiss samples no more than 256 for each centroid.


class Faiss:
    def __init__(self, keys: NDArray[np.float32], threads: int) -> None:
        """`keys` is `[tokens, heads, dim]`."""
        try:
            self._faiss = importlib.import_module("faiss")
        except ImportError as failure:
            raise UnavailableError(f"{failure}; install faiss-cpu") from None
        progress("building Faiss's indexes")
        self.version: str = self._faiss.__version__
        self._threads = threads
        self._faiss.omp_set_num_threads(threads)
        heads = [self._build(np.ascontiguousarray(head)) for head in keys.swapaxes(0, 1)]
        self.code_bytes: int = heads[0].code_size
        copies = layers_to_rotate(len(keys) * len(heads) * self.code_bytes)
        self._layers = [[self._faiss.clone_index(head) for head in heads] for _ in range(copies)]

    def _build(self, keys: NDArray[np.float32]) -> Any:
        dim = keys.shape[1]
        metric = self._faiss.METRIC_INNER_PRODUCT
        index = self._faiss.IndexPQFastScan(dim, dim // _CODE_BITS, _CODE_BITS, metric)
        index.train(keys[:_TRAINING_KEYS])
        index.add(keys)
        return index

    @contextmanager
    def searches(self, queries: NDArray[np.float32], k: int) -> Iterator[dict[str, Contestant]]:
        """Each call returns `[q_heads, k]` positions.

        Faiss's own threads split the queries and so read the codes more than once. The second
        contestant gives each thread whole heads instead.
        """
        groups = np.split(queries, len(self._layers[0]))

        def search(spread: Any, heads: Sequence[Any]) -> NDArray[np.int64]:
            found = spread(lambda head, group: head.search(group, k)[1], heads, groups)
            return np.concatenate(list(found))

        one_thread = functools.partial(self._faiss.omp_set_num_threads, 1)
        with ThreadPoolExecutor(self._threads, initializer=one_thread) as pool:
            yield {
                f"faiss, threads over {name}": [
                    functools.partial(search, spread, heads) for heads in self._layers
                ]
                for name, spread in (("queries", map), ("heads", pool.map))
            }

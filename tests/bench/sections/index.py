"""The index's size, its scan against the read bandwidth, and its search against Faiss."""

import contextlib
import functools
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

import kvsift
from tests.bench.limits import Work
from tests.bench.native_build import UnavailableError
from tests.bench.peer_faiss import Faiss
from tests.bench.report import Row, Table, Target, progress
from tests.bench.shape import GROUP, HEAD_DIM, KV_HEADS, LONGEST, Q_HEADS
from tests.bench.sparse_workload import INDEX_FORMATS, layers_to_rotate_sparse
from tests.bench.timing import Contestant, median_milliseconds
from tests.bench.workload import Bench

_ENTRIES = LONGEST * KV_HEADS
_SEARCH_DEPTHS = (16, 1024)


def run(bench: Bench) -> Iterator[Table]:
    progress("building indexes")
    random = np.random.default_rng(0)
    keys = random.standard_normal((LONGEST, KV_HEADS, HEAD_DIM), np.float32)
    queries = random.standard_normal((Q_HEADS, HEAD_DIM), np.float32)
    copies = range(layers_to_rotate_sparse(LONGEST))
    indexes = {
        name: [kvsift.Index(keys, format=name, context=bench.context) for _ in copies]
        for name in INDEX_FORMATS
    }
    yield _scan(bench, indexes, queries)
    yield _search(bench, indexes["fib1"], keys, queries)


def _scan(
    bench: Bench, indexes: dict[str, list[kvsift.Index]], queries: NDArray[np.float32]
) -> Table:
    limits = bench.limits()
    scans: dict[str, Contestant] = {
        name: [functools.partial(index.scores, index.prepare(queries)) for index in layers]
        for name, layers in indexes.items()
    }
    title = f"Scoring {LONGEST:,} tokens in {KV_HEADS} heads, {GROUP} prepared queries a head"
    times = median_milliseconds("Scan", scans | limits.contestants, bench.rounds)
    measured = limits.rates(times)
    sizes = {name: layers[0].bytes_used for name, layers in indexes.items()}
    rates = {name: size / times[name] for name, size in sizes.items()}
    rows: list[Row] = [
        {
            "index": name,
            "bytes a key": sizes[name] / _ENTRIES,
            "ms": times[name],
            "ns a key": 1e6 * times[name] / _ENTRIES,
            "GB/s": rates[name] / 1e6,
            **measured.columns(Work(sizes[name]), times[name]),
            "kernel": layers[0].kernel,
        }
        for name, layers in indexes.items()
    ]
    targets = [
        Target("fib1 scan, x read bandwidth", rates["fib1"] / measured.bytes, "at least", 0.5),
        Target("fib1 index, bytes a token and head", sizes["fib1"] / _ENTRIES, "at most", 24),
    ]
    notes = [
        f"Only codes, scales and means count. The scan also writes {4 * GROUP} bytes a key.",
    ]
    return measured.record(Table(title, rows, targets, notes))


def _positions(index: kvsift.Index, queries: NDArray[np.float32], k: int) -> object:
    return index.search(queries, k)[0]


def _percent_recall(contestant: Contestant, best: NDArray[np.intp]) -> float:
    """Shows that a contestant did the same work. `best` is the true `[q_heads, k]` positions."""
    found = np.asarray(contestant[0]())
    return 100 * float(np.mean([np.isin(*pair) for pair in zip(best, found, strict=True)]))


def _search(
    bench: Bench,
    layers: list[kvsift.Index],
    keys: NDArray[np.float32],
    queries: NDArray[np.float32],
) -> Table:
    table = Table(f"Searching the same keys, {GROUP} queries a head, preparation included", [])
    try:
        faiss = Faiss(keys, bench.context.threads)
        table.notes.append(
            f"Faiss {faiss.version}'s IndexPQFastScan has {faiss.code_bytes} bytes of codes a key, "
            "as fib1 has, and no scales or means."
        )
    except UnavailableError as failure:
        faiss = None
        table.notes.append(f"Faiss was SKIPPED: {failure}")
    true_scores = queries.reshape(KV_HEADS, GROUP, HEAD_DIM) @ keys.transpose(1, 2, 0)
    ranked = np.argsort(-true_scores.reshape(Q_HEADS, LONGEST))
    for k in _SEARCH_DEPTHS:
        ours = [functools.partial(_positions, index, queries, k) for index in layers]
        with faiss.searches(queries, k) if faiss else contextlib.nullcontext({}) as peers:
            contestants = peers | {"kvsift fib1": ours}
            times = median_milliseconds(f"Search for {k}", contestants, bench.rounds)
            table.rows += [
                {
                    "search": name,
                    "k": k,
                    "ms": times[name],
                    "recall %": _percent_recall(calls, ranked[:, :k]),
                }
                for name, calls in contestants.items()
            ]
        if peers:
            speedup = min(times[name] for name in peers) / times["kvsift fib1"]
            table.targets.append(Target(f"fib1 search for {k:,}, x Faiss", speedup, "at least", 1))
    return table

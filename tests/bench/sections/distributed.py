"""What the ranks of kvsift.distributed send and hold. They are processes on loopback."""

import functools
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import kvsift
import kvsift.distributed
from tests.bench.report import Row, Table, Target, progress
from tests.bench.shape import HEAD_DIM, KV_HEADS, LONG, LONGEST, Q_HEADS, SHORT
from tests.bench.timing import seconds
from tests.bench.workload import Bench
from tests.python import ranks

_STEPS = 20
_STATE_BYTES = 4 * Q_HEADS * (HEAD_DIM + 1)
_CACHE = {"layers": 1, "kv_heads": KV_HEADS, "head_dim": HEAD_DIM, "index": True}


def _bytes_written() -> int:
    """The kernel's count, which includes gloo's own framing."""
    counters = dict(line.split(": ") for line in Path("/proc/self/io").read_text().splitlines())
    return int(counters["wchar"])


def _decode(group: kvsift.distributed.Group | None, tokens: int) -> dict[str, float]:
    rng = np.random.default_rng(0)
    k, v = rng.standard_normal((2, SHORT, KV_HEADS, HEAD_DIM), np.float32)
    q = rng.standard_normal((1, Q_HEADS, HEAD_DIM), np.float32)
    make = functools.partial(kvsift.distributed.Cache, group=group) if group else kvsift.Cache
    cache = make(**_CACHE, max_tokens=2 * tokens, context=kvsift.Context(threads=1))
    sequence = cache.sequence()
    for _ in range(tokens // SHORT):
        sequence.append(0, k, v)
    measured = {"held": float(getattr(cache, "local", cache).bytes_used)}
    for name, budget in (("dense", None), ("sparse", 0.05)):
        step = functools.partial(sequence.attend, 0, q, k[:1], v[:1], budget=budget)
        step()
        before = _bytes_written()
        measured[f"{name} ms"] = 1e3 * statistics.median(seconds(step) for _ in range(_STEPS))
        measured[name] = (_bytes_written() - before) / _STEPS
    return measured


def run(bench: Bench) -> Iterator[Table]:
    table = Table("Distributed decode in fib4, one thread a rank; the most of any rank", [])
    table.notes.append(f"One state, heads x (head size + 1) floats, is {_STATE_BYTES:,} bytes.")
    table.notes.append("Times mean little when there are more ranks than cores.")
    sent, held = [], []
    with tempfile.TemporaryDirectory() as folder, ranks.started(3, Path(folder)) as on_ranks:
        for tokens in (SHORT, LONG, LONGEST):
            progress(f"sharding {tokens:,} tokens")
            alone = _decode(None, tokens)
            for size in (1, 2, 3):
                results = [alone] if size == 1 else on_ranks(size, _decode, tokens)
                most = {name: max(result[name] for result in results) for name in alone}
                row: Row = {"tokens": tokens, "ranks": size}
                row |= {name: most[name] for name in ("dense ms", "sparse ms")}
                row["share held"] = most["held"] / alone["held"]
                if size > 1:
                    row |= {f"{name} bytes sent": round(most[name]) for name in ("dense", "sparse")}
                    sent.append(max(most["dense"], most["sparse"]) / (size - 1) / _STATE_BYTES)
                    if tokens >= LONG:
                        held.append(size * most["held"] / alone["held"])
                table.rows.append(row)
    table.targets += [
        Target("distributed: states sent to each peer, any length", max(sent), "at most", 1.1),
        Target("distributed: cache held by a rank, x 1/n", max(held), "at most", 1.1),
    ]
    yield table

"""The limits in the manual. Huge arrays repeat one element, so work on them would never end."""

from pathlib import Path

import numpy as np
import pytest

import kvsift

MANUAL = (Path(__file__).parents[2] / "docs/limits.md").read_text()


def ones(*shape):
    return np.broadcast_to(np.ones(shape[-1], np.float32), shape)


def sequence(layers=1, kv_heads=1, head_dim=8, budget_bytes=2**20):
    return kvsift.Cache(layers, kv_heads, head_dim, budget_bytes=budget_bytes).sequence()


def plan(**changes):
    return kvsift.Plan(**{"q_heads": 1, "kv_heads": 1, "head_dim": 8, "max_keys": 1} | changes)


ROW = ones(1, 1, 8)
# The limit, its spelling in the manual, and a call that asks for n.
LIMITS = {
    "Threads": (1024, "1,024", lambda n: kvsift.Context(threads=n)),
    "Layers": (4096, "4,096", sequence),
    "Capacity": (2**44, "2^44", lambda n: sequence(budget_bytes=n)),
    "KV heads": (1024, "1,024", lambda n: sequence(kv_heads=n)),
    "Query or": (65536, "65,536", lambda n: kvsift.attention(ones(1, n, 8), ROW, ROW)),
    "Size of a head": (1024, "1,024", lambda n: sequence(head_dim=n)),
    "Tokens in a": (2**31 - 1, "2^31 - 1", lambda n: sequence().append(0, *[ones(n, 1, 8)] * 2)),
    "Sequences in": (2**24, "2^24", lambda n: kvsift.attention(*[ones(n, 1, 1, 8)] * 3)),
    "Splits": (256, "256", lambda n: kvsift.attention(ROW, ROW, ROW, splits=n)),
    "Processors": (1024, "1,024", lambda n: plan(device=kvsift.Device("cpu", "avx2", n))),
    "Size of a vector": (16384, "16,384", lambda n: kvsift.Codec("f16", n)),
    "k and N": (65536, "256 and 65,536", lambda n: kvsift.Codec(f"fib(2,{n})", 8)),
    "Restarts": (64, "64 and 1,000", lambda n: kvsift.Codec("fib(2,4)", 8, restarts=n)),
    "Queries in": (2**24, "2^24", lambda n: kvsift.Index(ROW).prepare(ones(n, 1, 8))),
    "Rank": (
        512,
        "512",
        lambda n: kvsift.lora(np.ones(8, "f"), ones(8), ones(n, 8), ones(8, n), 1),
    ),
    "Model, adapter and": (2**20, "1 MiB", lambda n: sequence().to_bytes(model="m" * n)),
    "Items of": (
        4096,
        "4,096",
        lambda n: sequence().to_bytes(metadata=dict.fromkeys(map(str, range(n)), "")),
    ),
    "Header": (2**24, "16 MiB", lambda n: kvsift.File(n.to_bytes(8, "little") + b"{")),
    "Model, adapter or": (65536, "65,536", lambda n: sequence().publish([], salt="s" * n)),
    "Content hash": (32, "32", lambda n: sequence().publish([], contents=[(0, 1, bytes(n))])),
}


@pytest.mark.parametrize("what", LIMITS)
def test_one_more_is_refused_and_the_limit_is_named(what):
    limit, spelling, ask = LIMITS[what]
    row = next(line for line in MANUAL.splitlines() if f"| {what}" in line)
    assert f"| {spelling}" in row
    with pytest.raises(kvsift.Error, match=rf"\b{limit}\b"):
        ask(limit + 1)


@pytest.mark.parametrize(
    "what",
    ["Layers", "KV heads", "Query or", "Size of a head", "Splits", "Rank", "Model, adapter or"],
)
def test_the_limit_itself_is_accepted(what):
    limit, _, ask = LIMITS[what]
    assert ask(limit) is not None


def test_the_largest_labels_can_be_read_back():
    metadata = dict.fromkeys((f"{key:04}" for key in range(4096)), "\x01" * 252)
    assert kvsift.File(sequence(4096).to_bytes(metadata=metadata)).metadata == metadata

"""Sealing one side or some slots of a caller's pages, and sealing what was read from them."""

from pathlib import Path

import numpy as np
import pytest

import kvsift

TRACE = Path(__file__).parents[2] / "docs/examples/data/smollm2_trace.bin"
FORMATS = ["fib2", "fib3", "fib4", "fib5", "fib6", "fib8", "fp8"]


@pytest.fixture(scope="module")
def pages():
    """SmolLM2's keys and values, each `[pages, 64, 3, 64]`: its first page and a later one."""
    _tokens, queries, heads, kv_heads, dim = np.fromfile(TRACE, "<u4", 5, offset=8).tolist()
    halves = np.fromfile(TRACE, "<f2", offset=28 + 2 * queries * heads * dim)
    return halves.reshape(2, -1, 64, kv_heads, dim)[:, [0, 40]]


def as_masks(live):
    return np.packbits(live, axis=1, bitorder="little").view("<u8")[:, 0]


def test_sides_and_live_slots(pages):
    format = kvsift.PageFormat(3, 64, index=True)
    live = np.arange(128).reshape(2, 64) % 3 == 0
    k, v = np.where(live[..., None, None], pages, np.nan)
    whole = format.seal(k, v, live_slots=as_masks(live), threads=1)
    apart = format.seal(None, v, only="values", live_slots=as_masks(live).tolist())
    format.seal(k, None, apart, only="keys", live_slots=as_masks(live).view(np.int64))
    assert np.array_equal(apart, whole)
    values = format.read(whole)[1]
    assert not values[~live].any()
    assert np.linalg.norm(values[live] - v[live]) < 0.1 * np.linalg.norm(v[live])


@pytest.mark.parametrize(
    ("sides", "options", "message"),
    [
        ("kv", {"only": "index"}, "only is 'index'"),
        ("kv", {"only": "keys"}, "values must be null"),
        ("kv", {"only": "values"}, "keys must be null"),
        ("", {"only": "values"}, "v has type NoneType"),
        ("v", {}, "k has type NoneType"),
        ("kv", {"live_slots": [1]}, "live_slots must have 2 entries"),
        ("kv", {"live_slots": 1}, "live_slots has type int"),
        ("kv", {"live_slots": [1, 2**64]}, r"live_slots\[1\]"),
        ("kv", {"live_slots": np.ones((2, 64), bool)}, r"live_slots\[0\]"),
        ("kv", {"threads": 0}, "threads is 0"),
    ],
)
def test_bad_options(pages, sides, options, message):
    k, v = (side if name in sides else None for name, side in zip("kv", pages, strict=True))
    with pytest.raises(kvsift.Error, match=message):
        kvsift.PageFormat(3, 64).seal(k, v, **options)


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("model", ["plain", "outliers", "biased"])
def test_a_hundred_restores_onto_fresh_pages_keep_the_error(pages, name, model):
    original = pages.copy()
    format = kvsift.PageFormat(3, 64, name, name)
    if model == "biased":  # As Qwen2's first layers are.
        original[0, ..., [30, 31, 62, 63]] += np.float16([200, -90, 60, 140])[:, None, None, None]
    if model == "outliers":
        original[0, ..., [3, 20, 35, 52]] *= 30
        divisors = format.fit_divisors(original[0].reshape(-1, 3, 64))
        format = kvsift.PageFormat(3, 64, name, name, index=True, divisors=divisors)
    live = np.array([[True] * 64, np.arange(64) % 4 == 1])

    def restored(saved):
        fresh = format.new_pool(2)
        fresh[:] = 0
        return np.float16(format.read(format.seal(*saved, fresh, live_slots=as_masks(live))))

    def errors(saved):
        """Of each side, page and head."""
        differences = (np.float64(saved) - original) * live[..., None, None]
        return np.sqrt((differences**2).sum(axis=(2, 4)))

    saved = restored(original)
    first = errors(saved)
    for _ in range(100):
        saved = restored(saved)
    assert (errors(saved) <= 1.1 * first).all()

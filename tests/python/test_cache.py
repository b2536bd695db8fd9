"""Storing, sharing and accounting for tokens."""

import copy

import numpy as np
import pytest

import kvsift
from tests.python.reference import qkv, relative_error


def filled(cache, tokens, seed=0):
    sequence = cache.sequence()
    for layer in range(len(cache.layers)):
        sequence.append(layer, *qkv(seed, tokens)[1:])
    return sequence


def test_read_returns_16_bit_pages_exactly_and_sealed_ones_closely():
    sequence = filled(kvsift.Cache(layers=1, kv_heads=2, head_dim=64, max_tokens=400), 400)
    for stored, given in zip(sequence.read(0), qkv(0, 400)[1:], strict=True):
        assert stored.dtype == np.float32
        for unsealed in (slice(0, 64), slice(320, 400)):
            np.testing.assert_array_equal(stored[unsealed], given[unsealed].astype(np.float16))
        assert 0.05 < relative_error(stored[64:320], given[64:320]) < 0.12
    np.testing.assert_array_equal(sequence.read(0, 70, 90)[1], sequence.read(0)[1][70:90])


def test_bytes_are_those_of_the_pages_and_return_when_a_sequence_goes():
    cache = kvsift.Cache(2, 2, 64, budget_bytes=1 << 20)
    info = cache.layers[0]
    sequence = filled(cache, 400)
    used = 2 * (3 * info.unsealed_page_bytes + 4 * info.sealed_page_bytes)
    assert cache.usage == kvsift.CacheUsage(used, (1 << 20) - used, 6, 8, 1)
    del sequence
    assert (cache.bytes_used, cache.bytes_free) == (0, 1 << 20)


@pytest.mark.parametrize("fork", [kvsift.Sequence.fork, copy.copy, copy.deepcopy])
def test_a_fork_shares_pages_and_then_goes_its_own_way(fork):
    cache = kvsift.Cache(1, 2, 64, 1000)
    parent = filled(cache, 400)
    used, (keys, _) = cache.bytes_used, parent.read(0)
    child = fork(parent)
    assert cache.bytes_used == used
    child.truncate(390)
    child.append(0, *qkv(1, 30)[1:])
    assert (parent.length(0), child.length(0)) == (400, 420)
    np.testing.assert_array_equal(parent.read(0)[0], keys)
    np.testing.assert_array_equal(child.read(0)[0][:390], keys[:390])


def test_an_explicit_zero_seals_at_once():
    default = filled(kvsift.Cache(1, 2, 64, 256), 256)
    eager = filled(kvsift.Cache(1, 2, 64, 256, recent_tokens=0, max_rollback=0), 256)
    assert (default.cache.usage.sealed_pages, eager.cache.usage.sealed_pages) == (2, 3)


def test_layers_take_what_they_leave_out_from_the_cache():
    layers = [kvsift.Layer(), kvsift.Layer(1, 128, "f16", "f16", value_dim=32, window=100)]
    cache = kvsift.Cache([*layers, kvsift.Layer(source_layer=1)], 2, 64, 100, "fib2", "fib3")
    shapes = [(info.kv_heads, info.head_dim, info.value_dim, info.window) for info in cache.layers]
    assert shapes == [(2, 64, 64, None), (1, 128, 32, 100), (1, 128, 32, 100)]
    assert "fib2" in cache.layers[0].kernel
    assert cache.layers[1].sealed_page_bytes == 0


def test_a_window_frees_old_pages():
    sequence = filled(kvsift.Cache(1, 2, 64, 1000, "f32", "f32", window=100), 1000)
    held = sequence.extent(0)
    assert 0 < held.start <= 900
    np.testing.assert_array_equal(sequence.read(0)[0], qkv(0, 1000)[1][held.start :])


def test_reserving_costs_what_was_quoted_and_is_all_or_nothing():
    cache = kvsift.Cache(2, 2, 64, budget_bytes=1 << 20)
    batch = [cache.sequence(), cache.sequence()]
    with pytest.raises(kvsift.Error) as raised:
        cache.reserve(batch, [1, 100_000])
    assert (raised.value.code, cache.bytes_used) == (kvsift.Code.RESOURCE_EXHAUSTED, 0)
    cost = cache.reserve_cost(batch, np.array([70, 70]))
    cache.reserve(batch, 70)
    assert cache.bytes_used == cost == 8 * cache.layers[0].unsealed_page_bytes
    batch[0].reserve(129)
    assert cache.bytes_used > cost


def test_a_ragged_append_stores_what_separate_ones_do():
    cache = kvsift.Cache(1, 2, 64, 2000)
    _, k, v = qkv(2, 500)
    offsets = [0, 330, 330, 500]
    batch = [cache.sequence() for _ in range(3)]
    cache.append(batch, 0, k, v, offsets=offsets)
    for sequence, start, stop in zip(batch, offsets, offsets[1:], strict=False):
        alone = cache.sequence()
        alone.append(0, k[start:stop], v[start:stop])
        np.testing.assert_array_equal(sequence.read(0), alone.read(0))

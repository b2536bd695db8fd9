"""Budgets and indexes at the edges of what they promise."""

import numpy as np
import pytest

import kvsift

DIM = 64


def gaussian(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


@pytest.mark.parametrize("logit", [70, 1e7])
@pytest.mark.parametrize("position", [0, 5000])
def test_one_dominant_token_is_found_within_the_budget(logit, position):
    keys, values = gaussian(16384, 1, DIM), np.zeros((16384, 1, DIM), np.float32)
    keys[:, 0, 0] = 0
    keys[position, 0, 0] = logit
    values[position] = 1
    query = np.eye(1, DIM, dtype=np.float32)[None]
    seq = kvsift.Cache(1, 1, DIM, 16384, "f32", "f32", index=True).sequence()
    seq.append(0, keys, values)
    out, report = seq.attend(0, query, scale=1, budget=256, always_sparse=True, return_report=True)
    np.testing.assert_allclose(out, 1, rtol=1e-5)
    assert report.tokens_read.max() <= 128 + 256 + 4


def test_a_huge_sink_takes_all_the_attention():
    seq = kvsift.Cache(1, 1, DIM, 64).sequence()
    token = gaussian(1, 1, DIM)
    out, lse = seq.attend(0, token, token, token, sinks=np.float32([3e38]), return_lse=True)
    assert not out.any()
    assert lse.item() > 1e38


def test_an_index_centres_keys_beyond_the_range_of_f16():
    keys, query = 1e3 * gaussian(1024, 1, DIM) + 1e5, gaussian(1, 1, DIM)
    seq = kvsift.Cache(1, 1, DIM, 1024, "f32", "f32", index=True).sequence()
    seq.append(0, keys, keys)
    scores = seq.index(0).scores(query).ravel()
    assert np.corrcoef(scores[64:896], keys[64:896, 0] @ query.ravel())[0, 1] > 0.7


def test_max_tokens_covers_forks_that_all_copy_at_once():
    cache = kvsift.Cache(1, 1, DIM, 320, "f16", "f16")
    sequences = []
    for _ in range(8):
        seq = cache.sequence()
        seq.append(0, gaussian(10, 1, DIM), gaussian(10, 1, DIM))
        sequences += [seq, seq.fork()]
    cache.reserve(sequences, [1] * 16)
    assert cache.usage.unsealed_pages == 8 + 16


def test_max_tokens_covers_reservations_in_a_window_shorter_than_the_recent_tokens():
    cache = kvsift.Cache(1, 1, DIM, 10**6, window=128, recent_tokens=256)
    sequences = [cache.sequence() for _ in range(16)]
    cost = cache.reserve_cost(sequences, [9000] * 16)
    cache.reserve(sequences, [9000] * 16)
    assert cache.bytes_used == cost

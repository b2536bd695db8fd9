"""Context shift, and windows that keep the first tokens."""

import numpy as np
import pytest

import kvsift

FREQUENCIES = 1e4 ** -(np.arange(16) / 16)


def turned(vectors, first=0):
    """RoPE by halves, in float64, with row i at position `first + i`."""
    angles = (first + np.arange(len(vectors)))[:, None, None] * FREQUENCIES
    pairs = (vectors[..., :16] + 1j * vectors[..., 16:]) * np.exp(1j * angles)
    return np.concatenate([pairs.real, pairs.imag], -1).astype(np.float32)


def decode(q, k, v):
    weights = np.exp(np.einsum("hd,thd->ht", q[0].astype(np.float64), k) / np.sqrt(32))
    return np.einsum("ht,thd->hd", weights / weights.sum(-1, keepdims=True), v)[None]


@pytest.fixture
def qkv():
    return np.random.default_rng(0).standard_normal((3, 500, 2, 32), np.float32)


def test_a_shifted_sequence_is_one_that_never_had_the_dropped_tokens(qkv):
    q, k, v = qkv
    layers = [kvsift.Layer(), kvsift.Layer(rope=False)]
    cache = kvsift.Cache(layers, 2, 32, 2000, "f32", "f32", rope=kvsift.Rope(FREQUENCIES))
    sequence = cache.sequence()
    sequence.append(0, turned(k[:400]), v[:400])
    sequence.append(1, k[:400], v[:400])
    assert sequence.shift(keep=4, drop=100) == 128
    sequence = cache.load(sequence.to_bytes())
    sequence.append(0, turned(k[400:], 272), v[400:])
    sequence.append(1, k[400:], v[400:])
    left = np.r_[:64, 192:500]
    for layer, keys in enumerate([turned(k[left]), k[left]]):
        np.testing.assert_allclose(sequence.read(layer)[0], keys, atol=1e-5)
        expected = decode(q[:1], keys, v[left])
        np.testing.assert_allclose(sequence.attend(layer, q[:1]), expected, atol=1e-5)


def test_keep_first_applies_to_the_layers_with_a_window(qkv):
    q, k, v = qkv
    layers = [kvsift.Layer(window=100), kvsift.Layer(window=100, keep_first=0), kvsift.Layer()]
    cache = kvsift.Cache(layers, 2, 32, 2000, "f32", "f32", keep_first=4)
    assert [layer.keep_first for layer in cache.layers] == [4, 0, 0]
    sequence = cache.sequence()
    for layer, seen in enumerate([np.r_[:4, 400:500], np.r_[400:500], np.r_[:500]]):
        sequence.append(layer, k, v)
        expected = decode(q[:1], k[seen], v[seen])
        np.testing.assert_allclose(sequence.attend(layer, q[:1]), expected, atol=1e-5)
    np.testing.assert_array_equal(sequence.read(0, 0, 4)[0], k[:4])


def test_bad_shifts_and_layers_name_their_cause(qkv):
    _, k, v = qkv
    sequence = kvsift.Cache(1, 2, 32, 2000).sequence()
    sequence.append(0, k, v)
    for keep, drop, words in [(64, 436, "past the end"), (-1, 64, "keep is -1"), (0, 1.5, "drop")]:
        with pytest.raises((kvsift.Error, TypeError), match=words):
            sequence.shift(keep=keep, drop=drop)
    assert sequence.length() == 500
    for options, words in [
        ({"rope": kvsift.Rope(FREQUENCIES, start=2)}, "key_dim = 32"),
        ({"rope": FREQUENCIES}, "kvsift.Rope"),
        ({"window": 9, "keep_first": -1}, "keep_first"),
    ]:
        with pytest.raises((kvsift.Error, TypeError), match=words):
            kvsift.Cache(1, 2, 32, 2000, **options)

"""The prefix store."""

import hashlib

import numpy as np
import pytest
import torch

import kvsift

ROWS = np.random.default_rng(0).standard_normal((300, 2, 16))
IDS = list(range(300))


@pytest.fixture
def sequence():
    made = kvsift.Cache(1, 2, 16, 2000).sequence()
    made.append(0, ROWS, ROWS)
    return made


def test_a_prefix_outlives_its_sequence_until_it_is_evicted(sequence):
    cache, keys = sequence.cache, sequence.read(0)[0]
    assert sequence.publish(IDS, model="m") == 300
    sequence.close()
    for request in (IDS[:200], range(200), np.arange(200, dtype=np.uint8), torch.arange(200)[None]):
        with cache.find_prefix(request, model="m") as hit:
            assert np.array_equal(hit.read(0)[0], keys[:192])
    assert cache.find_prefix([]).length() == cache.find_prefix(IDS).length() == 0
    used = cache.bytes_used
    assert cache.prefix_usage == kvsift.PrefixUsage(1, used, used, 6, 1100, 768, 0)
    assert 0 < cache.evict_prefixes(1) < used
    assert cache.prefix_length(IDS, model="m") == 256
    cache.evict_prefixes()
    assert cache.bytes_used == 0


def test_names_and_contents_keep_prompts_apart(sequence):
    cat, dog = (kvsift.Content(130, 50, hashlib.sha256(pixels).digest()) for pixels in (b"c", b"d"))
    names = {"model": "m", "adapter": "a", "salt": "s", "contents": [cat]}
    sequence.publish(IDS, **names)
    changes = [{}, {"contents": [dog]}, {"model": ""}, {"adapter": "b"}, {"salt": "t"}]
    hits = [sequence.cache.prefix_length(IDS, **names | change) for change in changes]
    assert hits == [300, 128, 0, 0, 0]
    sequence.cache.clear_prefixes()
    assert sequence.cache.prefix_length(IDS, **names) == 0


@pytest.mark.parametrize(
    ("token_ids", "options", "cause"),
    [
        (range(301), {}, "has only 300 tokens"),
        ("hello", {}, "token_ids has shape"),
        ([1.5], {}, "must hold integers"),
        ([[1], [2]], {}, r"must be \[tokens\]"),
        ([[1], [2, 3]], {}, "token_ids has type list"),
        ([2**32 + 1], {}, "32 bits"),
        (IDS, {"model": None}, "model has type NoneType"),
        (IDS, {"contents": [(0, 5, "ab")]}, "hash has type str"),
        (IDS, {"contents": [(0, 5, bytes(33))]}, "33 bytes"),
        (IDS, {"contents": [(9, 5, b"a"), (0, 5, b"b")]}, "in order"),
    ],
)
def test_bad_input_is_named(sequence, token_ids, options, cause):
    with pytest.raises(kvsift.Error, match=cause):
        sequence.publish(token_ids, **options)
    assert sequence.cache.prefix_usage.prefixes == 0

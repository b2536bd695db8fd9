"""Outlier key channels, cuts and sequence names, and the stored files that have them."""

import hashlib
from pathlib import Path

import numpy as np
import pytest

import kvsift
from tests.python.reference import attention, relative_error

DATA = Path(__file__).parents[1] / "data"
OUTLIERS = [3, 40]
rng = np.random.default_rng(0)


def gains(size, dim=64):
    gain = np.ones(dim, np.float32)
    gain[[channel % dim for channel in OUTLIERS]] = size
    return gain


def fixed_tokens():
    """Keys with outliers and values, the same on every platform."""
    digest = hashlib.shake_128(b"kvsift").digest(2 * 330 * 16)
    k, v = np.frombuffer(digest, np.int8).reshape(2, 330, 1, 16).astype(np.float32) / 64
    return k * gains(50, 16), v


def fixed_cache():
    return kvsift.Cache(1, 1, 16, 2000, index=True)


def fixed_sequence():
    """It has names, divisors and a reopened page."""
    k, v = fixed_tokens()
    sequence = fixed_cache().find_prefix([], salt="s", contents=[kvsift.Content(3, 9, b"cat")])
    sequence.append(0, k, v)
    sequence.truncate(200)
    sequence.append(0, k[:5], v[:5])
    return sequence


@pytest.mark.parametrize("budget", [None, 0.25])
def test_outlier_channels_cost_little(budget):
    q, (k, v) = rng.standard_normal((1, 32, 64)), rng.standard_normal((2, 2048, 2, 64))
    errors = []
    for size in (1, 6, 30, 1000):
        sequence = kvsift.Cache(1, 2, 64, 4096, index=True).sequence()
        sequence.append(0, k * gains(size), v)
        options = {} if budget is None else {"budget": budget, "always_sparse": True}
        errors.append(
            relative_error(sequence.attend(0, q / gains(size), **options), attention(q, k, v)[0])
        )
    assert max(errors) < 1.4 * errors[0]
    assert np.flatnonzero(sequence.index(0).divisors[1] > 1).tolist() == OUTLIERS


def test_own_pages_need_divisors_for_outliers():
    k, v = rng.standard_normal((2, 4, 64, 2, 64))
    plain = kvsift.PageFormat(2, 64)
    with pytest.raises(kvsift.Error, match="fit_divisors"):
        plain.seal(k * gains(40), v)
    divisors = plain.fit_divisors((k * gains(40)).reshape(-1, 2, 64))
    for given in (divisors, divisors.tolist(), np.asfortranarray(divisors, np.float64)):
        levelled = kvsift.PageFormat(2, 64, divisors=given)
        assert (
            relative_error(levelled.read(levelled.seal(k * gains(40), v))[0] / gains(40), k) < 0.1
        )
    with pytest.raises(kvsift.Error, match=r"divisors has shape \(64, 2\)"):
        kvsift.PageFormat(2, 64, divisors=divisors.T)


def test_a_version_1_file_gives_the_values_that_it_gave():
    """It holds fixed_tokens(). The digest is of what the release that wrote it read back."""
    sequence = fixed_cache().load(DATA / "outliers_v1.safetensors")
    before = np.stack(sequence.read(0))
    assert hashlib.sha256(before.tobytes()).hexdigest()[:16] == "4c38050dc5840bc9"
    sequence.append(0, *fixed_tokens())
    again = sequence.cache.load(sequence.to_bytes())
    assert np.array_equal(np.stack(again.read(0))[:, :256], before[:, :256])
    assert (again.index(0).divisors == 1).all()


def test_a_version_1_file_with_no_sealed_page_is_levelled_as_it_grows():
    """It holds the first 150 of fixed_tokens()."""
    k, v = fixed_tokens()
    loaded = fixed_cache().load(DATA / "short_v1.safetensors")
    loaded.append(0, k[150:], v[150:])
    fresh = fixed_cache().sequence()
    fresh.append(0, k, v)
    assert loaded.to_bytes() == fresh.to_bytes()


def test_the_version_2_fixtures_are_what_this_release_writes_and_reads():
    made, path = fixed_sequence(), DATA / "sequence_v2.safetensors"
    assert made.to_bytes(model="m") == path.read_bytes()
    assert kvsift.File(path).layers[0]["survivors"] == 8
    loaded = fixed_cache().load(path, model="m")
    for sequence in (made, loaded):
        sequence.append(0, *fixed_tokens())
    assert loaded.to_bytes() == made.to_bytes(model="m")

    k, v = fixed_tokens()
    index, path = kvsift.Index(k[:100], v[:100], value_format="fib4"), DATA / "index_v2.safetensors"
    assert index.to_bytes() == path.read_bytes()
    assert np.array_equal(kvsift.Index.load(path).scores(k[7]), index.scores(k[7]))

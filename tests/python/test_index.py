"""An index over a set of keys, and a view of a sequence's."""

import numpy as np
import pytest
import torch

import kvsift
from tests.python.reference import KERNEL_ERROR, gaussian, qkv, relative_error

_, K, V = qkv(0, 300)
Q = gaussian(1, 3, 4, 64)
SCAN_ERROR = 0.02  # The scan's rounding is documented as about 1% of the scores' spread.


def products(q, k):
    return np.einsum("rhd,thd->rht", q, np.repeat(k, q.shape[1] // k.shape[1], axis=1))


def decoded_keys(index):
    codes, scales, means = index.entries()
    rotated = index.codec.codebook[codes].reshape(means.shape)
    return means + scales[..., None] * index.codec.rotate(rotated, inverse=True)


@pytest.mark.parametrize("format", ["fib1", "fib(4,32)", "fib2"])
def test_scores_are_those_of_the_entries(format):
    index = kvsift.Index(K + 1, format=format, seed=3)
    assert relative_error(decoded_keys(index) - 1, K) < 0.65
    expected = products(Q, decoded_keys(index))
    assert relative_error(index.scores(Q), expected) < SCAN_ERROR


def test_gram_scoring_sums_entries_of_the_table():
    index = kvsift.Index(K[:, 0], centre=False)
    codebook, gram = index.codec.codebook, index.gram
    np.testing.assert_allclose(gram, codebook @ codebook.T, atol=1e-6)
    q = Q[0, 0]
    query_codes = kvsift.Index(q[None], centre=False).entry(0).codes[0]
    codes, scales, means = index.entries()
    assert not means.any()
    expected = np.linalg.norm(q) * scales[:, 0] * gram[query_codes, codes[:, 0]].sum(-1)
    assert relative_error(index.scores(q, scoring="gram"), expected) < SCAN_ERROR


def test_it_describes_itself():
    index = kvsift.Index(K, V[..., :32], "fib(4,32)", layer=7)
    assert (index.shape, len(index), index.coded) == ((300, 2, 64), 300, range(300))
    assert (index.layer, index.value_dim, index.block_size, index.codewords) == (7, 32, 4, 32)
    assert index.codec.format == "fib(4,32)"
    assert 600 * 12 <= index.bytes_used < 600 * 16
    assert kvsift.Index(K).format == kvsift.DEFAULT_INDEX_FORMAT


@pytest.mark.parametrize("leading", [(), (0,), (5,), (2, 3)], ids=str)
@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
def test_results_have_the_kind_and_leading_axes_of_the_query(leading, convert):
    index = kvsift.Index(convert(K[:, 0]), convert(V[:, 0]))
    q = gaussian(2, *leading, 64)
    scores, found = index.scores(convert(q)), index.search(convert(q), 6, return_values=True)
    assert {type(result) for result in (scores, *found)} == {type(convert(q))}
    assert [tuple(x.shape) for x in found] == [(*leading, 6), (*leading, 6), (*leading, 6, 64)]
    expected = q @ decoded_keys(index)[:, 0].T
    assert scores.shape == expected.shape
    assert not q.size or relative_error(scores, expected) < SCAN_ERROR


def test_one_head_takes_more_queries_than_the_library_has_query_heads():
    index, q = kvsift.Index(K[:3, 0, :8]), gaussian(3, 70_000, 8)
    np.testing.assert_array_equal(index.scores(q)[-4:], index.scores(q[-4:]))


def test_search_is_the_top_k_of_the_scores_with_their_values():
    index = kvsift.Index(K, V)
    indices, scores, values = index.search(Q[0], 10, return_values=True)
    np.testing.assert_array_equal((indices, scores), kvsift.top_k(index.scores(Q[0]), 10))
    np.testing.assert_array_equal(values, V[indices, np.arange(4)[:, None] // 2])
    coarse = kvsift.Index(K, V, value_format="fib4").search(Q[0], 10, return_values=True)[2]
    assert 0.05 < relative_error(coarse, values) < 0.12


def test_each_head_can_have_its_own_k():
    index = kvsift.Index(K)
    counts = np.array([0, 2, 5, 1])
    expected = np.where(np.arange(5) < counts[:, None], index.search(Q, 5)[0], -1)
    np.testing.assert_array_equal(index.search(Q, counts)[0], expected)


def test_edge_cases_have_their_documented_results():
    assert kvsift.Index(K).search(Q, 0)[0].shape == (3, 4, 0)
    assert sorted(kvsift.Index(K[:2, 0]).search(Q[0, 0], 3)[0]) == [-1, 0, 1]
    assert kvsift.Index(K[:0]).scores(Q).shape == (3, 4, 0)
    assert (kvsift.Index(K[:0]).search(Q, 2)[0] == -1).all()
    assert not kvsift.Index(K).scores(np.zeros_like(Q)).any()


@pytest.mark.parametrize("scoring", ["unquantised", "gram"])
def test_a_prepared_query_is_a_copy_that_serves_other_indexes(scoring):
    q = Q.copy()
    query = kvsift.Index(K).prepare(q, scoring=scoring)
    q[:] = 0
    other = kvsift.Index(V)
    np.testing.assert_array_equal(other.scores(query), other.scores(Q, scoring=scoring))
    query.close()
    with pytest.raises(kvsift.Error, match="the query is closed"):
        other.search(query, 1)


def test_a_selected_head_outlives_its_index():
    with kvsift.Index(K) as index:
        head, scores, entry = index.select_head(1), index.scores(Q), index.entry(70)
    assert (head.shape, head.first_head) == ((300, 1, 64), 1)
    np.testing.assert_array_equal(head.scores(Q[:, 2:]), scores[:, 2:])
    np.testing.assert_array_equal(head.entry(70).codes, entry.codes[1:])


def test_layers_choose_their_own_index():
    layers = [kvsift.Layer(index=index) for index in (None, False, True)]
    cache = kvsift.Cache([*layers, kvsift.Layer(source_layer=0)], 2, 64, 100, index="fib2")
    formats = [info.index for info in cache.layers]
    assert formats == ["fib2", None, kvsift.DEFAULT_INDEX_FORMAT, "fib2"]
    assert cache.sequence().index(3).codewords == 256


def test_a_view_follows_its_sequence_and_keeps_its_pages():
    cache = kvsift.Cache(2, 2, 64, 1000, index=True)
    sequence = cache.sequence()
    index = sequence.index(1)
    assert (len(index), index.layer) == (0, 1)
    sequence.append(1, K, V)
    assert (len(index), index.coded) == (300, range(64, 192))
    scores = index.scores(Q)
    assert relative_error(scores[..., 64:192], products(Q, decoded_keys(index))) < SCAN_ERROR
    assert relative_error(scores[..., 192:], products(Q, K[192:])) < KERNEL_ERROR["f16"]
    sequence.truncate(290)
    sequence.close()
    np.testing.assert_array_equal(index.scores(Q), scores[..., :290])
    index.close()
    assert cache.bytes_used == 0

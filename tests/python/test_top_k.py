"""top_k() against a stable sort."""

import numpy as np
import pytest
import torch

import kvsift
from tests.python.reference import gaussian


def sorted_top(row, k):
    order = [i for i in np.argsort(-row, kind="stable")[:k] if not np.isnan(row[i])]
    missing = k - len(order)
    return order + [-1] * missing, row[order].tolist() + [-np.inf] * missing


def assert_exact(scores, k, lengths=None, convert=np.asarray):
    indices, values = kvsift.top_k(convert(scores), k, lengths)
    assert type(indices) is type(values) is type(convert(scores))
    counts = np.broadcast_to(scores.shape[1] if lengths is None else lengths, len(scores))
    expected = [sorted_top(row[:count], k) for row, count in zip(scores, counts, strict=True)]
    assert list(zip(indices.tolist(), values.tolist(), strict=True)) == expected


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("k", [0, 7, 600])
def test_ties_nan_and_padding(convert, dtype, k):
    scores = gaussian(0, 3, 500).round(1).astype(dtype)
    scores[1, ::3], scores[2, 5:] = np.nan, -np.inf
    assert_exact(scores, k, convert=convert)


@pytest.mark.parametrize(
    "lengths", [[0, 3, 500], torch.tensor([9, 0, 70]), np.uint8([1, 2, 3]), 40]
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_lengths(lengths, dtype):
    assert_exact(gaussian(1, 3, 500).astype(dtype), 5, lengths)


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
def test_float64_scores_that_float32_cannot_tell_apart(convert):
    noise = gaussian(2, 500).astype(np.float64)
    assert_exact(np.stack([1 + 1e-12 * noise, 1e300 * noise, 1e-300 * noise]), 20, convert=convert)


def test_one_row_has_no_rows_axis():
    indices, values = kvsift.top_k(np.float32([1, 3, 2]), 4)
    assert (indices.dtype, indices.tolist()) == (np.int64, [1, 2, 0, -1])
    assert (values.dtype, values.tolist()) == (np.float32, [3, 2, 1, -np.inf])


def test_no_rows_or_no_columns():
    assert kvsift.top_k(np.zeros((0, 5)), 2)[0].shape == (0, 2)
    assert kvsift.top_k(np.zeros((1, 0)), 2)[0].tolist() == [[-1, -1]]

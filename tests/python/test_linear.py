"""gemv() and lora() against float64."""

import mmap

import numpy as np
import pytest
import torch

import kvsift
from tests.python.reference import gaussian


def assert_close(actual, expected, tolerance=1e-5):
    actual, expected = torch.as_tensor(actual).double(), torch.as_tensor(expected).double()
    assert actual.shape == expected.shape
    assert (actual - expected).norm() <= tolerance * expected.norm()


def update(x, a, b, alpha):
    return alpha / len(a) * (x.astype(np.float64) @ a.T @ b.T)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("shape", [(130,), (1, 130), (21, 130), (0, 130)])
def test_gemv_with_each_type_of_weights(dtype, shape):
    a = torch.from_numpy(gaussian(0, 301, 140)).to(dtype)[:, 3:133]
    x = torch.from_numpy(gaussian(1, *shape))
    y = kvsift.gemv(a, x)
    assert isinstance(y, torch.Tensor)
    assert y.dtype == torch.float32
    assert_close(y, x.double() @ a.double().T)


def test_gemv_writes_or_adds_to_out():
    a, x = gaussian(0, 50, 33), gaussian(1, 4, 33)
    whole = np.full((4, 60), np.nan, np.float32)
    out = whole[:, 5:55]
    assert kvsift.gemv(a, x, out) is out
    assert kvsift.gemv(a, x, out=out, accumulate=True) is out
    assert_close(out, 2 * x.astype(np.float64) @ a.T)
    assert np.isnan(whole).sum() == 40


def test_gemv_result_has_the_type_of_x():
    a, x = gaussian(0, 33, 50).T, gaussian(1, 33).astype(np.float16)
    y = kvsift.gemv(a, x)
    assert y.dtype == np.float16
    assert_close(y, a.astype(np.float64) @ x, 1e-3)


def test_gemv_reaches_beyond_32_bit_offsets():
    stride = 2**31 + 8
    with mmap.mmap(-1, 2 * (2 * stride + 16), mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS) as memory:
        a = np.ndarray((3, 16), np.float16, memory, strides=(2 * stride, 2))
        a[2] = 7
        assert kvsift.gemv(a, np.ones(16, np.float32)).tolist() == [0, 0, 112]
        del a


@pytest.mark.parametrize("rank", [1, 7, 8, 32, 512])
@pytest.mark.parametrize(("alpha", "added"), [(16, 64), (np.float32(0.5), 2), (0, 0), (None, None)])
def test_lora_scales_by_alpha_over_rank(rank, alpha, added):
    y = np.ones(3, np.float32)
    assert kvsift.lora(y, np.ones(4), np.ones((rank, 4)), np.ones((3, rank)), alpha) is y
    np.testing.assert_allclose(y, 1 + (4 * rank if alpha is None else added), rtol=1e-6)


def test_lora_rows_name_adapters_of_different_ranks():
    a = [gaussian(rank, rank, 40) for rank in (4, 16, 33)] + [None]
    b = [gaussian(rank + 1, 70, rank) for rank in (4, 16, 33)] + [None]
    alphas, ids = [8, None, -2.5, None], [2, None, 0, 1, -1, 2]
    x, y = gaussian(0, 6, 40), gaussian(1, 6, 70)
    expected = y.astype(np.float64)
    for row in (0, 2, 3, 5):
        expected[row] += update(x[row], a[ids[row]], b[ids[row]], alphas[ids[row]] or 16)
    assert_close(kvsift.lora(y, x, a, b, alphas, ids), expected)
    assert np.array_equal(y[[1, 4]], expected[[1, 4]])


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
@pytest.mark.parametrize("alpha", [np.array([3.0, 3.0, 3.0]), np.array(3)])
def test_lora_takes_stacked_adapters(convert, alpha):
    a, b, x = gaussian(0, 3, 8, 40), gaussian(1, 3, 70, 8), gaussian(2, 4, 40)
    ids, y = np.array([1, 2, 1, 0], np.int32), np.zeros((4, 70), np.float32)
    kvsift.lora(*map(convert, (y, x, a, b, alpha)), ids=convert(ids))
    assert_close(y, np.stack([update(x[row], a[i], b[i], 3) for row, i in enumerate(ids)]))


A, B, X = np.ones((2, 4), np.float32), np.ones((4, 2), np.float32), np.ones((2, 4), np.float32)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda y: kvsift.gemv(A, X, accumulate=True), "no out"),
        (lambda y: kvsift.gemv(A, X, y, accumulate=1), "accumulate has type int"),
        (lambda y: kvsift.gemv(A[0], X), r"a has shape \(4,\)"),
        (lambda y: kvsift.gemv(A, X[None]), "x has 3 axes"),
        (lambda y: kvsift.gemv(B, X, y), r"x has shape \[2, 4\]"),
        (lambda y: kvsift.gemv(A, X, y), r"out has shape \(2, 4\)"),
        (lambda y: kvsift.gemv(A.astype(np.int8), X), "a has dtype int8"),
        (lambda y: kvsift.gemv(B @ A, y, y), "overlaps x"),
        (lambda y: kvsift.lora(y.astype(np.float64), X, A, B, 1), "y must be a writable"),
        (lambda y: kvsift.lora(y, y, A, B, 1), "y overlaps x"),
        (lambda y: kvsift.lora(y, X, B, A, 1), r"a has shape \[4, 2\]"),
        (lambda y: kvsift.lora(y, X, np.ones((513, 4)), np.ones((4, 513)), 1), "rank .* 513"),
        (lambda y: kvsift.lora(y, X, A, B, np.nan), "alpha is nan"),
        (lambda y: kvsift.lora(y, X, A, B, "16"), "alpha has type str"),
        (lambda y: kvsift.lora(y, X, [A], [B], 1), "a has type list"),
        (lambda y: kvsift.lora(y, X, A, B, 1, [0, 0]), "with ids, a must be a list"),
        (lambda y: kvsift.lora(y, X, [A], [B, B], 1, [0, 0]), "b has 2 adapters"),
        (lambda y: kvsift.lora(y, X, [A], [B], [1, 2], [0, 0]), "alpha has 2 adapters"),
        (lambda y: kvsift.lora(y, X, [A], [B], 1, [0, 1]), r"ids\[1\] is 1"),
        (lambda y: kvsift.lora(y, X, [A], [B], 1, [0, -2]), r"ids\[1\] is -2"),
        (lambda y: kvsift.lora(y, X, [A], [B], 1, [0]), r"ids has shape \[1\]"),
        (lambda y: kvsift.lora(y, X, [A], [B], 1, [0.0, 0.0]), "ids has dtype float64"),
    ],
)
def test_bad_input_changes_nothing(call, message):
    y = np.full((2, 4), 5, np.float32)
    with pytest.raises(kvsift.Error, match=message):
        call(y)
    assert (y == 5).all()

"""kvsift.Codec."""

import numpy as np
import pytest
import torch

import kvsift
from tests.python.reference import gaussian, relative_error


@pytest.mark.parametrize("bits", [1, 2, 3, 4, 5, 6, 8])
def test_named_formats_come_near_the_rate_distortion_bound(bits):
    codec = kvsift.Codec(f"fib{bits}", dim=128, scale_rule="least_squares")
    x = gaussian(0, 200, 128)
    codes = codec.encode(x)
    assert (codes.dtype, codes.shape) == (np.uint8, (200, 16 * bits + 2))
    # A Gaussian cannot be coded below 2^-bits, and a uniform scalar code is within about twice it.
    assert 0.9 < relative_error(codec.decode(codes), x) * 2**bits < 2.5


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("f32", torch.float32), ("f16", torch.half), ("bf16", torch.bfloat16)],
)
def test_plain_formats_round_as_pytorch_does(name, dtype):
    codec = kvsift.Codec(name, 24)
    x = torch.from_numpy(gaussian(1, 9, 24))
    assert torch.equal(codec.decode(codec.encode(x)), x.to(dtype).float())
    assert codec.codebook is None


def test_decoding_follows_the_documented_record():
    codec = kvsift.Codec("fib(2,256)", 16, restarts=1, iterations=2)
    codes = codec.encode(gaussian(2, 5, 16))
    scales = (codes[:, 8:].copy().view("<u2").astype(np.uint32) << 16).view(np.float32)
    rotated = codec.codebook[codes[:, :8]].reshape(5, 16) * scales
    assert (codec.codewords, codec.block_size) == codec.codebook.shape == (256, 2)
    assert relative_error(codec.decode(codes), codec.rotate(rotated, inverse=True)) < 1e-6


@pytest.mark.parametrize("dim", [1, 80, 96, 192, 576])
def test_rotation_keeps_dot_products(dim):
    x = gaussian(3, 6, dim)
    rotated = kvsift.Codec("fib8", dim).rotate(x)
    assert relative_error(rotated @ rotated.T, x @ x.T) < 1e-5


@pytest.mark.parametrize("shape", [(64,), (0, 64), (3, 5, 64)])
def test_leading_axes_are_kept(shape):
    codec = kvsift.Codec("fib4", 64)
    x = gaussian(4, *shape)
    codes = codec.encode(x)
    np.testing.assert_array_equal(codes.reshape(-1, 34), codec.encode(x.reshape(-1, 64)))
    assert codec.decode(codes).shape == shape


def test_the_unbiased_scale_keeps_dot_products_and_the_norm_shrinks_them():
    x = gaussian(5, 500, 64)

    def gain(rule):
        codec = kvsift.Codec("fib2", 64, scale_rule=rule)
        return np.vdot(codec.decode(codec.encode(x)), x) / np.vdot(x, x)

    assert gain("unbiased") == pytest.approx(1, abs=2**-8)  # The scale is a bf16.
    assert gain("norm") < 0.95


@pytest.mark.parametrize(
    "option", [{"seed": 2**64 - 1}, {"search_gains": True}, {"iterations": 0}], ids=str
)
def test_options_change_the_codes(option):
    x = gaussian(6, 100, 32)
    default, changed = (kvsift.Codec("fib(2,16)", 32, **given).encode(x) for given in ({}, option))
    assert not np.array_equal(default, changed)

"""The GPU that tests run on: real hardware if PyTorch sees any, or else the emulator.

KVSIFT_TEST_DEVICE=hip chooses an emulated AMD GPU.
"""

import contextlib
import functools
import os

import numpy as np
import pytest
import torch

import kvsift
from tests.python import emulated_torch

HAS_HARDWARE = torch.cuda.device_count() > 0
KINDS = ["hardware", "emulator"]


def context_on(kind):
    """Skips the test if there is no such GPU."""
    if kind == "hardware":
        if not HAS_HARDWARE:
            pytest.skip("there is no GPU")
        return kvsift.default_context(torch.device("cuda", 0))
    if HAS_HARDWARE:
        pytest.skip("a process has one backend, and here it is the real one")
    device = os.environ.get("KVSIFT_TEST_DEVICE", "cuda")
    built = kvsift.LIBRARY_PATH.parent / "emulator" / ("mma" if device == "cuda" else "mfma")
    folder = os.environ.setdefault("KVSIFT_BACKEND_PATH", str(built))
    if not os.path.exists(f"{folder}/libkvsift_{device}.so"):
        pytest.skip("the emulator has not been built")
    return kvsift.default_context(device)


@contextlib.contextmanager
def torch_on(context):
    """Lets "cuda" tensors be made. Yields a block in which the host must not wait for them."""
    if HAS_HARDWARE:
        yield _no_waits_on_hardware
    else:
        with emulated_torch.emulating(context) as gpu:
            yield functools.partial(_no_emulated_waits, gpu)


@contextlib.contextmanager
def _no_waits_on_hardware():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


@contextlib.contextmanager
def _no_emulated_waits(gpu):
    before = gpu.waits
    yield
    assert gpu.waits == before


def on_gpu(*arrays, dtype=None):
    return [torch.as_tensor(np.asarray(array), dtype=dtype).to("cuda") for array in arrays]


def on_host(array):
    if isinstance(array, kvsift.GpuArray):
        return array.numpy()
    assert array.is_cuda
    return (array.float() if array.dtype == torch.bfloat16 else array).cpu().numpy()

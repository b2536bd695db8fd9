"""Keeps a long prefill's freed activations from staying resident.

The cache's small allocations land among PyTorch's large aligned ones, whose holes glibc then cannot
reuse. Without trimming, a process grows by about two activations for each layer.
"""

import ctypes
import sys

import torch

_LARGE_BYTES = 2**21
_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None


def trim_after(activation: torch.Tensor) -> None:
    if _malloc_trim is not None and activation.nbytes >= _LARGE_BYTES and activation.is_cpu:
        _malloc_trim(ctypes.c_size_t(0))

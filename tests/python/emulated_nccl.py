"""Stands in for PyTorch's NCCL process group on the emulated GPU.

As the real one, it takes only contiguous GPU tensors, and never finishes without every rank.
"""

import contextlib
import datetime
import os
import types
from unittest import mock

import torch.distributed as dist

from tests.python.emulated_torch import OnGpu

_REAL = getattr(dist, "ProcessGroupNCCL", None)


class Group:
    Options = types.SimpleNamespace if _REAL is None else _REAL.Options
    aborts = 0

    def __init__(self, store, rank, size, options):
        assert os.environ["TORCH_NCCL_ASYNC_ERROR_HANDLING"] == "0"  # Or it would end the process.
        assert _REAL is None or all(
            hasattr(_REAL, name) for name in ("_allgather_base", "allreduce", "abort")
        )
        self._hosts = dist.ProcessGroupGloo(store, rank, size, datetime.timedelta(minutes=1))

    def _allgather_base(self, gathered, mine):
        return _Work(self._hosts._allgather_base(*_on_host(gathered, mine)), gathered)

    def allreduce(self, tensors):
        return _Work(self._hosts.allreduce(_on_host(*tensors)), *tensors)

    def abort(self):
        Group.aborts += 1


class _Work:
    def __init__(self, work, output):
        self._work, self._output = work, output

    def is_completed(self):
        with contextlib.suppress(RuntimeError):
            return self._work.is_completed() and self._work.wait()
        return False

    def wait(self):
        assert self.is_completed()
        self._output.home.upload()


def _on_host(*tensors):
    assert all(isinstance(tensor, OnGpu) and tensor.is_contiguous() for tensor in tensors)
    for tensor in tensors:
        tensor.home.download()
    return [tensor.inner for tensor in tensors]


def emulating():
    return mock.patch.multiple(
        dist, create=True, ProcessGroupNCCL=Group, is_nccl_available=lambda: True
    )

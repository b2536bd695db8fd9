"""Collectives over GPU tensors, which end in an error if a rank is lost."""

import datetime
import os
import time
import weakref
from typing import Any

import torch
import torch.distributed as dist

# Unless this is 0 when a group is made, PyTorch answers a failure by ending the process.
_ERROR_HANDLING = "TORCH_NCCL_ASYNC_ERROR_HANDLING"
_SPIN_SECONDS = 0.05
_POLL_SECONDS = 0.001


class GpuLink:
    """Joins the members of a gloo group by NCCL, which on AMD's GPUs is RCCL, or by gloo itself.

    Its methods follow the current stream, return once they have finished, and raise RuntimeError.
    """

    def __init__(self, peers: Any, store: Any, backend: str, timeout: float) -> None:
        self._timeout = timeout
        self._is_own = backend == "nccl"
        self._group = _nccl_beside(peers, store, timeout) if self._is_own else peers
        if self._is_own:
            weakref.finalize(self, self._group.abort)

    def all_gather(self, gathered: torch.Tensor, mine: torch.Tensor) -> None:
        self._wait(self._group._allgather_base(gathered.view(-1), mine.view(-1)))

    def all_reduce(self, floats: torch.Tensor) -> None:
        self._wait(self._group.allreduce([floats]))

    def _wait(self, work: Any) -> None:
        """NCCL's own wait returns at once, and would leave the stream stuck on a lost rank."""
        began = time.monotonic()
        try:
            while not work.is_completed():
                waited = time.monotonic() - began
                if waited > self._timeout:
                    raise RuntimeError("the exchange between the GPUs did not finish")
                time.sleep(0 if waited < _SPIN_SECONDS else _POLL_SECONDS)
            work.wait()
        except BaseException:
            if self._is_own:
                self._group.abort()  # Ends the kernel, so the GPU can be used again.
            raise


def _nccl_beside(peers: Any, store: Any, timeout: float) -> Any:
    """Unlike new_group(), this needs no call from the processes that are not members."""
    c10d: Any = dist.distributed_c10d
    store = c10d.PrefixStore("nccl", store)
    options = dist.ProcessGroupNCCL.Options()
    options._timeout = datetime.timedelta(seconds=2 * timeout + 60)  # So that ours comes first.
    before = os.environ.get(_ERROR_HANDLING)
    try:
        os.environ[_ERROR_HANDLING] = "0"
        return dist.ProcessGroupNCCL(store, peers.rank(), peers.size(), options)
    finally:
        if before is None:
            os.environ.pop(_ERROR_HANDLING, None)
        else:
            os.environ[_ERROR_HANDLING] = before

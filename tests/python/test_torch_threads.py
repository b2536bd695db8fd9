"""The default context on PyTorch's threads. A process chooses once, so these run in a child."""

import concurrent.futures
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import kvsift
from kvsift._library import NULL, check, lib
from tests.python.reference import KERNEL_ERROR, attention, qkv, relative_error

pytestmark = pytest.mark.skipif(kvsift.Context().threads < 2, reason="it needs two processors")


def nanoseconds_by_thread():
    tasks = Path("/proc/self/task").iterdir()
    return {int(task.name): int((task / "schedstat").read_text().split()[0]) for task in tasks}


def helpers_of(call):
    """The other threads that ran during some calls. Idle OpenMP threads sleep in these children."""
    time.sleep(0.05)
    before = nanoseconds_by_thread()
    for _ in range(5):
        call()
    time.sleep(0.05)
    return {id for id, now in nanoseconds_by_thread().items() if now > before.get(id, 0)} - {
        os.getpid()
    }


def in_a_fork(action):
    child = os.fork()
    if child == 0:
        signal.alarm(30)
        try:
            action()
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


def follow_torch():
    import torch

    arrays = qkv(0, 400)
    expected, tensors = attention(*arrays, causal=False)[0], [*map(torch.from_numpy, arrays)]
    sequence = kvsift.Cache(1, 2, 64, 400, "f32", "f32").sequence()  # Before any tensor is met.
    sequence.append(0, *arrays[1:])
    most = kvsift.default_context().threads

    def attend():
        for output in (kvsift.attention(*tensors), sequence.attend(0, tensors[0], causal=False)):
            assert relative_error(np.asarray(output), expected) < KERNEL_ERROR["f32"]

    torch.set_num_threads(2)
    team = helpers_of(torch.ones(2**20).sum)
    assert len(team) == 1
    in_a_fork(attend)  # The parent's team is gone, and kvsift has yet to look.
    threads = set(nanoseconds_by_thread())
    assert helpers_of(attend) == team
    assert set(nanoseconds_by_thread()) == threads
    in_a_fork(attend)

    torch.set_num_threads(1)
    assert helpers_of(attend) == set()
    with concurrent.futures.ThreadPoolExecutor(1) as fresh:
        assert fresh.submit(lambda: kvsift.default_context().threads).result() == 1
    assert kvsift.Context().threads == most
    kvsift.default_context().close()
    assert kvsift.default_context().threads == 1

    torch.set_num_threads(most + 2)  # A team that is larger than the work keeps its threads.
    team = helpers_of(torch.ones(2**20).sum)
    assert helpers_of(attend) == team
    assert kvsift.default_context().threads == most
    with concurrent.futures.ThreadPoolExecutor(3) as callers:
        list(callers.map(lambda _: attend(), range(9)))


def ignore_torch():
    import torch

    torch.set_num_threads(1)
    arrays = qkv(0, 400)
    assert helpers_of(lambda: kvsift.attention(*arrays))


@pytest.mark.parametrize("scenario", [follow_torch, ignore_torch])
def test_the_default_context_follows_torch_from_the_first_tensor(scenario):
    code = f"from tests.python.test_torch_threads import *; {scenario.__name__}()"
    idle = {"OMP_WAIT_POLICY": "passive", "OMP_NUM_THREADS": "2", "OPENBLAS_NUM_THREADS": "1"}
    root = Path(__file__).parents[2]
    subprocess.run([sys.executable, "-c", code], env=os.environ | idle, cwd=root, check=True)


def test_a_count_is_required():
    with kvsift.Context() as context, pytest.raises(kvsift.Error, match="count is null"):
        check(lib.kvs_context_use_openmp(context._pointer(), NULL))

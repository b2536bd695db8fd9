"""Processes on loopback that run functions together. They are forked, which saves importing."""

import contextlib
import multiprocessing
import os
import traceback

import torch
import torch.distributed as dist

import kvsift.distributed

_PATIENCE_SECONDS = 120


def _serve(pipe, rank, size, store, timeout, gpu_backend):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)  # OpenMP's threads do not survive a fork.
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=size)
    groups = {size: kvsift.distributed.Group(timeout=timeout, gpu_backend=gpu_backend)}
    if rank < 2 < size:
        groups[2] = kvsift.distributed.Group([0, 1], timeout=timeout)
    while True:
        members, function, arguments = pipe.recv()
        try:
            pipe.send((True, function(groups[members], *arguments)))
        except BaseException:
            pipe.send((False, traceback.format_exc()))


@contextlib.contextmanager
def started(size, folder, timeout=60.0, start="fork", gpu_backend="nccl"):
    """Yields `run(members, function, *arguments)`, where `members` is `size` or 2.

    That calls `function(group, *arguments)` on each member and lists the results, with None for a
    rank that has exited.
    """
    forker = multiprocessing.get_context(start)
    pipes, processes = [], []
    for rank in range(size):
        near, far = forker.Pipe()
        arguments = far, rank, size, folder / "store", timeout, gpu_backend
        processes.append(forker.Process(target=_serve, args=arguments, daemon=True))
        processes[-1].start()
        far.close()
        pipes.append(near)

    def answer(pipe):
        if not pipe.poll(_PATIENCE_SECONDS):
            raise TimeoutError("a rank hangs")
        try:
            return pipe.recv()
        except EOFError:
            return True, None

    def run(members, function, *arguments):
        for pipe in pipes[:members]:
            pipe.send((members, function, arguments))
        answers = [answer(pipe) for pipe in pipes[:members]]
        if failures := [text for succeeded, text in answers if not succeeded]:
            raise RuntimeError("\n".join(failures))
        return [result for _, result in answers]

    try:
        yield run
    finally:
        for process in processes:
            process.kill()
            process.join()

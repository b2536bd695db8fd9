"""The ranks that work together, and the exchanges in which they also agree to succeed or fail."""

import datetime
import functools
import hashlib
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import numpy as np
import torch
import torch.distributed as dist
from numpy.typing import NDArray

from kvsift import _arguments
from kvsift._errors import Code, Error
from kvsift.distributed._floats import NOTHING, Floats
from kvsift.distributed._gpu_link import GpuLink

_Message: TypeAlias = NDArray[np.float32]
# One rank's part of a call. It returns text that must be the same on every rank and that settles
# the size of the floats; then the floats; then whatever the caller wants back.
_Kept = TypeVar("_Kept")
Work: TypeAlias = Callable[[], tuple[str, Floats, _Kept]]

_Result = TypeVar("_Result")

_GPU_BACKENDS = {"nccl": 0, "gloo": 1}
_HEADER_WORDS = 4  # An error code, then a digest of the text.
_NOTE_BYTES = 1024
_INTERRUPTED = "an exchange was interrupted"
_MOST_GUESSED_WORDS = 2**16
_LONGEST_TIMEOUT = 365 * 24 * 3600

# Groups last as long as the default process group does, because closing a connection could drop
# what a slower rank has yet to read.
_connections: weakref.WeakKeyDictionary[Any, list[Any]] = weakref.WeakKeyDictionary()


class Group:
    """Ranks that hold one context between them. They talk over groups of their own.

    They agree on each call over gloo. GPU tensors then go from device to device. A call waits for
    its exchange, and at the timeout aborts it, so that the GPU can be used again.

    It starts torch.distributed from torchrun's variables, unless the program has done so.

    Args:
        ranks: The members, which all make this call; by default, every process. Groups may overlap;
            ranks that share several make them in the same order.
        timeout: Seconds to wait for another rank. After a rank has died or timed out, every call
            raises an Error whose code is UNAVAILABLE.
        gpu_backend: "nccl", which on AMD's GPUs is RCCL; or "gloo", for ranks that share one GPU.

    Attributes:
        rank, size: This process's place among the members, in rising order, and their number.
        bytes_sent: What this rank has put into exchanges. Each other rank receives that much.
    """

    def __init__(
        self, ranks: list[int] | None = None, *, timeout: float = 300.0, gpu_backend: str = "nccl"
    ) -> None:
        _arguments.choice("gpu_backend", gpu_backend, _GPU_BACKENDS)
        self.gpu_backend = gpu_backend
        self.timeout = _arguments.float_option("timeout", timeout)
        if not 0.001 <= self.timeout <= _LONGEST_TIMEOUT:
            raise Error(f"timeout is {timeout}, but must be 0.001 to {_LONGEST_TIMEOUT} seconds")
        self._peers, self._store = _connect(ranks, datetime.timedelta(seconds=self.timeout))
        self.rank: int = self._peers.rank()
        self.size: int = self._peers.size()
        self.bytes_sent = 0
        self._lock = threading.Lock()
        self._lost = ""
        self._guessed_words = 0
        self._gpus: GpuLink | None = None  # Made when the ranks first agree on GPU tensors.

    def _gather(self, work: Work[_Kept]) -> tuple[Floats, _Kept]:
        """Returns every rank's floats, `[size, floats]`.

        gloo needs messages of one length, which ranks with bad arguments would not send. So the
        first message has the length that the last gather had, and a second follows if that is
        wrong. Each step of decoding therefore takes one round trip.
        """
        return self._in_turn(self._agree_and_gather, work)

    def _agree_and_gather(self, work: Work[_Kept]) -> tuple[Floats, _Kept]:
        floats, kept, guessed = self._agree(work)
        words = floats.numel()
        if not floats.is_cpu:
            self._guessed_words = 0
            gathered = floats.new_empty((self.size, words))
            if words:
                self._send(floats.nbytes, lambda: self._link().all_gather(gathered, floats))
            return gathered, kept
        if words != guessed.shape[1]:
            self._guessed_words = words if words <= _MOST_GUESSED_WORDS else 0
            guessed = self._all_gather(floats.numpy().ravel())
        return torch.from_numpy(guessed), kept

    def _in_turn(self, exchanges: Callable[[Work[_Kept]], _Result], work: Work[_Kept]) -> _Result:
        with self._lock:
            sent = self.bytes_sent
            try:
                return exchanges(work)
            except Exception:
                raise
            except BaseException:  # After Ctrl-C, the others may be waiting for a second message.
                if self.bytes_sent != sent:
                    self._lost = _INTERRUPTED
                raise

    def _confirm(self, work: Work[_Kept]) -> _Kept:
        """Returns once every rank has succeeded. Its message too has the guessed length."""
        return self._in_turn(self._agree, work)[1]

    def _sum(self, floats: Floats) -> None:
        """Adds up, in place, compact arrays whose size the ranks have confirmed."""
        with self._lock:
            if not floats.numel():
                return
            if floats.is_cpu:
                self._send(floats.nbytes, lambda: self._peers.allreduce([floats]).wait())
            else:
                self._send(floats.nbytes, lambda: self._link().all_reduce(floats))

    def _link(self) -> GpuLink:
        self._gpus = self._gpus or GpuLink(self._peers, self._store, self.gpu_backend, self.timeout)
        return self._gpus

    def _agree(self, work: Work[_Kept]) -> tuple[Floats, _Kept, _Message]:
        """A GPU works on its floats meanwhile: nothing here waits for it."""
        self._require_peers()
        words = self._guessed_words
        failure: Exception | None = None
        message = np.zeros(_HEADER_WORDS + words, np.float32)
        try:
            text, floats, kept = work()
            if not floats.is_cpu:
                text += self._route()
        except Exception as caught:  # The others must hear of it, whatever it is.
            failure, text, floats = caught, str(caught), NOTHING
            message[0] = caught.code if isinstance(caught, Error) else Code.INTERNAL
        encoded = text.encode(errors="replace")
        digest = hashlib.blake2b(encoded, digest_size=4 * (_HEADER_WORDS - 1)).digest()
        message[1:_HEADER_WORDS] = np.frombuffer(digest, np.float32)
        if floats.is_cpu and floats.numel() == words:
            message[_HEADER_WORDS:] = floats.numpy().ravel()
        messages = self._all_gather(message)
        headers = messages[:, :_HEADER_WORDS]
        if failure is None and headers.tobytes() == headers[0].tobytes() * self.size:
            return floats, kept, messages[:, _HEADER_WORDS:]
        note = np.frombuffer(bytearray(encoded[:_NOTE_BYTES].ljust(_NOTE_BYTES)), np.float32)
        notes = [row.tobytes().decode(errors="replace").rstrip() for row in self._all_gather(note)]
        raise failure or _disagreement(headers, notes)

    def _route(self) -> str:
        if self.gpu_backend == "nccl" and not dist.is_nccl_available():
            raise Error(
                'this PyTorch lacks NCCL; use Group(gpu_backend="gloo")', Code.UNIMPLEMENTED
            )
        return f" on a GPU, by {self.gpu_backend}"

    def _all_gather(self, mine: _Message) -> _Message:
        gathered = np.empty((self.size, mine.size), np.float32)
        if mine.size:
            rows = [torch.from_numpy(row) for row in gathered]
            sent = torch.from_numpy(mine)
            self._send(mine.nbytes, lambda: self._peers.allgather([rows], [sent]).wait())
        return gathered

    def _send(self, size: int, collective: Callable[[], object]) -> None:
        self._require_peers()
        self._lost = _INTERRUPTED  # Stays if Ctrl-C leaves the ranks out of step.
        try:
            collective()
        except (RuntimeError, ValueError) as failure:
            self._lost = f"a rank has died, or was silent for {self.timeout:g} seconds: {failure}"
        else:
            self._lost = ""
            self.bytes_sent += size
        self._require_peers()

    def _require_peers(self) -> None:
        if self._lost:
            raise Error(self._lost, Code.UNAVAILABLE)

    def __repr__(self) -> str:
        return f"<Group, rank {self.rank} of {self.size}>"


@functools.cache
def default_group() -> Group:
    """Returns the group of calls that name none: every process. It is made when first needed."""
    return Group()


def resolve_group(group: object) -> Group:
    if group is None:
        return default_group()
    if not isinstance(group, Group):
        raise _arguments.wrong_type("group", group, "a kvsift.distributed.Group or None")
    return group


def _connect(ranks: list[int] | None, timeout: datetime.timedelta) -> tuple[Any, Any]:
    """Returns the members' gloo group, and the part of the store that only they use.

    new_group() names a group by how many the process has made, which differs between ranks that
    belong to different groups. So this names it by its members, and by how often they have met.
    """
    if not dist.is_initialized() and "RANK" not in os.environ:
        raise Error(
            "torch.distributed has not been started; run the program with torchrun, or call "
            "torch.distributed.init_process_group() first",
            Code.FAILED_PRECONDITION,
        )
    try:
        if not dist.is_initialized():
            dist.init_process_group("gloo", timeout=timeout)
        members = sorted(range(dist.get_world_size()) if ranks is None else _members(ranks))
        c10d: Any = dist.distributed_c10d
        name = hashlib.blake2b(str(members).encode(), digest_size=16).hexdigest()
        theirs = c10d.PrefixStore(f"kvsift/{name}", c10d._get_default_store())
        meeting = theirs.add(f"meetings of {dist.get_rank()}", 1)
        store = c10d.PrefixStore(str(meeting), theirs)
        peers = c10d.ProcessGroupGloo(store, members.index(dist.get_rank()), len(members), timeout)
        _connections.setdefault(dist.group.WORLD, []).append(peers)
        return peers, store
    except (RuntimeError, ValueError) as failure:
        raise Error(f"the ranks could not connect: {failure}", Code.UNAVAILABLE) from None


def _members(ranks: object) -> list[int]:
    if not isinstance(ranks, (list, tuple, range)):
        raise _arguments.wrong_type("ranks", ranks, "a list of integers or None")
    last = dist.get_world_size() - 1
    members = [_arguments.integer(f"ranks[{i}]", rank, 0, last) for i, rank in enumerate(ranks)]
    if dist.get_rank() not in members or len(set(members)) != len(members):
        raise Error(f"ranks is {members}, but must include {dist.get_rank()} and repeat none")
    return members


def _disagreement(headers: _Message, notes: list[str]) -> Error:
    for rank, code in enumerate(headers[:, 0]):
        if code:
            return Error(f"rank {rank} failed: {notes[rank]}", Code(int(code)))
    other = next(i for i, header in enumerate(headers) if header.tobytes() != headers[0].tobytes())
    return Error(
        f"every rank must make the same call, but rank 0 made {notes[0]} and rank {other} made "
        f"{notes[other]}"
    )

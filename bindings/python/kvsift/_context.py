"""A device and its threads."""

import functools
import threading
from collections.abc import Callable
from typing import TypeAlias

from kvsift import _arguments
from kvsift._errors import Error
from kvsift._handle import Handle, create
from kvsift._library import NULL, CData, ffi, lib, new_struct, to_str

ParallelFor: TypeAlias = Callable[[int, Callable[[int], None]], object]


def instruction_sets() -> list[str]:
    """Lists the instruction sets that this processor can run, fastest first."""
    names: list[str] = []
    while name := lib.kvs_instruction_set(len(names)):
        names.append(to_str(name))
    return names


class Context(Handle):
    """A device and its threads.

    Args:
        device: "cpu".
        threads: Threads that work on a call; by default, the processors that the process may use.
        instruction_set: One of instruction_sets(); by default $KVSIFT_ISA, or else the fastest.
        parallel_for: Replaces the built-in threads. `parallel_for(count, task)` calls `task(i)`
            for each i in range(count), on any threads.
    """

    def __init__(
        self,
        device: str = "cpu",
        threads: int | None = None,
        *,
        instruction_set: str | None = None,
        parallel_for: ParallelFor | None = None,
    ) -> None:
        options = new_struct("kvs_context_options*")
        names = (
            _arguments.string("device", device),
            _arguments.string_option("instruction_set", instruction_set),
        )
        options.device, options.instruction_set = names
        options.threads = _arguments.positive_option("threads", threads)
        # Codecs and caches keep this object, and so the callback, alive after close().
        self._callback = NULL if parallel_for is None else _as_callback(parallel_for)
        options.parallel_for = self._callback
        self._owned = create(
            "kvs_context", lib.kvs_context_create, lib.kvs_context_destroy, options
        )
        self.device = device
        self.threads: int = lib.kvs_context_threads(self._owned)
        self.instruction_set = to_str(lib.kvs_context_instruction_set(self._owned))

    def __repr__(self) -> str:
        return (
            f"Context({self.device!r}, threads={self.threads}, "
            f"instruction_set={self.instruction_set!r})"
        )


_shared_context = functools.cache(Context)


def default_context() -> Context:
    """Returns the context of calls that name none. It is made when first needed."""
    if _shared_context().closed:
        _shared_context.cache_clear()
    return _shared_context()


def resolve(context: object) -> Context:
    if context is None:
        return default_context()
    if not isinstance(context, Context):
        raise _arguments.wrong_type("context", context, "a kvsift.Context or None")
    return context


def require_own(own: Context, context: object) -> None:
    """Checks a method's `context=`: an object cannot move to another context."""
    if context is not None and resolve(context) is not own:
        raise Error(
            "context is not the one that this object was made with; "
            "pass it to Cache(), Codec() or Index()"
        )


def _as_callback(parallel_for: ParallelFor) -> CData:
    if not callable(parallel_for):
        raise _arguments.wrong_type("parallel_for", parallel_for, "callable or None")

    def run_all(_: CData, count: int, task: CData, task_data: CData) -> None:
        # No exception can cross the library, so whatever the host does, each task runs exactly
        # once before this returns.
        locks = {index: threading.Lock() for index in range(count)}
        pending = set(locks)

        def run(index: int) -> None:
            with locks[index]:
                if index in pending:
                    pending.remove(index)
                    task(task_data, index)

        try:
            parallel_for(count, run)
        finally:
            for index in locks:
                run(index)

    return ffi.callback("kvs_parallel_for_fn", run_all)

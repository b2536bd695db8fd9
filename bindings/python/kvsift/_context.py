"""A device and its threads."""

import ctypes
import enum
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from kvsift import _arguments
from kvsift._current import current_stream
from kvsift._errors import Error
from kvsift._handle import Handle, create
from kvsift._library import NULL, CData, check, defer, ffi, lib, new_struct, to_str
from kvsift._location import HOST, Location, device_name, location

ParallelFor: TypeAlias = Callable[[int, Callable[[int], None]], object]

_defaults: dict[str, "Context"] = {}
_newest: weakref.WeakValueDictionary[Location, CData] = weakref.WeakValueDictionary()
_torch_thread_count: CData = None  # PyTorch's get_num_threads, once the default context follows it.


class Kernels(enum.IntFlag):
    """A GPU's families of fast kernels. General kernels stand in for one that is switched off."""

    PREFILL = lib.KVS_KERNELS_PREFILL
    DECODE = lib.KVS_KERNELS_DECODE
    HOPPER = lib.KVS_KERNELS_HOPPER
    SCAN = lib.KVS_KERNELS_SCAN
    INDEXER = lib.KVS_KERNELS_INDEXER
    LATENT = lib.KVS_KERNELS_LATENT
    GEMV = lib.KVS_KERNELS_GEMV


class Memory(NamedTuple):
    """A GPU's, in bytes."""

    free: int
    total: int


def instruction_sets() -> list[str]:
    """Lists the instruction sets that this processor can run, fastest first."""
    names: list[str] = []
    while name := lib.kvs_instruction_set(len(names)):
        names.append(to_str(name))
    return names


def host_memory() -> int:
    """Measures the most bytes that this process can use, within its limits and its cgroup's."""
    size = ffi.new("int64_t*")
    check(lib.kvs_host_memory(size))
    return int(size[0])


class Context(Handle):
    """A device and its threads.

    Args:
        device: "cpu"; "cuda" or "hip", optionally with a number as in "cuda:1"; or a torch.device.
            A GPU ignores the next three.
        threads: Threads that work on a call; by default, the processors that the process may use,
            within its cgroup's quota.
        instruction_set: One of instruction_sets(); by default $KVSIFT_ISA, or else the fastest.
        parallel_for: Replaces the built-in threads. `parallel_for(count, task)` calls `task(i)`
            for each i in range(count), on any threads.
        disabled_kernels: A GPU's fast kernels that are never to be launched.

    Attributes:
        device: Its name, with a GPU's number.
        failed_kernels: Those that the self-check switched off when a GPU's context was made.
    """

    def __init__(
        self,
        device: Any = "cpu",
        threads: int | None = None,
        *,
        instruction_set: str | None = None,
        parallel_for: ParallelFor | None = None,
        disabled_kernels: Kernels | int = 0,
    ) -> None:
        options = new_struct("kvs_context_options*")
        names = (
            _arguments.string("device", device_name(device)),
            _arguments.string_option("instruction_set", instruction_set),
        )
        options.device, options.instruction_set = names
        options.threads = _arguments.positive_option("threads", threads)
        options.disabled_kernels = _arguments.integer("disabled_kernels", disabled_kernels, 0)
        # Codecs and caches keep this object, and so the callback, alive after close().
        self._callback = NULL if parallel_for is None else _as_callback(parallel_for)
        options.parallel_for = self._callback
        self._owned = create(
            "kvs_context", lib.kvs_context_create, lib.kvs_context_destroy, options
        )
        info = self._device_info()
        self._location = location(info.type, info.id)
        _newest[self._location] = self._owned
        self.device = str(self._location)
        self.failed_kernels = Kernels(info.failed_kernels)
        self._most_threads: int = lib.kvs_context_threads(self._owned)
        self.instruction_set = to_str(lib.kvs_context_instruction_set(self._owned))

    @property
    def threads(self) -> int:
        """How many would work on this thread's next call."""
        owned = self._owned
        return self._most_threads if owned is None else int(lib.kvs_context_threads(owned))

    def check(self) -> None:
        """Waits for the current stream, and raises if a kernel has met bad contents.

        A GPU cannot refuse a NaN or a bad page id in its memory, as the CPU does. It skips them,
        and this reports each kind that it has met since the last check.
        """
        check(lib.kvs_context_check(self._pointer(), current_stream(self._location)))

    @property
    def memory(self) -> Memory:
        sizes = ffi.new("int64_t[2]")
        check(lib.kvs_context_get_memory(self._pointer(), sizes, sizes + 1))
        return Memory(*sizes)

    def _device_info(self) -> CData:
        info = new_struct("kvs_device_info*")
        check(lib.kvs_context_get_device_info(self._pointer(), info))
        return info

    def __repr__(self) -> str:
        return (
            f"Context({self.device!r}, threads={self.threads}, "
            f"instruction_set={self.instruction_set!r})"
        )


def default_context(device: Any = "cpu") -> Context:
    """Returns a device's context for calls that name none. It is made when first needed.

    Once kvsift has met a PyTorch tensor on the CPU, or kvsift.transformers has been imported, the
    CPU's runs on PyTorch's threads, within torch.get_num_threads().
    """
    name = device if type(device) is str else device_name(device)
    context = _defaults.get(name) if isinstance(name, str) else None
    if context is None or context._owned is None:
        context = Context(name)
        known = _defaults.get(context.device)  # "cuda" is "cuda:0".
        if known is not None and not known.closed:
            context = known
        _defaults[name] = _defaults[context.device] = context
        _move_default_to_torch()
    return context


def use_torch_threads() -> None:
    """Beside PyTorch's spinning threads, a pool of kvsift's own would slow both."""
    global _torch_thread_count
    if _torch_thread_count is None:
        # at::get_num_threads(), unlike OpenMP's own count, is right in a new thread too.
        if sys.platform == "win32":  # A DLL's symbols do not include its dependencies'.
            count = ctypes.CDLL("torch_cpu.dll")["?get_num_threads@at@@YAHXZ"]
        else:
            count = ctypes.CDLL(sys.modules["torch._C"].__file__)["_ZN2at15get_num_threadsEv"]
        address = ctypes.cast(count, ctypes.c_void_p).value
        _torch_thread_count = ffi.cast("kvs_thread_count_fn", address)
        _move_default_to_torch()


def _move_default_to_torch() -> None:
    owned = _defaults["cpu"]._owned if "cpu" in _defaults else None
    if owned is not None and _torch_thread_count is not None:
        check(lib.kvs_context_use_openmp(owned, _torch_thread_count))


def any_context(where: Location) -> CData:
    """For memory and copies. Making a context could break a capture, so any live one will do."""
    return _newest.get(where) or default_context(str(where))._pointer()


def resolve(context: object, where: Location = HOST) -> Context:
    """`where` is that of the call's arrays."""
    if context is None:
        return default_context() if where is HOST else default_context(str(where))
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
        # Whatever the host does, no task runs twice, or after this returns. The library itself
        # does the work of any that an exception leaves out.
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

    return ffi.callback("kvs_parallel_for_fn", run_all, onerror=_report_or_defer)


def _report_or_defer(kind: type[BaseException], failure: BaseException, traceback: Any) -> None:
    """The call has all its results in spite of a failure, but Ctrl-C must still stop the caller."""
    if isinstance(failure, Exception):
        sys.excepthook(kind, failure, traceback)
    else:
        defer(failure)

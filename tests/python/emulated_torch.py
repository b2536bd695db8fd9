"""Makes PyTorch's "cuda" device the emulated GPU, for as long as a block lasts.

A tensor there claims the device and lies in the emulator's memory. PyTorch's own operations run on
a copy on the host, in the order of the current stream and under a GPU's rules: they refuse a mix of
devices, and those that would make a GPU's host wait are counted. PyTorch's CUDA kernels, allocator
and graphs do not run.
"""

import contextlib
import functools
import types
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import kvsift
from kvsift._gpu_memory import Allocation, copy_to_gpu, copy_to_host
from kvsift._library import check, ffi, lib

_aten = torch.ops.aten
_ALLOCATIONS = {_aten.empty, _aten.empty_like, _aten.empty_strided, _aten.new_empty}
_INDEXING = {_aten.index, _aten.index_put, _aten.index_put_, _aten._index_put_impl_}
_READS = {_aten._local_scalar_dense, _aten.is_nonzero, _aten.equal, _aten.nonzero}
_IDLE_GUARD = """
#include <c10/core/impl/FakeGuardImpl.h>
C10_REGISTER_GUARD_IMPL(CUDA, c10::impl::FakeGuardImpl<c10::DeviceType::CUDA>)
"""


class _Storage:
    """Device memory, and the copy of it that PyTorch works on."""

    def __init__(self, where, tensor):
        self._where, self._host = where, tensor.untyped_storage()
        self._bytes = ffi.cast("char*", self._host.data_ptr())[0 : self._host.nbytes()]
        self.memory = Allocation(where, len(self._bytes))
        self.is_lent = False  # Until then, no kernel can have changed it.

    def download(self):
        if self.is_lent:
            copy_to_host(self._where, self.memory.address, self._bytes)

    def upload(self):
        copy_to_gpu(self._bytes, self._where, self.memory.address)


class OnGpu(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, inner, storage):
        tensor = torch.Tensor._make_wrapper_subclass(
            cls, inner.shape, inner.stride(), inner.storage_offset(), dtype=inner.dtype,
            device="cuda:0",
        )  # fmt: skip
        tensor.inner, tensor.home = inner, storage
        return tensor

    @classmethod
    def __torch_dispatch__(cls, *arguments, **options):
        raise RuntimeError("the emulated GPU is gone")

    def data_ptr(self):
        self.home.is_lent = True
        return self.home.memory.address + self.inner.storage_offset() * self.inner.itemsize

    def tolist(self):
        return self.cpu().tolist()

    def __repr__(self):
        return f"<emulated {self.dtype} tensor of shape {tuple(self.shape)}>"


class Gpu(TorchDispatchMode):
    """Attributes: waits: How many operations have made the host wait for the device."""

    def __init__(self, context):
        super().__init__()
        self.context, self.handle, self.waits = context, 0, 0
        self._graph_memory = None

    def __torch_dispatch__(self, operation, _, arguments=(), options=None):
        options, kind = dict(options or {}), operation.overloadpacket
        tensors = [x for x in tree_leaves((arguments, options)) if torch.is_tensor(x)]
        there = [x for x in tensors if isinstance(x, OnGpu)]
        target = options.get("device")
        stays = bool(there) if target is None else target.type == "cuda"
        if not there and not stays:
            return operation(*arguments, **options)
        if target is not None:
            options["device"] = torch.device("cpu")
        self._judge(kind, arguments, tensors, stays)
        if kind not in _ALLOCATIONS and not operation.is_view:
            for tensor in there:
                tensor.home.download()
        arguments, options = tree_map_only(OnGpu, lambda x: x.inner, (arguments, options))
        results = operation(*arguments, **options)

        def placed(result):
            if operation.is_view:
                return OnGpu(result, there[0].home) if there else result
            changed = [given for given in tensors if result is getattr(given, "inner", given)]
            if not changed and stays:
                changed = [OnGpu(result, _Storage(self.context._location, result))]
                if self._graph_memory is not None:
                    self._graph_memory.append(changed[0].home)
            if changed and changed[0].is_cuda and kind not in _ALLOCATIONS:
                changed[0].home.upload()
            return changed[0] if changed else result

        return tree_map_only(torch.Tensor, placed, results)

    def _judge(self, kind, arguments, tensors, stays):
        movable = [x for x in arguments[1] if x is not None] if kind in _INDEXING else []
        if kind in (_aten.copy_, _aten._to_copy):
            self.waits += not stays or (kind is _aten.copy_ and arguments[0].is_cpu)
            return
        by_mask = any(x.is_cuda and x.dtype == torch.bool for x in movable)
        self.waits += kind in _READS or by_mask
        hosts = [x for x in tensors if x.is_cpu and x.ndim and not any(x is y for y in movable)]
        if hosts and any(x.is_cuda for x in tensors):
            raise RuntimeError(f"{kind} expected all tensors to be on the same device")

    def synchronize(self, device=None):
        kvsift.Stream(self.context, self.handle).synchronize()

    def raw_stream(self, device):
        return self.handle

    def new_stream(self, handle=None, device=None):
        own = kvsift.Stream(self.context, handle)
        return types.SimpleNamespace(
            own=own, cuda_stream=own.handle, wait_stream=lambda other: own.wait(other.own)
        )

    @contextlib.contextmanager
    def stream(self, stream):
        before, self.handle = self.handle, stream.cuda_stream
        try:
            yield
        finally:
            self.handle = before

    def new_graph(self):
        graph = types.SimpleNamespace(memory=[])
        graph.replay = lambda: check(lib.kvs_graph_launch(graph.own, self._pointer()))
        return graph

    @contextlib.contextmanager
    def graph(self, graph):
        self.synchronize()
        made, context = ffi.new("kvs_graph**"), self.context._pointer()
        with self.stream(self.new_stream()):
            check(lib.kvs_graph_begin(context, self._pointer()))
            self._graph_memory = graph.memory
            try:
                yield
            finally:
                self._graph_memory = None
                check(lib.kvs_graph_end(context, self._pointer(), made))
        graph.own = ffi.gc(made[0], lib.kvs_graph_destroy)

    def _pointer(self):
        return ffi.cast("void*", self.handle)


@functools.cache
def _ignore_device_guards():
    """Gives "cuda" a guard that needs no driver. A CPU build of PyTorch has none to switch to."""
    if torch.backends.cuda.is_built():
        torch._C._ensureCUDADeviceGuardSet()
    else:
        from torch.utils.cpp_extension import load_inline  # It needs setuptools.

        load_inline(
            "idle_cuda_guard", _IDLE_GUARD, is_python_module=False, no_implicit_headers=True
        )


@contextlib.contextmanager
def emulating(context):
    """Yields the Gpu."""
    gpu = Gpu(context)
    cuda = {
        "_lazy_init": lambda: None,
        "is_available": lambda: True,
        "is_initialized": lambda: True,
        "is_current_stream_capturing": lambda: gpu._graph_memory is not None,
        "current_device": lambda: 0,
        "synchronize": gpu.synchronize,
        "Stream": gpu.new_stream,
        "ExternalStream": gpu.new_stream,
        "default_stream": lambda device=None: gpu.new_stream(0),
        "current_stream": lambda device=None: gpu.new_stream(gpu.handle),
        "stream": gpu.stream,
        "CUDAGraph": gpu.new_graph,
        "graph": gpu.graph,
    }
    _ignore_device_guards()
    with contextlib.ExitStack() as stack:
        for patch in (
            mock.patch.multiple(torch.cuda, **cuda),
            mock.patch.object(torch._C, "_cuda_getCurrentRawStream", gpu.raw_stream, create=True),
            mock.patch.object(
                torch.version, "hip", "emulated" if "hip" in context.device else None
            ),
            mock.patch.object(torch.__future__, "_overwrite_module_params_on_conversion", True),
            gpu,
        ):
            stack.enter_context(patch)
        stack.callback(torch._C._set_only_lift_cpu_tensors, torch._C._only_lift_cpu_tensors())
        torch._C._set_only_lift_cpu_tensors(True)
        yield gpu

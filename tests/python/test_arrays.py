"""Kinds, types and layouts of arrays."""

import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.testing._internal.two_tensor import TwoTensor

import kvsift
from kvsift._arrays import borrow
from kvsift._dlpack import tensor_in
from kvsift._library import ffi, lib
from tests.python.reference import KERNEL_ERROR, attention, qkv, relative_error


class Exporter:
    """An array of some other library, known only by DLPack."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class StandardArray(Exporter):
    """The same, with the array API's way to make another."""

    def __array_namespace__(self):
        return type(self)

    @classmethod
    def from_dlpack(cls, source):
        return cls(torch.from_dlpack(source))


class Labelled(Exporter):
    """The same, said to be in another kind of memory."""

    def __init__(self, array, device_type):
        self.array, self.device_type = array, device_type

    def __dlpack__(self, **options):
        capsule = self.array.__dlpack__()
        tensor_in(capsule).device.type = self.device_type
        return capsule

    def __dlpack_device__(self):
        return self.device_type, 0


def attend(q, k, v, **options):
    return kvsift.Cache(1, 2, 64, 100, "f32", "f32").sequence().attend(0, q, k, v, **options)


def read_only(x):
    return np.broadcast_to(x, x.shape)


def head_major(x):
    return np.ascontiguousarray(x.transpose(1, 0, 2)).transpose(1, 0, 2)


def misaligned(x):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


IN_PLACE = {
    "head-major": head_major,
    "read-only": read_only,
    "reversed": lambda x: x[::-1].copy()[::-1],
    "torch head-major": lambda x: torch.from_numpy(head_major(x)),
    "torch with an offset": lambda x: torch.from_numpy(np.concatenate([x, x], -1))[..., 64:],
    "torch with a gradient": lambda x: torch.from_numpy(x).requires_grad_(),
    "torch parameter": lambda x: torch.nn.Parameter(torch.from_numpy(x)),
    "other library": Exporter,
    "pinned by CUDA": lambda x: Labelled(x, lib.KVS_DEVICE_CUDA_HOST),
    "pinned by HIP": lambda x: Labelled(x, lib.KVS_DEVICE_HIP_HOST),
    "other library, read-only": lambda x: Exporter(read_only(x)),
}
COPIED = {
    "float64": np.float64,
    "column-major": np.asfortranarray,
    "big-endian": lambda x: x.astype(">f4"),
    "misaligned": misaligned,
    "torch float64": lambda x: torch.from_numpy(x).double(),
    "torch column-major": lambda x: torch.from_numpy(np.asfortranarray(x)),
    "torch lazily negated": lambda x: torch.from_numpy(-1j * x).conj().imag,
    "other library, column-major": lambda x: Exporter(np.asfortranarray(x)),
}


@pytest.mark.parametrize("layout", IN_PLACE | COPIED)
def test_every_layout_gives_the_same_answer(layout):
    inputs = qkv(0, 20)
    output = np.asarray(attend(*map((IN_PLACE | COPIED)[layout], inputs)))
    assert output.dtype == np.float32
    assert relative_error(output, attention(*inputs)[0]) < KERNEL_ERROR["f32"]


@pytest.mark.parametrize("layout", IN_PLACE)
def test_acceptable_layouts_are_not_copied(layout):
    given = IN_PLACE[layout](qkv(1, 20)[0])
    array = given.array if isinstance(given, Exporter) else given
    tensor = borrow("q", given)
    address = int(ffi.cast("uintptr_t", tensor.pointer.data)) + tensor.pointer.byte_offset
    assert address == (array.data_ptr() if torch.is_tensor(array) else array.ctypes.data)


@pytest.mark.parametrize("wrap", [lambda x: x, Exporter], ids=["torch", "other library"])
def test_bfloat16_is_not_copied(wrap):
    given = torch.zeros(5, 4, 64, dtype=torch.bfloat16).transpose(0, 1)
    tensor = borrow("q", wrap(given))
    address = int(ffi.cast("uintptr_t", tensor.pointer.data)) + tensor.pointer.byte_offset
    assert (address, tensor.pointer.dtype.code) == (given.data_ptr(), lib.KVS_TYPE_BFLOAT)


def test_views_of_one_address_are_told_apart():
    memory = torch.from_numpy(qkv(5, 4)[0]).half()
    k, v = qkv(6, 4)[1:]
    for q in (memory, memory.transpose(0, 1), memory[:2], memory.view(torch.bfloat16)):
        torch.testing.assert_close(attend(q, k, v), attend(q.contiguous().clone(), k, v))


class Doubled(torch.Tensor):
    """Its memory is real, but holds half of each value."""

    @classmethod
    def __torch_dispatch__(cls, operation, types, arguments=(), options=None):
        with torch._C._DisableTorchDispatch():
            return operation(*arguments, **(options or {}))


def freed(x):
    """As FSDP leaves a parameter between uses."""
    view = x.clone()[1]
    view.untyped_storage().resize_(0)
    return view


def faked(x):
    with FakeTensorMode() as mode:
        return mode.from_tensor(x)[1]


WITHOUT_MEMORY = {
    "wrapper": lambda call, x: call(TwoTensor(x, x.clone())[1]),
    "own operations": lambda call, x: call(x[1].as_subclass(Doubled)),
    "fake": lambda call, x: call(faked(x)),
    "meta": lambda call, x: call(x.to("meta")[1]),
    "freed": lambda call, x: call(freed(x)),
    "lazy zeros": lambda call, x: call(torch._efficientzerotensor(x.shape)[1]),
    "sparse": lambda call, x: call(x[1].to_sparse()),
    "vmap": lambda call, x: torch.vmap(call)(x),
    "grad": lambda call, x: torch.func.grad(lambda y: call(y[1]).sum())(x),
    "functionalize": lambda call, x: torch.func.functionalize(lambda y: call(y[1]))(x),
}


@pytest.mark.parametrize("kind", WITHOUT_MEMORY)
@pytest.mark.parametrize("role", ["k", "out", "mask"])
def test_a_tensor_without_memory_of_its_own_is_refused(kind, role):
    q, k, v = qkv(8, 20)
    arguments = {"q": q, "k": k, "v": v, "out": q.copy(), "mask": np.zeros((20, 20), np.float32)}
    pair = torch.from_numpy(np.stack([arguments[role]] * 2))
    with pytest.raises(kvsift.Error, match=rf"^{role}"):
        WITHOUT_MEMORY[kind](lambda x: kvsift.attention(**arguments | {role: x}), pair)


@pytest.mark.parametrize("kind", WITHOUT_MEMORY)
def test_a_sequence_refuses_it_among_plain_tensors_too(kind):
    q, k, v = map(torch.from_numpy, qkv(8, 20))
    with pytest.raises(kvsift.Error, match=r"^k"):
        WITHOUT_MEMORY[kind](lambda x: attend(q, x, v), torch.stack([k, k]))


class OnGpu(Exporter):
    def __dlpack__(self, **options):
        capsule = super().__dlpack__(**options)
        tensor_in(capsule).device.type = lib.KVS_DEVICE_CUDA
        return capsule


def test_another_librarys_array_on_a_gpu_is_refused():
    q, k, v = qkv(7, 1)
    with pytest.raises(kvsift.Error, match="q is on DLPack device type 2"):
        attend(OnGpu(q), k, v)


@pytest.mark.parametrize("wrap", [lambda x: x, StandardArray], ids=["torch", "other library"])
@pytest.mark.parametrize(
    ("name", "dtype"), [("f32", torch.float32), ("f16", torch.half), ("bf16", torch.bfloat16)]
)
def test_results_have_the_querys_kind_and_type(wrap, name, dtype):
    q, k, v = qkv(2, 20)
    query = torch.from_numpy(q).to(dtype)
    results = attend(wrap(query), k, v, return_lse=True)
    assert [type(result) for result in results] == [type(wrap(query))] * 2
    output, lse = (getattr(result, "array", result) for result in results)
    assert (output.dtype, lse.dtype) == (dtype, torch.float32)
    assert relative_error(output.float(), attention(query.float(), k, v)[0]) < KERNEL_ERROR[name]


def test_numpy_float16_comes_back_as_float16():
    assert attend(*map(np.float16, qkv(3, 2))).dtype == np.float16


def test_bfloat16_of_an_unknown_library_comes_back_as_numpy_float32():
    q, k, v = (torch.from_numpy(x).bfloat16() for x in qkv(4, 20))
    output = attend(Exporter(q), Exporter(k), Exporter(v))
    np.testing.assert_array_equal(output, attend(q, k, v).float().numpy(), strict=True)

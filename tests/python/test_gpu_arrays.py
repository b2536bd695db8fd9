"""A GPU without PyTorch: kvsift's own arrays, another library's, streams and graphs."""

import gc
import sys
import types

import numpy as np
import pytest

import kvsift
from kvsift import GpuArray, _dlpack
from tests.python.reference import KERNEL_ERROR, attention, gaussian, qkv, relative_error


@pytest.fixture(autouse=True)
def without_torch(gpu, monkeypatch):
    monkeypatch.delitem(sys.modules, "torch")


class Foreign:
    """An array of a library that works on a stream of its own, and is known only by DLPack."""

    def __init__(self, array, stream):
        self.array, self.stream, self.handed = array, stream, []

    def __dlpack__(self, *, stream, **options):
        self.handed.append(stream)
        with self.stream:
            return self.array.__dlpack__(stream=stream, **options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __array_namespace__(self):
        return self

    def from_dlpack(self, source):
        source.__dlpack__(stream=self.stream.handle)
        return Foreign(source, self.stream)


def foreign(gpu, *arrays):
    with kvsift.Stream(gpu) as stream:
        return [Foreign(GpuArray(array, gpu), stream) for array in arrays]


def test_a_context_describes_its_gpu(gpu):
    assert gpu.device in ("cuda:0", "hip:0")
    assert kvsift.default_context(gpu.device[:-2]) is gpu
    assert not gpu.failed_kernels
    assert 0 < gpu.memory.free <= gpu.memory.total
    off = kvsift.Kernels.DECODE | kvsift.Kernels.GEMV
    device = kvsift.Device.of(kvsift.Context(gpu.device, disabled_kernels=off))
    assert off in device.disabled_kernels
    assert device.name


@pytest.mark.parametrize(
    "index",
    [..., 1, (2, 1, 3), np.s_[::-1, None, 1:, ::2], np.s_[:0], np.s_[..., np.int64(-1)]],
    ids=str,
)
def test_views_are_numpys(gpu, index):
    values = gaussian(0, 3, 4, 5)
    np.testing.assert_array_equal(GpuArray(values, gpu)[index].numpy(), values[index], strict=True)


def test_arrays_are_written_in_place(gpu):
    array, other = GpuArray.empty((3, 4), gpu, "int32"), GpuArray([5, 6, 7, 8], gpu, np.int32)
    array[...] = 1
    array[1] = other
    array[2, 1:3] = [2, 3]
    assert array.tolist() == [[1, 1, 1, 1], [5, 6, 7, 8], [1, 2, 3, 1]]
    ties = [1 + 2**-8, 1 + 3 * 2**-8, np.nan, -np.inf]
    rounded = GpuArray(ties, gpu, "bfloat16").numpy()
    np.testing.assert_array_equal(rounded, [1, 1 + 2**-6, np.nan, -np.inf])


def test_an_export_describes_the_array_and_keeps_it_alive(gpu):
    array = GpuArray(gaussian(1, 4, 6), gpu, "bfloat16")[1:, ::2]
    capsule, address, device = array.__dlpack__(), array.address, array.__dlpack_device__()
    del array
    others = [GpuArray.empty((4, 6), gpu, "bfloat16") for _ in range(10)]
    assert all(other.address != address - 12 for other in others)
    tensor = _dlpack.tensor_in(capsule)
    assert (tensor.device.type, tensor.device.id) == device
    assert (list(tensor.shape[0:2]), list(tensor.strides[0:2])) == ([3, 3], [6, 2])
    assert (tensor.dtype.code, tensor.dtype.bits) == (4, 16)


def test_another_librarys_arrays_are_ordered_with_the_current_stream(gpu):
    inputs = qkv(2, 9)
    given = foreign(gpu, *inputs)
    with kvsift.Stream(gpu) as stream:
        output = kvsift.attention(*given, causal=True, sinks=[0.0, 1.0, 2.0, 3.0])
    assert [array.handed for array in given] == [[stream.handle]] * 3
    with output.stream:
        found = output.array.numpy()
    expected = attention(*inputs, sinks=[0, 1, 2, 3])[0]
    assert relative_error(found, expected) < KERNEL_ERROR["f32"]


def test_the_default_stream_has_dlpacks_number(gpu):
    scores, best = foreign(gpu, [3.0, 9.0, 1.0], np.zeros(1, np.float32))
    kvsift.gemv(GpuArray([[1.0, 1.0, 2.0]], gpu), scores, out=best)
    assert scores.handed == best.handed == [1 if "cuda" in gpu.device else 0]
    assert best.array.tolist() == [14]


def test_a_graph_asks_for_no_ordering_in_the_way_each_library_knows(gpu):
    matrix = GpuArray([[1.0, 1.0, 2.0]], gpu)
    scores, best = foreign(gpu, [3.0, 9.0, 1.0], np.zeros(1, np.float32))
    scores.stream.synchronize()
    jax_array = type("ArrayImpl", (Foreign,), {"__module__": "jaxlib._jax"})
    scores = jax_array(scores.array, scores.stream)
    kvsift.Graph(lambda: kvsift.gemv(matrix, scores, out=best), gpu).launch()
    assert (scores.handed, best.handed) == ([None], [-1])
    assert best.array.tolist() == [14]


def test_cupys_current_stream_is_followed(gpu, monkeypatch):
    stream = kvsift.Stream(gpu)
    cuda = types.SimpleNamespace(
        get_current_stream=lambda _: types.SimpleNamespace(ptr=stream.handle)
    )
    monkeypatch.setitem(sys.modules, "cupy", types.SimpleNamespace(cuda=cuda))
    assert kvsift.Stream.current(gpu).handle == stream.handle
    with kvsift.Stream(gpu) as inner:
        assert kvsift.Stream.current(gpu).handle == inner.handle != stream.handle


def test_a_stream_can_wait_for_another(gpu):
    first, second = kvsift.Stream(gpu), kvsift.Stream(gpu)
    with first:
        indices, _ = kvsift.top_k(GpuArray([[1.0, 7.0, 4.0, 9.0]], gpu), 2, lengths=3)
    second.wait(first)
    with second:
        assert indices.tolist() == [[1, 2]]


def test_a_cycle_of_garbage_frees_nothing_twice(gpu):
    context = kvsift.Context(gpu.device)
    cycle = [kvsift.Stream(context), GpuArray([1.0], context)]
    cycle.append(cycle)
    del context, cycle
    gc.collect()
    assert GpuArray([2.0], gpu).tolist() == [2]


def test_a_graph_keeps_what_it_recorded(gpu):
    x, codec = GpuArray.empty((3, 64), gpu), kvsift.Codec("fib4", 64, context=gpu)
    graph = kvsift.Graph(lambda: codec.encode(x), gpu)
    codec.close()
    gc.collect()
    for seed in range(2):
        x[...] = gaussian(seed, 3, 64)
        expected = kvsift.Codec("fib4", 64).encode(gaussian(seed, 3, 64))
        np.testing.assert_array_equal(graph.launch().numpy(), expected)


def test_one_graph_serves_every_batch(gpu):
    cache = kvsift.Cache(1, 2, 64, 512, "f32", "f32", context=gpu)
    a, b = cache.sequence(), cache.sequence()
    q, k, v = qkv(3, 66)
    a.append(0, GpuArray(k[:63], gpu), GpuArray(v[:63], gpu))
    inputs = [GpuArray.empty((2, heads, 64), gpu) for heads in (4, 2, 2)]
    step = cache.step(max_batch=2, max_keys=128)
    graph = kvsift.Graph(lambda: step.attend(0, *inputs), gpu)
    with pytest.raises(kvsift.Error, match="recorded a step"):
        graph.launch()
    for batch in ([a], [b, a], [a, b]):
        rows = [sequence.length() for sequence in batch]
        for target, source in zip(inputs, (q, k, v), strict=True):
            target[: len(rows)] = source[rows]
        with step.batch(batch):
            output = graph.launch()
        for found, row in zip(output.numpy(), rows, strict=False):
            expected = attention(q[row : row + 1], k[: row + 1], v[: row + 1])[0][0]
            assert relative_error(found, expected) < KERNEL_ERROR["f32"]
    np.testing.assert_array_equal(a.read(0)[0], k)


def test_a_recording_that_fails_leaves_the_gpu_working(gpu):
    sequence = kvsift.Cache(1, 1, 64, 128, context=gpu).sequence()
    rows = GpuArray(gaussian(4, 2, 1, 64), gpu)
    with pytest.raises(kvsift.Error, match="captur"):
        kvsift.Graph(lambda: sequence.append(0, rows, rows), gpu)
    sequence.append(0, rows, rows)
    assert sequence.length() == 2


def test_bad_contents_are_reported_by_the_next_check(gpu):
    sequence = kvsift.Cache(1, 1, 64, 128, context=gpu).sequence()
    rows = GpuArray(np.full((1, 1, 64), np.nan), gpu)
    sequence.append(0, rows, rows)
    kvsift.Stream.current(gpu).synchronize()
    with pytest.raises(kvsift.Error, match="finite"):
        gpu.check()
    gpu.check()


def zeros(gpu, *shape, dtype=None):
    return GpuArray(np.zeros(shape), gpu, dtype)


BAD_CALLS = {
    "device": lambda gpu: kvsift.gemv(np.zeros((2, 8), np.float32), zeros(gpu, 8)),
    "x .*device": lambda gpu: kvsift.gemv(
        zeros(gpu, 2, 8).numpy(), zeros(gpu, 8), context=kvsift.Context()
    ),
    "dtype float64": lambda gpu: kvsift.top_k(zeros(gpu, 4, dtype="float64"), 1),
    "must be int32 or int64": lambda gpu: kvsift.top_k(
        zeros(gpu, 1, 4), 1, zeros(gpu, 1, dtype="int8")
    ),
    "does not fit": lambda gpu: GpuArray.empty((2**40, 2**40), gpu),
    "memory": lambda gpu: GpuArray.empty((2**41,), gpu),
    "CPU's": lambda gpu: GpuArray([1], kvsift.Context()),
    "dtype is": lambda gpu: GpuArray([1], gpu, complex),
    "numbers": lambda gpu: GpuArray(["a"], gpu),
    "an index": lambda gpu: zeros(gpu, 4)[[1, 2]],
    "contiguous part": lambda gpu: zeros(gpu, 4).__setitem__(np.s_[::2], 1),
    "must fit": lambda gpu: zeros(gpu, 4).__setitem__(..., [1, 2]),
    "match": lambda gpu: zeros(gpu, 4).__setitem__(..., zeros(gpu, 5)),
    "must be contiguous": lambda gpu: zeros(gpu, 4, 4)[:, :2].reshape((8,)),
    "this stream is on": lambda gpu: kvsift.Stream(gpu).wait(kvsift.Stream(kvsift.Context())),
    "already": lambda gpu: kvsift.Graph(lambda: kvsift.Graph(list, gpu), gpu),
}


@pytest.mark.parametrize("cause", BAD_CALLS)
def test_bad_calls(gpu, cause):
    with pytest.raises(kvsift.Error, match=cause):
        BAD_CALLS[cause](gpu)
    assert GpuArray([1.0, 2.0], gpu).tolist() == [1, 2]

"""Every operation on PyTorch's GPU tensors, against the CPU or float64."""

import numpy as np
import pytest
import torch

import kvsift
from kvsift import EntryPages, Layer, Transform
from tests.python.gpus import on_gpu, on_host
from tests.python.reference import KERNEL_ERROR, attention, gaussian, qkv, relative_error

pytestmark = pytest.mark.usefixtures("no_waits")

Q, K, V = qkv(0, 200, q_heads=2, kv_heads=1)
POOL, TABLE = K[:192].reshape(3, 64, 1, 64), [[2, 0], [1, 0]]
ENTRIES, WEIGHTS = K[:32].reshape(4, 8, 64), gaussian(1, 3, 2)
SINKS, TURNS = [0.5, 2.0], [0.1, 0.01]


def paged(to, context):
    format = kvsift.PageFormat(1, 64, "f32", "f32", index=True, context=context)
    sealed = format.seal(to(POOL), to(POOL), sources=[1, 2])
    table = [[0, kvsift.SEALED_PAGE, kvsift.SEALED_PAGE + 1]]
    output, report = kvsift.paged_attention(
        to(Q[:1]), to(POOL), to(POOL), table, [192], format=format, sealed=sealed, budget=500,
        return_report="positions",
    )  # fmt: skip
    return output, report.tokens_read, *format.read(sealed, [1])


def cached(to, context):
    cache = kvsift.Cache(1, 1, 64, 512, "f32", "f32", index=True, context=context)
    a, b = cache.sequence(), cache.sequence()
    cache.append([a, b], 0, to(K), to(V), offsets=[0, 197, 200])
    q, k, v = to(Q[:3]), to(K[:3]), to(V[:3])
    dense, report = a.attend(0, q, budget=500, return_report=True)
    return (
        dense,
        report.sampled_share,
        a.attend(0, q, positions=[0, 70, 196], bias=[0.0, 1.0, -1.0]),
        a.attend(0, q, k, v, tree=[-1, 0, 0]),
        cache.attend([a.fork(), b], 0, q, k, v, offsets=[0, 1, 3], key_ranges=[[5, 198], [1, 9]]),
        *b.read(0, like=q),
    )


def entry_layers(to, context):
    layers = [Layer(1, 64, "f32", ratio=1, window=4), Layer(1, 64, "f32", ratio=4)]
    sequence = kvsift.Cache(layers, max_tokens=256, context=context).sequence()
    rows, q = to(gaussian(2, 11, 128)), to(Q[:3])
    sequence.compress(1, rows, rows, transform=Transform(norm=True, frequencies=TURNS))
    sequence.append(0, to(K[:8]))
    indices, scores = sequence.indexer_top_k(1, q, to(WEIGHTS), 2)
    layer_options = {"window_layer": 0, "entry_layer": 1, "indices": indices, "sinks": SINKS}
    return indices, scores, sequence.latent_attention(q, to(K[:3, 0]), **layer_options)


def own_entries(to, context):
    pages, state, rows = to(0 * ENTRIES), to(np.zeros((1, 8, 256), np.float32)), gaussian(3, 9, 128)
    kvsift.compress(to(rows), to(rows), None, [0], EntryPages(pages, [[2]]), state, ratio=4)
    codes = to(kvsift.Codec("fp4", 64).encode(ENTRIES))
    q, rest = (to(Q[:3]), to(WEIGHTS), [0, 1, 3]), ([3, 9, 12], codes, TABLE)
    entries = EntryPages(to(ENTRIES), TABLE)
    return (
        pages,
        kvsift.indexer_scores(*q, [2, 8], *rest, 16, format="fp4", f32_products=True),
        kvsift.latent_attention(q[0], [0, 1, 3], entries=entries, cutoff=[3, 9, 12]),
        Transform(norm=[2.0] * 64, frequencies=TURNS, hadamard=True)(q[0], [4, 5, 6]),
    )


def adapters(to, context):
    a, b = [to(K[:4, 0]), to(K[4:6, 0])], [to(V[:5, 0, :4]), to(V[:5, 0, 4:6])]
    x, y = to(Q[:3, 0]), to(gaussian(4, 3, 5))
    kvsift.lora(y, x, a, b, 2.0, [1, None, 0])
    return kvsift.lora(y, x, a, b, [1.0, 3.0], to(np.array([0, 0, -1]))), kvsift.gemv(a[0], x)


def planned(to, context):
    plan = kvsift.Plan(
        q_heads=2, kv_heads=1, head_dim=64, max_keys=200, keys="f32", context=context
    )
    inputs = to(Q[:1]), to(K), to(V)
    return plan.run(*inputs), plan.run(*inputs, workspace=plan.new_workspace())


def merged(to, context):
    parts = [kvsift.attention(to(Q[:2]), to(k), to(k), return_lse=True) for k in (K[:9], K[9:20])]
    return kvsift.merge_states(*map(list, zip(*parts, strict=True)))


# Each takes a function that puts an array on the device. Small arguments stay on the host.
CALLS = {
    "masks": lambda to, _: kvsift.attention(
        to(Q[:3]), to(K[:7]), to(V[:7]), mask=np.tri(3, 7, 4, bool), sinks=SINKS,
        alibi_slopes=torch.tensor([0.5, 0.25]), k_scale=0.5, return_lse=True,
    ),
    "ragged": lambda to, _: [
        kvsift.attention(to(Q[:5]), to(K[:9]), to(V[:9]), q_offsets=[0, 2, 5], kv_offsets=[0, 3, 9])
    ],
    "tables": lambda to, _: [
        kvsift.paged_attention(to(Q[:2]), to(POOL), to(POOL), TABLE, to(np.int16([70, 5])))
    ],
    "top-k": lambda to, _: kvsift.top_k(to(Q[:4, 0]), 5, lengths=[3, 64, 9, 0]),
    "one length": lambda to, _: kvsift.top_k(to(Q[:4, 0]), 5, lengths=7),
    "codec": lambda to, context: [kvsift.Codec("fib4", 64, context=context).encode(to(Q[:3]))],
}  # fmt: skip
CALLS |= {
    call.__name__: call
    for call in (paged, cached, entry_layers, own_entries, adapters, planned, merged)
}


@pytest.mark.parametrize("name", CALLS)
def test_results_stay_on_the_gpu_and_match_the_cpus(gpu, no_waits, name):
    given = []

    def to_host(array):
        given.append(array.copy())
        return array.copy()

    expected = CALLS[name](to_host, None)
    uploaded = iter(on_gpu(*given))
    with no_waits():
        results = CALLS[name](lambda _: next(uploaded), gpu)
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(on_host(result), wanted, rtol=1e-4, atol=1e-4, strict=True)


@pytest.mark.parametrize(("name", "dtype"), [("f16", torch.half), ("bf16", torch.bfloat16)])
def test_a_decode_step_keeps_the_type_and_does_not_wait(gpu, no_waits, name, dtype):
    q, k, v = on_gpu(Q[-1:], K, V, dtype=dtype)
    sequence = kvsift.Cache(1, 1, 64, 256, name, name, context=gpu).sequence()
    with no_waits():
        sequence.append(0, k[:-1], v[:-1])
        output = sequence.attend(0, q, k[-1:], v[-1:], sinks=q[0, :, 0])
    assert (output.dtype, output.device) == (dtype, q.device)
    expected = attention(*map(on_host, (q, k, v)), sinks=on_host(q)[0, :, 0])[0]
    assert relative_error(on_host(output), expected) < KERNEL_ERROR[name]


def test_an_index_follows_its_keys_and_files_cross_devices(gpu):
    (keys,) = on_gpu(K)
    index, on_cpu = kvsift.Index(keys), kvsift.Index(K)
    assert index.context is gpu
    assert index.to_bytes() == on_cpu.to_bytes()
    np.testing.assert_array_equal(index.entries().codes, on_cpu.entries().codes)
    np.testing.assert_allclose(index.gram, on_cpu.gram, atol=1e-6)
    loaded = kvsift.Index.load(on_cpu.to_bytes(), context=gpu)
    assert loaded.search(keys[42], 1)[0].tolist() == [[42]]
    assert relative_error(on_host(loaded.scores(keys[42])), on_cpu.scores(K[42])) < 0.03
    sequence = kvsift.Cache(1, 1, 64, 256).sequence()
    sequence.append(0, K, V)
    there = kvsift.Cache(1, 1, 64, 256, context=gpu).load(sequence.to_bytes())
    assert there.to_bytes() == sequence.to_bytes()
    assert there.publish(torch.arange(200, device="cuda")[None]) == 200


def test_calls_follow_pytorchs_stream_and_pytorch_follows_ours(gpu):
    (scores,) = on_gpu(Q[0])
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        assert kvsift.Stream.current(gpu).handle == side.cuda_stream
        assert kvsift.top_k(-scores, 1)[0].tolist() == Q[0].argmin(1, keepdims=True).tolist()
    with kvsift.Stream(gpu) as ours:
        assert torch.cuda.current_stream().cuda_stream == ours.handle != 0
        with torch.cuda.stream(side):
            assert kvsift.Stream.current(gpu).handle == side.cuda_stream
    assert kvsift.Stream.current(gpu).handle == torch.cuda.current_stream().cuda_stream == 0


def test_paged_attention_with_host_lists_replays_in_pytorchs_graph(gpu):
    q, pool, lengths = on_gpu(Q[:2], POOL, [1, 1])
    mask, graph = np.arange(127) != 2, torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = kvsift.paged_attention(q, pool, pool, TABLE, lengths, sinks=SINKS, mask=mask)
    for now in ([70, 5], [3, 127]):
        lengths.copy_(torch.tensor(now))
        graph.replay()
        wanted = kvsift.paged_attention(
            Q[:2], POOL, POOL, TABLE, now, sinks=SINKS, mask=mask[: max(now)]
        )
        assert relative_error(on_host(output), wanted) < KERNEL_ERROR["f32"]


@pytest.mark.parametrize("budget", [None, 500])
def test_a_step_replays_in_pytorchs_graph(gpu, no_waits, budget):
    cache = kvsift.Cache(2, 1, 64, 1024, "f32", "f32", index=True, context=gpu)
    a, b = cache.sequence(), cache.sequence()
    sources, inputs = on_gpu(Q, K, V), on_gpu(Q[:2], K[:2], V[:2])
    for layer in range(2):
        a.append(layer, sources[1][:190], sources[2][:190])
    step, graph = cache.step(max_batch=2, max_keys=256), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = [step.attend(layer, *inputs, budget=budget) for layer in range(2)]
    for batch in ([a], [b, a], [a, b]):
        rows = [sequence.length() for sequence in batch]
        with no_waits(), step.batch(batch):
            for target, source in zip(inputs, sources, strict=True):
                target[: len(rows)] = torch.stack([source[row] for row in rows])
            graph.replay()
        for found, row in zip(on_host(outputs[1]), rows, strict=False):
            expected = attention(Q[row : row + 1], K[: row + 1], V[: row + 1])[0][0]
            assert relative_error(found, expected) < KERNEL_ERROR["f32"]
    assert (a.length(1), b.length(1), cache.usage.sealed_pages) == (193, 2, 2)


def test_mixed_devices_are_refused_and_the_next_call_works(gpu):
    q, k, v = on_gpu(Q[:1], K[:4], V[:4])
    for cache, rows in (
        (kvsift.Cache(1, 1, 64, 64), k),
        (kvsift.Cache(1, 1, 64, 64, context=gpu), K),
    ):
        with pytest.raises(kvsift.Error, match=r"keys.*device"):
            cache.sequence().append(0, rows, rows)
    with pytest.raises(kvsift.Error, match=r"values.*device"):
        kvsift.attention(q, k, V[:4])
    with pytest.raises(kvsift.Error, match="float64"):
        kvsift.top_k(q[0].double(), 1)
    assert (
        relative_error(on_host(kvsift.attention(q, k, v)), attention(Q[:1], K[:4], V[:4])[0]) < 1e-5
    )

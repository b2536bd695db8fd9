"""Times PyTorch as kvsift_gpu_bench times kvsift, and prints a line of JSON for each result.

python -m tests.gpu.check.peers DEVICE SAMPLE_SECONDS KIND:ROWS:LENGTH:COPIES...
"""

import json
import statistics
import sys
import time
from collections.abc import Callable, Iterator

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import linear, scaled_dot_product_attention

Call = Callable[[int], object]
Contestants = Iterator[tuple[str, Call]]

QUERY_HEADS, KV_HEADS, INDEXER_HEADS, DIM = 32, 8, 64, 128
BACKENDS = {"flash": SDPBackend.FLASH_ATTENTION, "cuDNN": SDPBackend.CUDNN_ATTENTION}


def random(*shape: int) -> torch.Tensor:
    return torch.randn(shape, dtype=torch.bfloat16)


def attention(
    backend: SDPBackend, q: torch.Tensor, stores: list[torch.Tensor], *, causal: bool = False
) -> Call:
    def call(copy: int) -> torch.Tensor:
        k, v = stores[copy]
        with sdpa_kernel(backend):
            grouped = q.shape[1] != k.shape[1]
            return scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=grouped)

    return call


def decode(rows: int, length: int, copies: int) -> Contestants:
    stores = [random(2, rows, KV_HEADS, length, DIM) for _ in range(copies)]
    q = random(rows, QUERY_HEADS, 1, DIM)
    for name, backend in BACKENDS.items():
        yield name, attention(backend, q, stores)
        folded = q.view(rows, KV_HEADS, -1, DIM)
        yield f"{name}, the group as queries", attention(backend, folded, stores)


def prefill(rows: int, length: int, copies: int) -> Contestants:
    stores = [random(2, rows, length, KV_HEADS, DIM).transpose(2, 3) for _ in range(copies)]
    q = random(rows, length, QUERY_HEADS, DIM).transpose(1, 2)
    for name, backend in BACKENDS.items():
        yield name, attention(backend, q, stores, causal=True)


def gemv(rows: int, length: int, copies: int) -> Contestants:
    matrices, x = [random(rows, length) for _ in range(copies)], random(length)
    name = "hipBLAS" if torch.version.hip else "cuBLAS"
    yield f"{name}, mv", lambda copy: torch.mv(matrices[copy], x)
    yield f"{name}, linear", lambda copy: linear(x[None], matrices[copy])


def indexer(rows: int, length: int, copies: int) -> Contestants:
    entries = [random(length, DIM) for _ in range(copies)]
    q, weights = random(rows, INDEXER_HEADS, DIM), random(rows, 1, INDEXER_HEADS)
    yield "two products", lambda copy: weights @ (q @ entries[copy].T).relu_()


def top_k(rows: int, length: int, copies: int) -> Contestants:
    scores = [random(rows, length) for _ in range(copies)]
    yield "topk", lambda copy: torch.topk(scores[copy], min(length, 1024))


def replayed(call: Call, copies: int) -> Callable[[], object]:
    stream = torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        call(0)  # Lets the libraries choose and load their kernels.
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        for copy in range(copies):
            call(copy)
    return graph.replay


def median_seconds(call: Call, copies: int, sample_seconds: float) -> float:
    on_gpu = torch.get_default_device().type != "cpu"
    launch = replayed(call, copies) if on_gpu else lambda: [call(i) for i in range(copies)]
    wait = torch.cuda.synchronize if on_gpu else lambda: None

    def seconds_each(launches: int) -> float:
        wait()
        start = time.perf_counter()
        for _ in range(launches):
            launch()
        wait()
        return (time.perf_counter() - start) / (launches * copies)

    first = seconds_each(1)
    if sample_seconds == 0:
        return first
    launches = 1 + int(sample_seconds / (seconds_each(1) * copies))
    seconds_each(launches)
    return statistics.median(seconds_each(launches) for _ in range(9))


def say(**fields: object) -> None:
    print(json.dumps(fields), flush=True)


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


def main(device: str, sample_seconds: float, workloads: list[str]) -> None:
    if device != "cpu":
        if not torch.cuda.is_available():
            sys.exit(f"PyTorch {torch.__version__} sees no GPU")
        torch.cuda.set_device(device)
    torch.set_default_device(device)
    say(version=torch.__version__)
    kinds = {kind.__name__: kind for kind in (decode, prefill, gemv, indexer, top_k)}
    for workload in workloads:
        kind, *sizes = workload.split(":")
        rows, length, copies = map(int, sizes)
        try:
            for peer, call in kinds[kind](rows, length, copies):
                try:
                    seconds = median_seconds(call, copies, sample_seconds)
                    say(workload=workload, peer=peer, seconds=seconds)
                except RuntimeError as error:
                    say(workload=workload, peer=peer, skipped=first_line(error))
        except torch.OutOfMemoryError as error:
            say(workload=workload, peer="PyTorch", skipped=first_line(error))


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]), sys.argv[3:])

"""OpenVINO's paged attention, which openvino.genai uses. A variant is the cache's type."""

import math
import sys

import ml_dtypes
import numpy as np

from tests.bench.contestants.problem import Array, Prepared, Problem, aligned_copy
from tests.bench.timing import Call, layers_to_rotate

# The model converter sends telemetry when it is imported.
sys.modules.update(dict.fromkeys(("openvino.tools.ovc", "openvino_telemetry")))
import openvino as ov  # noqa: E402
from openvino import opset13 as ops  # noqa: E402

_PAGE = 32  # Tokens.
_PAGES_A_FILL = 32
_FIRST_POOL = 3  # Among the inputs.


def _compile(problem: Problem, cache: str, compute: str) -> ov.CompiledModel:
    heads = (problem.q_heads, problem.kv_heads, problem.kv_heads)
    rows = [ops.parameter([-1, count * problem.dim], getattr(ov.Type, compute)) for count in heads]
    pools = [ops.parameter([-1] * 4, ov.Type.dynamic) for _ in "kv"]
    tables = [ops.parameter([-1], np.int32) for _ in range(4)]
    longest = ops.parameter([], np.int32)

    def absent(dtype: type, axes: int = 1) -> ov.Node:
        return ov.op.Constant(ov.Type(dtype), ov.Shape([0] * axes), [])

    def scalar(value: float, dtype: type = np.int32) -> ov.Node:
        return ops.constant(np.array(value, dtype))

    inputs = [*rows, *pools, *tables, scalar(problem.dim**-0.5, np.float32)]
    inputs += [scalar(0), absent(np.float32), longest]  # No window and no ALiBi.
    # Nor scores, rotated pages, sparse prefill, sinks, eviction or trees.
    inputs += [absent(np.int32) for _ in range(3)] + [absent(np.float32), absent(np.float32)]
    inputs += [scalar(128), scalar(16), absent(np.float32, 4), scalar(0)]
    inputs += [absent(np.int32) for _ in range(4)] + [absent(np.uint8), absent(np.int32)]
    node = ov.op._PagedAttentionExtension([source.output(0) for source in inputs])
    for side in "kv":
        node.get_rt_info()[f"num_{side}_heads"] = problem.kv_heads
        node.get_rt_info()[f"{side}_head_size"] = problem.dim
    settings = {
        "INFERENCE_NUM_THREADS": problem.threads,
        "NUM_STREAMS": 1,
        "INFERENCE_PRECISION_HINT": compute,
        "KEY_CACHE_PRECISION": cache,
        "VALUE_CACHE_PRECISION": cache,
    }
    model = ov.Model([node.output(0)], [*rows, *pools, *tables, longest])
    return ov.Core().compile_model(model, "CPU", settings)


class _Attention:
    def __init__(self, problem: Problem, variant: str) -> None:
        self._compute = "bf16" if variant == "bf16" else "f32"
        if variant == "bf16" and "BF16" not in ov.Core().get_property(
            "CPU", "OPTIMIZATION_CAPABILITIES"
        ):
            sys.exit("it needs a processor with bf16 products")
        self.dtype = ml_dtypes.bfloat16 if variant == "bf16" else np.float32
        self._model = _compile(problem, variant, self._compute)
        self.pages = math.ceil(problem.tokens / _PAGE)
        self._layouts = [
            (ov.Shape([self.pages, *port.partial_shape.get_max_shape()[1:]]), port.element_type)
            for port in self._model.inputs[_FIRST_POOL : _FIRST_POOL + 2]
        ]

    def empty_pools(self) -> list[Array]:
        sizes = [math.prod(shape) * element.bitwidth // 8 for shape, element in self._layouts]
        return [aligned_copy(np.zeros(size, np.uint8)) for size in sizes]

    def call(self, pools: list[Array], qkv: list[Array], *tables: object) -> Call:
        """`tables`: past lengths, row offsets, pages, page offsets and the longest length."""
        rows = [aligned_copy(x.reshape(len(x), -1), self.dtype) for x in qkv]
        layouts = [(ov.Shape(x.shape), getattr(ov.Type, self._compute)) for x in rows]
        memory = [*rows, *pools]
        tensors = [
            ov.Tensor(x.view(np.uint8), *layout)
            for x, layout in zip(memory, layouts + self._layouts, strict=True)
        ]
        request = self._model.create_infer_request()
        for index, tensor in enumerate(
            tensors + [ov.Tensor(np.array(x, np.int32)) for x in tables]
        ):
            request.set_input_tensor(index, tensor)

        def infer(_bound_memory: object = memory) -> ov.InferRequest:
            ov._pyopenvino.InferRequest.infer(request, {}, True, False)  # Copies no output.
            return request

        return infer


def prepare(problem: Problem, variant: str) -> Prepared:
    attention = _Attention(problem, variant)
    pools = attention.empty_pools()
    # Only a call can write pages. Each page is a sequence of its own, which costs few products.
    past_pages = math.ceil(problem.past / _PAGE)
    for first in range(0, past_pages, _PAGES_A_FILL):
        count = min(_PAGES_A_FILL, past_pages - first)
        k, v = (x[first * _PAGE : (first + count) * _PAGE] for x in (problem.k, problem.v))
        q = np.zeros((len(k), problem.q_heads, problem.dim), np.float32)
        offsets = [*range(0, len(k), _PAGE), len(k)]
        pages = range(first, first + count)
        attention.call(pools, [q, k, v], [0] * count, offsets, pages, range(count + 1), _PAGE)()

    new, pages = problem.queries, attention.pages
    copies = layers_to_rotate(sum(pool.nbytes for pool in pools)) - 1 if new == 1 else 0
    layers = [pools, *([aligned_copy(pool) for pool in pools] for _ in range(copies))]
    qkv = [problem.q, problem.k[-new:], problem.v[-new:]]
    tables = ([problem.past], [0, new], range(pages), [0, pages], problem.tokens)
    return Prepared(
        [attention.call(layer, qkv, *tables) for layer in layers],
        lambda request: (
            request.get_output_tensor(0).data.view(attention.dtype).reshape(problem.q.shape)
        ),
    )

"""ONNX Runtime's GroupQueryAttention. A variant is the cache's type."""

import functools

import numpy as np
import onnxruntime
from onnx import helper

from tests.bench.contestants.problem import Array, Prepared, Problem, aligned_copy
from tests.bench.timing import layers_to_rotate

_FLOATS = {"f32": np.float32, "f16": np.float16}
# Bits, and a step near the best for a unit Gaussian.
_INTEGERS = {"int8": (8, 4 / 127), "int4": (4, 0.353)}


def _cache(tokens: Array, variant: str) -> Array:
    heads = tokens.swapaxes(0, 1)[None]
    if variant in _FLOATS:
        return aligned_copy(heads, _FLOATS[variant])
    bits, step = _INTEGERS[variant]
    largest = 2 ** (bits - 1) - 1
    codes = np.rint(heads / np.float32(step)).clip(-largest, largest).astype(np.int8)
    if bits == 4:
        nibbles = (codes + 8).view(np.uint8)
        return aligned_copy(nibbles[..., ::2] | nibbles[..., 1::2] << 4)
    return aligned_copy(codes)


def _element(array: Array) -> int:
    return helper.np_dtype_to_tensor_dtype(array.dtype)


def _outputs(inputs: dict[str, Array], output: Array) -> dict[str, Array]:
    """Past and present share a buffer, so that only the new rows are written."""
    return {"output": output, "present_k": inputs["past_k"], "present_v": inputs["past_v"]}


def _session(
    problem: Problem, variant: str, inputs: dict[str, Array], outputs: dict[str, Array]
) -> onnxruntime.InferenceSession:
    names = list(inputs)
    attributes = {"num_heads": problem.q_heads, "kv_num_heads": problem.kv_heads}
    if variant in _INTEGERS:
        names[-2:-2] = [""] * 5  # The optional inputs before the scales.
        attributes |= dict.fromkeys(("k_quant_type", "v_quant_type"), "PER_TENSOR")
        attributes["kv_cache_bit_width"] = _INTEGERS[variant][0]
    domain = "com.microsoft"
    node = helper.make_node("GroupQueryAttention", names, [*outputs], domain=domain, **attributes)
    ends = [
        [helper.make_tensor_value_info(name, _element(x), x.shape) for name, x in arrays.items()]
        for arrays in (inputs, outputs)
    ]
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid(domain, 1)]
    graph = helper.make_graph([node], "attention", *ends)
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = problem.threads
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def prepare(problem: Problem, variant: str) -> Prepared:
    onnxruntime.disable_telemetry_events()
    new = problem.queries
    inputs = {
        name: aligned_copy(x[-new:].reshape(1, new, -1), _FLOATS.get(variant, np.float32))
        for name, x in zip("qkv", (problem.q, problem.k, problem.v), strict=True)
    }
    inputs |= {"past_k": _cache(problem.k, variant), "past_v": _cache(problem.v, variant)}
    inputs |= {"last": np.int32([problem.tokens - 1]), "total": np.int32([problem.tokens])}
    if variant in _INTEGERS:
        inputs |= dict.fromkeys(("k_scale", "v_scale"), np.float32([_INTEGERS[variant][1]]))
    output = aligned_copy(inputs["q"])
    session = _session(problem, variant, inputs, _outputs(inputs, output))

    def run(binding: onnxruntime.IOBinding, _bound_memory: object) -> None:
        session.run_with_iobinding(binding)

    calls = []
    for layer in range(layers_to_rotate(2 * inputs["past_k"].nbytes) if new == 1 else 1):
        if layer > 0:
            inputs = inputs | {name: aligned_copy(inputs[name]) for name in ("past_k", "past_v")}
        binding = session.io_binding()
        ends = ((binding.bind_input, inputs), (binding.bind_output, _outputs(inputs, output)))
        for bind, arrays in ends:
            for name, x in arrays.items():
                bind(name, "cpu", 0, _element(x), x.shape, x.ctypes.data)
        calls.append(functools.partial(run, binding, inputs))
    return Prepared(calls, lambda _: output.reshape(problem.q.shape))

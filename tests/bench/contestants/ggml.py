"""ggml's CPU flash attention, for decode. A variant is the cache's type."""

import ctypes
import functools
import os
from typing import Any

import numpy as np

from tests.bench.contestants.problem import Array, Prepared, Problem, aligned_copy
from tests.bench.timing import layers_to_rotate


@functools.cache
def _shim() -> ctypes.CDLL:
    shim = ctypes.CDLL(os.environ["GGML_SHIM"])
    size, pointer, text = ctypes.c_int64, ctypes.c_void_p, ctypes.c_char_p
    signatures: list[tuple[Any, Any, list[Any]]] = [
        (shim.peer_row_bytes, size, [text, size]),
        (shim.peer_quantize, None, [text, pointer, size, size, pointer]),
        (shim.peer_new_pool, pointer, [size]),
        (shim.peer_new_step, pointer, [pointer, size, text, *[pointer] * 4, *[size] * 4]),
        (shim.peer_run_step, ctypes.c_int, [pointer]),
    ]
    for function, result, arguments in signatures:
        function.restype, function.argtypes = result, arguments
    return shim


def _quantize(type_name: bytes, array: Array) -> Array:
    """Returns `[heads, tokens, row_bytes]`: ggml is much faster with head-major K and V."""
    tokens, heads, dim = array.shape
    packed = np.empty((heads, tokens, _shim().peer_row_bytes(type_name, dim)), np.uint8)
    for head in range(heads):
        rows = np.ascontiguousarray(array[:, head])
        _shim().peer_quantize(type_name, rows.ctypes.data, tokens, dim, packed[head].ctypes.data)
    return packed


def _run(step: int, arrays: list[Array]) -> Array:
    if status := _shim().peer_run_step(step):
        raise RuntimeError(f"ggml failed with status {status}")
    return arrays[-1]


def prepare(problem: Problem, variant: str) -> Prepared:
    name = variant.encode()
    k, v = _quantize(name, problem.k), _quantize(name, problem.v)
    pool = _shim().peer_new_pool(problem.threads)
    sizes = (problem.q_heads, problem.kv_heads, problem.tokens, problem.dim)
    calls = []
    for _ in range(layers_to_rotate(2 * k.nbytes)):
        arrays = [aligned_copy(x) for x in (problem.q, k, v, problem.q)]  # The last is the output.
        pointers = [array.ctypes.data for array in arrays]
        step = _shim().peer_new_step(pool, problem.threads, name, *pointers, *sizes)
        if not step:
            raise MemoryError("no memory for ggml's graph")
        calls.append(functools.partial(_run, step, arrays))
    return Prepared(calls, lambda output: output)

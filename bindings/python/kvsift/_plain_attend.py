"""The short way to the library, for one sequence's plain PyTorch tensors on the CPU.

Between two layers' attention a model's weights sweep the processor's caches, so each function on
the way costs a few microseconds. Whatever needs converting or refusing is left to Batch.attend().
"""

import functools
import sys
from typing import Any

from kvsift._batch import Batch
from kvsift._context import use_torch_threads
from kvsift._library import NULL, CData, check, lib
from kvsift._location import HOST
from kvsift._options import Options
from kvsift._tensor import _descriptor, memory_of
from kvsift._types import FLOATS, Array, name_of


def attend_plainly(
    batch: Batch,
    layer: int,
    q: Array,
    k: Array,
    v: Array,
    options: Options,
    head_major: bool = False,
) -> Array | None:
    """Returns None, having done nothing, if this way will not do.

    If `head_major`, it takes one token's `[1, heads, 1, dim]` and gives `[1, 1, heads, dim]`.
    `k` and `v` may be None.
    """
    plain = getattr(sys.modules.get("torch"), "Tensor", None)
    if type(layer) is not int or not 0 <= layer < len(batch.layers) or batch.location is not HOST:
        return None
    inputs: list[tuple[CData, object]] = []
    given: Array
    try:
        for given in (q, k, v):
            if given is None and inputs:
                inputs.append((NULL, None))
            elif type(given) is plain and given.is_cpu and not given.is_neg():
                layout = given.dtype, given.shape, given.stride()
                inputs.append(_rows(*layout, memory_of(given), head_major))
            else:
                return None
        rows, heads = q.shape[0], q.shape[1]
        dim = batch.layers[layer].value_dim
        output = q.new_empty((1, 1, heads, dim) if head_major else (rows, heads, dim))
        written = _rows(q.dtype, (rows, heads, dim), (heads * dim, dim, 1), output.data_ptr())
    except (RuntimeError, ValueError):
        return None
    check(
        lib.kvs_batch_attend(
            batch.sequences, 1, NULL, layer, inputs[0][0], inputs[1][0], inputs[2][0],
            options.pointer, written[0], NULL,
        )
    )  # fmt: skip
    return output


@functools.lru_cache(maxsize=1024)
def _rows(
    dtype: Any, shape: Any, strides: Any, address: int, head_major: bool = False
) -> tuple[CData, object]:
    """Describes `[tokens, heads, dim]` floats, or raises ValueError."""
    use_torch_threads()
    if head_major:
        shape, strides = shape[:2] + shape[3:], strides[:2] + strides[3:]
    if name_of(dtype) not in FLOATS or len(shape) != 3 or strides[2] != 1:
        raise ValueError
    return _descriptor(name_of(dtype), shape, strides, address)

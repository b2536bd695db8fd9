"""Merges the ranks' partial states. A packed state is all its outputs, then its log-sum-exps."""

import math

import numpy as np

from kvsift._arrays import Array, Tensor, borrow
from kvsift._context import Context, resolve
from kvsift._errors import Error
from kvsift._library import NULL, check, lib
from kvsift.distributed._group import Floats, Group, resolve_group


def merge_states(
    output: Array, lse: Array, *, group: Group | None = None, context: Context | None = None
) -> tuple[Array, Array]:
    """Gives every rank the attention over all the ranks' keys. Give a sink to one rank only.

    Args:
        output: `[tokens, heads, dim]`, the attention over this rank's keys, from any call. A batch
            axis may come first.
        lse: Its log-sum-exp, in that shape less its last axis; minus infinity if there is no key.

    Returns:
        The output, of the given kind and type, and its float32 log-sum-exp.
    """

    def work() -> tuple[str, Floats, int]:
        resolve(context)._pointer()
        outputs, logs = as_floats("output", output), as_floats("lse", lse)
        if not 3 <= outputs.ndim <= 4:
            raise Error(f"output has shape {outputs.shape}, but must be [tokens, heads, dim]")
        if logs.shape != outputs.shape[:-1]:
            raise Error(f"lse has shape {logs.shape}, but must be {outputs.shape[:-1]}")
        text = f"merge_states() of shape {outputs.shape}"
        return text, np.append(outputs, logs), outputs.shape[-1]

    states, dim = resolve_group(group)._gather(work)
    return merged(states, output, dim, resolve(context))


def as_floats(name: str, array: Array) -> Floats:
    floats: Floats = borrow(name, array).to_float32().numpy()
    return floats


def unpacked(states: Floats, rows: int, heads: int, dim: int) -> tuple[Floats, Floats]:
    """Views `[parts, floats]` as `[parts, rows, heads, dim]` and `[parts, rows, heads]`."""
    shape, split = (len(states), rows, heads), rows * heads * dim
    return states[:, :split].reshape(*shape, dim), states[:, split:].reshape(shape)


def merged(states: Floats, like: Array, dim: int, context: Context) -> tuple[Array, Array]:
    """The results have the kind, the type and the leading axes of `like`."""
    model = borrow("q", like)
    leading = tuple(model.array.shape[:-1])
    flat = math.prod(leading[:-1]), leading[-1]
    output, lse = model.empty((*flat, dim)), model.empty(flat, "float32")
    parts = [Tensor(array, "float32") for array in unpacked(states, *flat, dim)]
    pointers = [tensor.pointer for tensor in (*parts, output, lse)]
    check(lib.kvs_merge_states(context._pointer(), *pointers, NULL))
    if len(leading) > 2:
        output, lse = output.reshaped((*leading, dim)), lse.reshaped(leading)
    return output.result(like), lse.result(like)

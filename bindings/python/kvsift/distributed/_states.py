"""Merges the ranks' partial states. A packed state is all its outputs, then its log-sum-exps."""

import math

import torch

from kvsift._arrays import borrow
from kvsift._context import Context, resolve
from kvsift._current import current_stream
from kvsift._errors import Error
from kvsift._library import check, lib
from kvsift._types import Array
from kvsift.distributed._floats import Floats, as_floats, require_on
from kvsift.distributed._group import Group, resolve_group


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

    def work() -> tuple[str, Floats, tuple[int, Context]]:
        outputs, logs = as_floats("output", output), as_floats("lse", lse)
        if not 3 <= outputs.ndim <= 4:
            raise Error(
                f"output has shape {tuple(outputs.shape)}, but must be [tokens, heads, dim]"
            )
        if logs.shape != outputs.shape[:-1]:
            raise Error(
                f"lse has shape {tuple(logs.shape)}, but must be {tuple(outputs.shape[:-1])}"
            )
        where = borrow("output", outputs).location
        merger = resolve(context, where)
        merger._pointer()
        require_on(merger._location, output=outputs, lse=logs)
        text = f"merge_states() of shape {tuple(outputs.shape)}"
        return text, torch.cat([outputs.flatten(), logs.flatten()]), (outputs.shape[-1], merger)

    states, (dim, merger) = resolve_group(group)._gather(work)
    return merged(states, output, dim, merger)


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
    parts = [borrow("states", array) for array in unpacked(states, *flat, dim)]
    pointers = [tensor.pointer for tensor in (*parts, output, lse)]
    check(lib.kvs_merge_states(context._pointer(), *pointers, current_stream(context._location)))
    if len(leading) > 2:
        output, lse = output.reshaped((*leading, dim)), lse.reshaped(leading)
    return output.result(like), lse.result(like)

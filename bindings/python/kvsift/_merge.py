"""Merges attention over separate sets of keys."""

import math

from kvsift._arrays import borrow
from kvsift._context import Context, resolve
from kvsift._current import current_stream
from kvsift._errors import Error
from kvsift._library import check, lib
from kvsift._location import HOST
from kvsift._tensor import Tensor
from kvsift._types import Array


def merge_states(
    outputs: Array | list[Array], lses: Array | list[Array], *, context: Context | None = None
) -> tuple[Array, Array]:
    """Gives the attention over all the parts' keys. Give a sink to one part only.

    Args:
        outputs: `[parts, tokens, heads, dim]`, or a list of the parts. A batch axis may come before
            the tokens.
        lses: Their natural log-sum-exps, in that shape less its last axis. A part with minus
            infinity is skipped, whatever its output holds.

    Returns:
        The output, of the parts' kind and type, and its float32 log-sum-exp.
    """
    parts, logs = _stacked("outputs", outputs), _stacked("lses", lses)
    if logs.type_name != "float32":
        logs = logs.to_float32("lses")
    shape = tuple(parts.array.shape)
    if not 4 <= len(shape) <= 5:
        raise Error(f"outputs has shape {shape}, but must be [parts, tokens, heads, dim]")
    if tuple(logs.array.shape) != shape[:-1]:
        raise Error(f"lses has shape {tuple(logs.array.shape)}, but must be {shape[:-1]}")
    output, lse = parts.empty(shape[1:]), parts.empty(shape[1:-1], "float32")
    tensors = [parts, logs, output, lse]
    if len(shape) == 5:
        flat = (shape[0], math.prod(shape[1:3]), *shape[3:])
        shapes = flat, flat[:-1], flat[1:], flat[1:-1]
        tensors = [tensor.reshaped(new) for tensor, new in zip(tensors, shapes, strict=True)]
    pointers = [tensor.pointer for tensor in tensors]
    context = resolve(context, parts.location)
    check(lib.kvs_merge_states(context._pointer(), *pointers, current_stream(context._location)))
    like = outputs[0] if isinstance(outputs, (list, tuple)) else outputs
    return output.result(like), lse.result(like)


def _stacked(name: str, given: Array | list[Array]) -> Tensor:
    if not isinstance(given, (list, tuple)):
        return borrow(name, given)
    if not given:
        raise Error(f"{name} is an empty list, which gives the result no shape")
    parts = [borrow(f"{name}[{i}]", part) for i, part in enumerate(given)]
    forms = [
        f"a {part.type_name} {type(part.array).__name__} of shape {tuple(part.array.shape)}"
        + ("" if part.location is HOST else f" on {part.location}")
        for part in parts
    ]
    stack = parts[0].empty((len(parts), *parts[0].array.shape))
    for i, part in enumerate(parts):
        if forms[i] != forms[0]:
            raise Error(f"{name}[{i}] is {forms[i]}, but {name}[0] is {forms[0]}")
        stack.array[i] = part.array
    return stack

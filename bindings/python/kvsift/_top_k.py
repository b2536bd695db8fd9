"""Exact top-k."""

import numpy as np

from kvsift import _arguments
from kvsift._arrays import borrow, borrow_integers, float64_view
from kvsift._context import Context, resolve
from kvsift._current import current_stream
from kvsift._errors import Error
from kvsift._library import NULL, check, lib
from kvsift._location import HOST
from kvsift._tensor import Tensor
from kvsift._types import Array


def top_k(
    scores: Array, k: int, lengths: Array | None = None, *, context: Context | None = None
) -> tuple[Array, Array]:
    """Finds the k largest scores of each row, largest first.

    Ties go to the lower index, and NaN is never chosen. Places that a row cannot fill get index -1
    and value minus infinity.

    Args:
        scores: `[rows, columns]` or `[columns]` floats. On the CPU, float64 is compared
            without rounding, at the cost of a second pass. A GPU refuses it.
        k: May be 0, or exceed a row's length.
        lengths: How many columns of each row count: one integer for each, or one for all.

    Returns:
        `[rows, k]` or `[k]` int64 indices, and values: float64 for float64 scores, else float32.
    """
    k = _arguments.integer("k", k, 0)
    given = borrow("scores", scores)
    shape = tuple(given.array.shape)
    if len(shape) not in (1, 2):
        raise Error(f"scores has shape {shape}, but must be [rows, columns] or [columns]")
    rows = shape[0] if len(shape) == 2 else 1
    matrix = given.reshaped((rows, shape[-1]))
    counts = None if lengths is None else given.beside(_borrow_lengths(lengths, rows))
    context, exact = resolve(context, given.location), float64_view(scores)
    indices, values = given.empty((rows, k), "int64"), given.empty((rows, k), "float32")
    check(
        lib.kvs_top_k(
            context._pointer(),
            matrix.pointer,
            NULL if counts is None else counts.pointer,
            indices.pointer,
            values.pointer,
            current_stream(context._location),
        )
    )
    if exact is not None:
        values = _undo_rounding(exact.reshape(rows, shape[-1]), matrix, counts, indices)
    if len(shape) == 1:
        indices, values = indices.reshaped((k,)), values.reshaped((k,))
    return indices.result(scores), values.result(scores)


def _borrow_lengths(lengths: Array, rows: int) -> Tensor:
    counts = borrow_integers("lengths", lengths)
    if counts.array.ndim:
        return counts
    copies = counts.empty((rows,))
    copies.array[...] = counts.array if counts.location is HOST else counts.numpy().item()
    return copies


def _undo_rounding(exact: Array, rounded: Tensor, counts: Tensor | None, indices: Tensor) -> Tensor:
    """Corrects indices that were chosen from float64 scores as float32, and returns their values.

    Rounding creates ties but keeps the order, so every true winner rounds to at least the score of
    the last one chosen. Only those need sorting.
    """
    values = indices.empty(tuple(indices.array.shape), "float64")
    values.numpy().fill(-np.inf)
    for row, (chosen, best) in enumerate(zip(indices.numpy(), values.numpy(), strict=True)):
        if found := np.count_nonzero(chosen >= 0):
            coarse = rounded.numpy()[row, : None if counts is None else counts.numpy()[row]]
            contenders = np.flatnonzero(coarse >= coarse[chosen[found - 1]])
            order = np.argsort(-exact[row, contenders], kind="stable")
            chosen[:found] = contenders[order[:found]]
            best[:found] = exact[row, chosen[:found]]
    return values

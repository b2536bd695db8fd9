"""Matrix-vector products and low-rank adapters."""

import numbers
from typing import Any

import numpy as np

from kvsift import _arguments
from kvsift._arrays import borrow, borrow_integers, borrow_output
from kvsift._context import Context, resolve
from kvsift._current import current_stream
from kvsift._errors import Error
from kvsift._library import NULL, CData, check, ffi, lib, new_struct
from kvsift._location import HOST
from kvsift._tensor import Tensor
from kvsift._types import Array


def gemv(
    a: Array,
    x: Array,
    out: Array | None = None,
    accumulate: bool = False,
    *,
    context: Context | None = None,
) -> Array:
    """Computes `A x` for each row of x, summing in float32.

    Args:
        a: `[outputs, inputs]` floats, with any row stride, or the transpose of such a matrix.
        x: `[inputs]` or `[rows, inputs]` floats. Up to 16 rows share one reading of a.
        out: `[outputs]` or `[rows, outputs]` floats to write to.
        accumulate: Add to `out`.

    Returns:
        `out`, or a new array of x's kind and type.
    """
    flags = lib.KVS_GEMV_ACCUMULATE if _arguments.boolean("accumulate", accumulate) else 0
    if accumulate and out is None:
        raise Error("accumulate is True, but there is no out to add to")
    matrix, vectors = _borrow_matrix("a", a), borrow("x", x)
    shape = (*vectors.array.shape[:-1], matrix.array.shape[0])
    if vectors.array.ndim not in (1, 2):
        raise Error(f"x has {vectors.array.ndim} axes, but must be [inputs] or [rows, inputs]")
    y = vectors.empty(shape) if out is None else borrow_output("out", out)
    if tuple(y.array.shape) != shape:
        raise Error(f"out has shape {tuple(y.array.shape)}, but must be {shape}")
    context = resolve(context, vectors.location)
    outputs = y.pointer, current_stream(context._location)
    check(lib.kvs_gemv(context._pointer(), matrix.pointer, vectors.pointer, flags, *outputs))
    return y.result(x) if out is None else out


def lora(
    y: Array,
    x: Array,
    a: Array,
    b: Array,
    alpha: Any = None,
    ids: Array | None = None,
    *,
    context: Context | None = None,
) -> Array:
    """Adds `(alpha / rank) B (A x)` to y in place, and returns y.

    With `ids`, a and b are lists of adapters' matrices, whose ranks may differ, or arrays that
    stack them. Only the adapters that some row names are read.

    Args:
        y: `[outputs]` or `[rows, outputs]` floats.
        x: `[inputs]` or `[rows, inputs]` floats.
        a: `[rank, inputs]` floats, with a rank of 1 to 512.
        b: `[outputs, rank]` floats.
        alpha: A number, or None for a scale of 1. With `ids`, it may be a list of one for each
            adapter.
        ids: Each row's adapter; -1, or None in a list, leaves the row as it is.
    """
    outputs, inputs = borrow_output("y", y), borrow("x", x)
    if ids is None:
        count, rows, named = 1, None, {0: _Adapter("", a, b, alpha)}
    else:
        count, rows = _count_adapters(a, b, alpha), _borrow_ids(ids)
        alphas = [alpha] * count if alpha is None or _arguments.is_scalar(alpha) else alpha
        if rows.location is HOST:
            used = {i for i in rows.numpy().ravel().tolist() if 0 <= i < count}
        else:  # Reading the ids would wait for the GPU.
            used = {i for i in range(count) if a[i] is not None}
        named = {i: _Adapter(f"[{i}]", a[i], b[i], alphas[i]) for i in used}
        rows = inputs.beside(rows)
    context = resolve(context, inputs.location)
    slots = ffi.new("kvs_adapter*[]", count)
    for index, adapter in named.items():
        slots[index] = adapter.struct
    check(
        lib.kvs_lora(
            context._pointer(),
            slots,
            count,
            NULL if rows is None else rows.pointer,
            inputs.pointer,
            outputs.pointer,
            current_stream(context._location),
        )
    )
    return y


class _Adapter:
    """A `kvs_adapter`, and the tensors that it points to."""

    def __init__(self, subscript: str, a: Array, b: Array, alpha: Any) -> None:
        self._a, self._b = _borrow_matrix(f"a{subscript}", a), _borrow_matrix(f"b{subscript}", b)
        self.struct: CData = new_struct("kvs_adapter*")
        self.struct.a, self.struct.b = self._a.pointer, self._b.pointer
        rank = self._a.array.shape[0]
        self.struct.alpha = rank if alpha is None else _number(f"alpha{subscript}", alpha)


def _number(name: str, value: Any) -> float:
    if getattr(value, "ndim", None) == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise _arguments.wrong_type(name, value, "a number or None")
    return float(_arguments.integer(name, value) if isinstance(value, int) else value)


def _is_transposed_on_host(array: Array) -> bool:
    if isinstance(array, np.ndarray):
        return array.ndim == 2 and array.strides[0] == array.itemsize
    on_host = getattr(array, "is_cpu", False) and str(array.layout) == "torch.strided"
    return bool(on_host and array.ndim == 2 and array.stride(0) == 1)


def _borrow_matrix(name: str, array: Array) -> Tensor:
    matrix = borrow(name, array, any_stride=_is_transposed_on_host(array))
    if matrix.array.ndim != 2:
        raise Error(f"{name} has shape {tuple(matrix.array.shape)}, but must have two axes")
    return matrix


def _borrow_ids(ids: Array) -> Tensor:
    if isinstance(ids, (list, tuple)):
        ids = [lib.KVS_NO_ADAPTER if one is None else one for one in ids]
    return borrow_integers("ids", [ids] if isinstance(ids, (int, np.integer)) else ids)


def _count_adapters(a: Any, b: Any, alpha: Any) -> int:
    lists = {"a": (a, 3), "b": (b, 3)}
    if alpha is not None and not _arguments.is_scalar(alpha):
        lists["alpha"] = (alpha, 1)
    for name, (entries, axes) in lists.items():
        if not isinstance(entries, (list, tuple)) and getattr(entries, "ndim", None) != axes:
            raise Error(
                f"with ids, {name} must be a list or a {axes}-D array, one for each adapter"
            )
        if len(entries) != len(a):
            raise Error(f"{name} has {len(entries)} adapters, but a has {len(a)}")
    return len(a)

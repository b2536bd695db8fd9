"""The arguments of a call on entries."""

from typing import Any

from kvsift._arrays import borrow, borrow_float32, borrow_integers
from kvsift._errors import Error
from kvsift._library import NULL, CData, check
from kvsift._tensor import Tensor
from kvsift._types import Array


class Loans:
    """Keeps what a call's structs point to alive. Small arguments go to the device of `rows`."""

    def __init__(self, rows: Tensor) -> None:
        self._rows = rows
        self._held: list[object] = []
        self._has_row_offsets = False

    def hold(self, value: Any) -> Any:
        self._held.append(value)
        return value

    def pointer(self, tensor: Tensor | None) -> CData:
        return NULL if tensor is None else self.hold(tensor).pointer

    def floats(self, name: str, array: Array | None) -> CData:
        return NULL if array is None else self.pointer(borrow(name, array))

    def integers(self, name: str, array: Array | None) -> CData:
        if array is None:
            return NULL
        tensor = borrow_integers(name, array)
        return self.pointer(self._rows.beside(tensor.with_axes(1)))

    def row_offsets(self, offsets: Array | None) -> CData:
        self._has_row_offsets = True
        return self.integers("row_offsets", offsets)

    def float32(self, name: str, array: Array | None, unit: str) -> CData:
        if array is None:
            return NULL
        return self.pointer(self._rows.beside(borrow_float32(name, array, unit)))

    def check(self, error: CData) -> None:
        """Raises what a C call returned, with Python's name for its offsets."""
        try:
            check(error)
        except Error as failure:
            if self._has_row_offsets and str(failure).startswith("offsets"):
                raise Error(f"row_{failure}", failure.code) from None
            raise


def shape_of(name: str, tensor: Tensor, *axes: str) -> tuple[int, ...]:
    shape = tuple(tensor.array.shape)
    if len(shape) != len(axes):
        raise Error(f"{name} has shape {shape}, but must be [{', '.join(axes)}]")
    return shape

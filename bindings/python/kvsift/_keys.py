"""Describes keys and values that lie in the caller's arrays."""

from kvsift import _arguments
from kvsift._arrays import borrow, borrow_float32, borrow_integers
from kvsift._errors import Error
from kvsift._library import PAGE_TOKENS, CData, ffi, new_struct
from kvsift._location import HOST
from kvsift._marks import Rope, borrow_position_offsets, borrow_slot_masks
from kvsift._page_format import PageFormat, token_major
from kvsift._sparse import Listed
from kvsift._tensor import Tensor
from kvsift._types import BYTES, FLOATS, FP8, Array

_POINTER = ffi.typeof("kvs_keys*")
_EMPTY = new_struct("kvs_keys*")[0]
_STORED = (*FLOATS, FP8)


class Keys:
    """The `kvs_keys*` of one call, and the tensors that it points to.

    kvsift.attention() and kvsift.paged_attention() describe the arguments.

    Attributes:
        count: The number of sequences.
    """

    __slots__ = ("_held", "_keys", "count", "format", "lengths", "pointer", "table", "value_dim")

    def __init__(
        self,
        k: Array,
        v: Array | None,
        q_offsets: Array | None = None,
        kv_offsets: Array | None = None,
        lengths: Array | None = None,
        k_scale: Array | None = None,
        v_scale: Array | None = None,
        value_dim: object = None,
        page_table: Array | None = None,
        head_major: object = False,
        format: object = None,
        sealed: Array | None = None,
        layer: object = None,
        slot_masks: Array | None = None,
        position_offsets: Array | None = None,
        rope: object = None,
    ) -> None:
        described = ffi.new(_POINTER, _EMPTY)
        self.pointer: CData = described
        self._held: list[object] = []
        swaps = head_major is not False and _arguments.boolean("head_major", head_major)

        self._keys = keys = self._stored("k", k, k_scale, swaps)
        described.keys = keys.pointer
        shape = keys.array.shape
        if k_scale is not None:
            described.key_scales = self._scales("k_scale", k_scale, len(shape) - 1, swaps)
        if v_scale is not None:
            described.value_scales = self._scales("v_scale", v_scale, len(shape) - 1, swaps)

        self.count = shape[0] if len(shape) == 4 else 1
        self.table = None
        if page_table is not None:
            self.table = table = borrow_integers("page_table", page_table).with_axes(2)
            described.page_table = self._hold(table)
            self.count = table.array.shape[0]
        name = "kv_offsets"
        if kv_offsets is None and q_offsets is not None and len(shape) == 3:
            name, kv_offsets = "q_offsets", q_offsets
        if kv_offsets is not None:
            offsets = borrow_offsets(name, kv_offsets)
            described.offsets = self._hold(offsets)
            self.count = offsets.array.shape[0] - 1
        self.lengths = None
        if lengths is not None:
            self.lengths = borrow_integers("lengths", lengths).with_axes(1)
            described.lengths = self._hold(self.lengths)

        self.format = None
        if format is not None:
            if not isinstance(format, PageFormat):
                raise _arguments.wrong_type("format", format, "a kvsift.PageFormat or None")
            self.format = format
            described.format = owned = format._pointer()
            self._held.append(owned)  # So that closing it in another thread is harmless.
            if v is None and value_dim is None:
                value_dim = format.value_dim
        if sealed is not None:
            self._held.append(pool := borrow("sealed", sealed, BYTES))
            described.sealed = pool.pointer
        if layer is not None:
            described.layer = _arguments.integer("layer", layer, 0)
        if slot_masks is not None:
            described.slot_masks = self._hold(borrow_slot_masks(slot_masks).with_axes(2))
        if position_offsets is not None:
            turns = borrow_position_offsets(position_offsets)
            described.position_offsets = self._hold(turns.with_axes(2))
        if rope is not None:
            if not isinstance(rope, Rope):
                raise _arguments.wrong_type("rope", rope, "a kvsift.Rope or None")
            described.rope = rope._pointer
            self._held.append(rope)

        if v is None:
            if value_dim is None:
                raise Error("v is None, so value_dim must say how many channels of k are values")
            self.value_dim = _arguments.integer("value_dim", value_dim, 1, shape[-1])
        else:
            values = self._stored("v", v, v_scale, swaps)
            described.values = values.pointer
            self.value_dim = values.array.shape[-1]
            if (
                value_dim is not None
                and _arguments.integer("value_dim", value_dim) != self.value_dim
            ):
                raise Error(f"value_dim is {value_dim}, but v has {self.value_dim} channels")

    def _hold(self, small: Tensor) -> CData:
        """The struct does not keep what it points to alive; this object does."""
        self._held.append(tensor := self._keys.beside(small))
        return tensor.pointer

    def restrict(self, listed: Listed, queries: Tensor) -> None:
        """Leaves the queries only the listed positions."""
        positions, bias = listed.tensors(queries)
        self.pointer.positions = self._hold(positions)
        if bias is not None:
            self.pointer.bias = self._hold(bias)

    def longest(self) -> int:
        """Bounds the paged sequences' lengths, without reading a GPU's memory."""
        if self.lengths is not None and self.lengths.location is HOST:
            return int(self.lengths.numpy().max(initial=0))
        return 0 if self.table is None else int(self.table.array.shape[-1]) * PAGE_TOKENS

    def _stored(self, name: str, array: Array, scale: Array | None, head_major: bool) -> Tensor:
        tensor = borrow(name, array, _STORED if scale is None else _STORED + BYTES, True)
        if tensor.type_name == "uint8":  # How engines hold fp8 where their arrays lack the type.
            tensor = type(tensor)(tensor.array, FP8)
        if head_major:
            tensor = token_major(name, tensor)
        elif not 3 <= tensor.array.ndim <= 4:
            raise Error(
                f"{name} has shape {tuple(tensor.array.shape)}, but must be [tokens, heads, dim], "
                "with or without a leading axis of sequences or pages"
            )
        self._held.append(tensor)
        return tensor

    def _scales(self, name: str, scale: Array, axes: int, head_major: bool) -> CData:
        factors = borrow_float32(name, scale, "vector", any_stride=True).with_axes(axes)
        return self._hold(factors.swapped(1, 2) if head_major else factors)


def borrow_offsets(name: str, offsets: Array) -> Tensor:
    tensor = borrow_integers(name, offsets)
    shape = tensor.array.shape
    if len(shape) != 1 or not shape[0]:
        raise Error(f"{name} has shape {tuple(shape)}, but must be [sequences + 1]")
    return tensor

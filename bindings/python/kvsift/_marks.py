"""What the entries of a caller's page table may carry: slot masks, and offsets for RoPE."""

import numpy as np

from kvsift import _arguments
from kvsift._arrays import borrow, borrow_integers, from_list
from kvsift._errors import Error
from kvsift._library import CData, ffi, lib, new_struct
from kvsift._location import HOST
from kvsift._tensor import Tensor
from kvsift._types import Array

_INT32 = np.iinfo(np.int32)


class Rope:
    """How a layer's rotary position embedding turns its keys, for a shift or `position_offsets`.

    One more position turns pair i by the angle `a = frequencies[i]`, which maps (x, y) to
    `(x cos a - y sin a, x sin a + y cos a)`.

    Args:
        frequencies: `[pairs]` on the host, in radians a position. They are copied as float64.
        interleaved: Pair i is channels `start + 2 * i` and the next. Otherwise it is `start + i`
            and `start + i + pairs`.
        start: The first channel that turns.
    """

    __slots__ = ("_frequencies", "_pointer")

    def __init__(self, frequencies: Array, interleaved: bool = False, start: int = 0) -> None:
        listed = frequencies.tolist() if hasattr(frequencies, "tolist") else frequencies
        angles = from_list("frequencies", listed, "one number for each pair", np.float64)
        if angles.ndim != 1 or not angles.size:
            raise Error(f"frequencies has shape {angles.shape}, but must be [pairs]")
        self._frequencies: CData = ffi.new("double[]", angles.tolist())
        self._pointer: CData = new_struct("kvs_rope*")
        self._pointer.frequencies = self._frequencies
        self._pointer.frequency_count = angles.size
        self._pointer.start = _arguments.integer("start", start, 0)
        if _arguments.boolean("interleaved", interleaved):
            self._pointer.flags = lib.KVS_ROPE_INTERLEAVED

    def __repr__(self) -> str:
        rope = self._pointer
        pairs = "interleaved pairs" if rope.flags else "pairs"
        return f"<Rope of {rope.frequency_count} {pairs} from channel {rope.start}>"


def borrow_slot_masks(masks: Array) -> Tensor:
    """Takes signed or unsigned words, and describes their bits as int64."""
    if isinstance(masks, (list, tuple)):
        words = from_list("slot_masks", masks, "integers, in rows of equal length", object)
        bits = [_arguments.integer("slot_masks", word, -(2**63), 2**64 - 1) for word in words.flat]
        masks = np.array([word % 2**64 for word in bits], np.uint64).reshape(words.shape)
    tensor = borrow("slot_masks", masks, ("int64", "uint64"))
    if tensor.location is HOST:
        return Tensor(tensor.numpy().view(np.int64), "int64")
    return type(tensor)(tensor.array, "int64")


def borrow_position_offsets(offsets: Array) -> Tensor:
    """Narrows those on the host to int32. The library refuses others on a GPU."""
    tensor = borrow_integers("position_offsets", offsets)
    if tensor.type_name == "int32" or tensor.location is not HOST:
        return tensor
    wide = tensor.numpy()
    for extreme in (wide.min(initial=0), wide.max(initial=0)):
        _arguments.integer("position_offsets", extreme, _INT32.min, _INT32.max)
    return Tensor(wide.astype(np.int32, order="C"), "int32")

"""Encoding and decoding vectors, apart from any cache."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from kvsift import _arguments
from kvsift._arrays import borrow
from kvsift._context import Context, require_own, resolve
from kvsift._current import current_stream, recorded
from kvsift._errors import Error
from kvsift._handle import Handle, create
from kvsift._library import CData, check, ffi, lib, new_struct
from kvsift._tensor import Tensor
from kvsift._types import BYTES, Array

_SCALE_RULES = {
    "norm": lib.KVS_SCALE_NORM,
    "unbiased": lib.KVS_SCALE_UNBIASED,
    "least_squares": lib.KVS_SCALE_LEAST_SQUARES,
}


class Codec(Handle):
    """One format at one vector size. Threads may share it.

    Args:
        format: "f32", "f16", "bf16", "fp8", "fib1" to "fib6", "fib8" or "fib(k,N)"; or one of
            DeepSeek's packed formats, "fp4", "fp8_scaled" and "fp8_latent".
        dim: Values in a vector.
        seed: Chooses the rotation.
        scale_rule: What a record keeps as its scale: "norm", "unbiased" or "least_squares".
        search_gains: Also tries each vector times 0.93 and 1.07, as pages do for keys.
        restarts, iterations: Of Lloyd-Max, which trains the codebook of a "fib(k,N)".

    Attributes:
        record_bytes: Bytes in an encoded vector, its scale included.
        block_size, codewords: FibQuant's k and N; 0 for other formats.
        codebook: A read-only `[codewords, block_size]` array; None for other formats.
    """

    def __init__(
        self,
        format: str,
        dim: int,
        *,
        seed: int = 0,
        scale_rule: str = "norm",
        search_gains: bool = False,
        restarts: int | None = None,
        iterations: int | None = None,
        context: Context | None = None,
    ) -> None:
        options = new_struct("kvs_codec_options*")
        options.seed = _arguments.seed_option(seed)
        options.scale_rule = _arguments.choice("scale_rule", scale_rule, _SCALE_RULES)
        options.search_gains = _arguments.boolean("search_gains", search_gains)
        options.restarts = _arguments.positive_option("restarts", restarts, _arguments.INT32_MAX)
        options.iterations = _arguments.count_option("iterations", iterations, _arguments.INT32_MAX)
        context = resolve(context)
        owned = create(
            "kvs_codec",
            lib.kvs_codec_create,
            lib.kvs_codec_destroy,
            context._pointer(),
            _arguments.string("format", format),
            _arguments.integer("dim", dim),
            options,
        )
        self._adopt(owned, format, context)

    @classmethod
    def _wrap(cls, owned: CData, format: str, context: Context) -> "Codec":
        codec = cls.__new__(cls)
        codec._adopt(owned, format, context)
        return codec

    def _adopt(self, owned: CData, format: str, context: Context) -> None:
        self._owned = owned
        self.context = context
        info = new_struct("kvs_codec_info*")
        check(lib.kvs_codec_get_info(self._owned, info))
        self.format = format
        self.dim: int = info.dim
        self.record_bytes: int = info.record_bytes
        self.block_size: int = info.block_size
        self.codewords: int = info.codewords
        self.codebook: NDArray[np.float32] | None = None
        if table := lib.kvs_codec_codebook(self._owned):
            copied = bytes(ffi.buffer(table, 4 * self.codewords * self.block_size))
            self.codebook = np.frombuffer(copied, np.float32).reshape(self.codewords, -1)

    def encode(self, x: Array, *, context: Context | None = None) -> Array:
        """Turns `[..., dim]` floats into `[..., record_bytes]` uint8."""
        require_own(self.context, context)
        vectors = _with_width("x", borrow("x", x), self.dim)
        return self._map(lib.kvs_codec_encode, vectors, self.record_bytes, "uint8").result(x)

    def decode(self, codes: Array, *, context: Context | None = None) -> Array:
        """Turns `[..., record_bytes]` uint8 into `[..., dim]` float32."""
        require_own(self.context, context)
        records = _with_width("codes", borrow("codes", codes, BYTES), self.record_bytes)
        return self._map(lib.kvs_codec_decode, records, self.dim, "float32").result(codes)

    def rotate(self, x: Array, *, inverse: bool = False, context: Context | None = None) -> Array:
        """Applies a FibQuant codec's rotation to `[..., dim]` floats, or undoes it."""
        require_own(self.context, context)
        undo = _arguments.boolean("inverse", inverse)

        def rotate(codec: CData, vectors: CData, rotated: CData, stream: CData) -> CData:
            return lib.kvs_codec_rotate(codec, vectors, undo, rotated, stream)

        return self._map(rotate, _with_width("x", borrow("x", x), self.dim), self.dim).result(x)

    def _map(
        self, call: Callable[..., CData], source: Tensor, width: int, type_name: str | None = None
    ) -> Tensor:
        """Runs a C call that takes rows to rows, over any leading axes."""
        *leading, source_width = source.array.shape
        output = source.empty((*leading, width), type_name)
        rows = math.prod(leading)
        flat_source = source.reshaped((rows, source_width))
        flat_output = output.reshaped((rows, width))
        stream = current_stream(self.context._location)
        check(call(self._pointer(), flat_source.pointer, flat_output.pointer, stream))
        return output

    def _pointer(self) -> CData:
        return recorded(super()._pointer())  # Kernels read its tables.

    def __repr__(self) -> str:
        return f"Codec({self.format!r}, dim={self.dim})"


def _with_width(name: str, tensor: Tensor, width: int) -> Tensor:
    shape = tuple(tensor.array.shape)
    if shape[-1:] != (width,):
        raise Error(f"{name} has shape {shape}, but its last axis must have size {width}")
    return tensor

"""Making entries from tokens, and transforming vectors as entries are."""

import dataclasses

from kvsift import _arguments
from kvsift._arrays import borrow, borrow_output
from kvsift._batch import Batch
from kvsift._context import Context, resolve
from kvsift._current import current_stream
from kvsift._entry_pages import EntryPages, lend_pages
from kvsift._errors import Error
from kvsift._layer import index_of
from kvsift._library import NULL, CData, check, lib, new_struct
from kvsift._loans import Loans, shape_of
from kvsift._types import Array


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Transform:
    """What is done to a vector, in this order: RMS norm, RoPE, Hadamard, snapping.

    Attributes:
        norm: True to divide by the root mean square, or `[dim]` weights to multiply by as well.
        epsilon: Added to the mean square.
        frequencies: `[n]` floats. At position p, pair i of adjacent channels among the last 2n is
            turned by `p * frequencies[i]` radians.
        hadamard: Multiplies by Sylvester's matrix over the root of its size, a power of two.
        snap: Rounds to the values of "fp4", "fp8_scaled" or "fp8_latent".
    """

    norm: bool | Array = False
    epsilon: float = 1e-6
    frequencies: Array | None = None
    hadamard: bool = False
    snap: str | None = None

    def __call__(
        self, x: Array, positions: Array | None = None, *, context: Context | None = None
    ) -> Array:
        """Transforms `[tokens, dim]` or `[tokens, heads, dim]` floats at `[tokens]` positions."""
        vectors = borrow("x", x)
        shape = tuple(vectors.array.shape)
        if len(shape) not in (2, 3):
            raise Error(f"x has shape {shape}, but must be [tokens, dim] or [tokens, heads, dim]")
        with_heads = shape if len(shape) == 3 else (shape[0], 1, shape[1])
        output = vectors.empty(shape)
        loans, context = Loans(vectors), resolve(context, vectors.location)
        check(
            lib.kvs_transform_vectors(
                context._pointer(),
                loans.pointer(vectors.reshaped(with_heads)),
                loans.integers("positions", positions),
                describe_transform(self, loans),
                loans.pointer(output.reshaped(with_heads)),
                current_stream(context._location),
            )
        )
        return output.result(x)


def describe_transform(transform: object, loans: Loans) -> CData:
    if transform is None:
        return NULL
    if not isinstance(transform, Transform):
        raise _arguments.wrong_type("transform", transform, "a kvsift.Transform or None")
    described = loans.hold(new_struct("kvs_transform*"))
    if isinstance(transform.norm, bool):
        described.flags = lib.KVS_TRANSFORM_NORM if transform.norm else 0
    else:
        described.norm_weights = loans.float32("norm", transform.norm, "channel")
    if _arguments.boolean("hadamard", transform.hadamard):
        described.flags |= lib.KVS_TRANSFORM_HADAMARD
    described.epsilon = _arguments.float_option("epsilon", transform.epsilon)
    described.frequencies = loans.float32("frequencies", transform.frequencies, "pair of channels")
    described.snap = loans.hold(_arguments.string_option("snap", transform.snap))
    return described


def compress(
    values: Array,
    gates: Array,
    row_offsets: Array | None,
    lengths: Array,
    entries: EntryPages,
    state: Array,
    *,
    ratio: int,
    bias: Array | None = None,
    transform: Transform | None = None,
    state_ids: Array | None = None,
    context: Context | None = None,
) -> None:
    """Sequence.compress() into the caller's pages.

    Args:
        row_offsets: Rows `row_offsets[i]:row_offsets[i + 1]` belong to request i.
        lengths: `[requests]`: the tokens before these rows.
        entries: Receives the entries that the rows close.
        state: `[states, ring, 2 * width]` float32, which keeps the open windows between calls.
            `ring` is at least 8 at ratio 4 and 128 at ratio 128; each row beyond that lets one more
            token be taken back.
        ratio: 4 or 128.
        state_ids: `[requests]`: each one's state; 0, 1, 2 and on by default.
    """
    raw = borrow("values", values)
    loans, context = Loans(raw), resolve(context, raw.location)
    _, width = shape_of("values", raw, "rows", "width")
    windows = new_struct("kvs_open_windows*")
    windows.ratio = _arguments.integer("ratio", ratio)
    windows.state = loans.pointer(borrow_output("state", state, ("float32",)))
    windows.state_ids = loans.integers("state_ids", state_ids)
    windows.lengths = loans.integers("lengths", lengths)
    dim = width // 2 if ratio == 4 else width
    loans.check(
        lib.kvs_compress(
            context._pointer(),
            raw.pointer,
            loans.floats("gates", gates),
            loans.row_offsets(row_offsets),
            loans.floats("bias", bias),
            describe_transform(transform, loans),
            windows,
            lend_pages(loans, "entries", entries, dim, context, writes=True),
            current_stream(context._location),
        )
    )


def compress_batch(
    batch: Batch,
    layer: int,
    values: Array,
    gates: Array,
    bias: Array | None,
    transform: Transform | None,
    offsets: object,
) -> None:
    raw = borrow("values", values)
    loans = Loans(raw)
    check(
        lib.kvs_batch_compress(
            batch.sequences,
            batch.size,
            batch.offsets("offsets", offsets),
            index_of(batch.layers, layer),
            raw.pointer,
            loans.floats("gates", gates),
            loans.floats("bias", bias),
            describe_transform(transform, loans),
            current_stream(batch.location),
        )
    )

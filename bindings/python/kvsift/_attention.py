"""Attention over keys and values in the caller's arrays."""

from typing import Any

from kvsift._arguments import Integers
from kvsift._call import Call
from kvsift._context import Context
from kvsift._errors import Error
from kvsift._keys import Keys
from kvsift._library import check, lib
from kvsift._marks import Rope
from kvsift._options import Options
from kvsift._page_format import PageFormat
from kvsift._sparse import ReportRequest
from kvsift._types import Array


def attention(
    q: Array,
    k: Array,
    v: Array | None,
    *,
    scale: float | None = None,
    causal: bool = False,
    window: int | None = None,
    chunk: int | None = None,
    softcap: float | None = None,
    sinks: Array | None = None,
    mask: Array | None = None,
    q_offsets: Integers | None = None,
    kv_offsets: Integers | None = None,
    splits: int | None = None,
    return_lse: bool = False,
    lengths: Integers | None = None,
    key_ranges: Array | None = None,
    tree: Array | None = None,
    chunk_reveals: bool = False,
    mask_reveals: bool = False,
    alibi_slopes: Array | None = None,
    k_scale: Array | float | None = None,
    v_scale: Array | float | None = None,
    value_dim: int | None = None,
    deterministic: bool = False,
    naive: bool = False,
    hopper: bool = False,
    threads: int | None = None,
    precision: str | None = None,
    out: Array | None = None,
    context: Context | None = None,
) -> Any:
    """Attends to keys and values where they lie, whatever their strides.

    Of n queries over t keys, query i has position t - n + i. It sees a key only if every mask that
    is given allows it. A row that sees no key gives 0, and a log-sum-exp of minus infinity.

    Args:
        q: `[tokens, q_heads, head_dim]`, or that with a leading batch axis.
        k, v: `[tokens, kv_heads, dim]`, or that with a leading batch axis; floats or fp8. q_heads
            is a multiple of kv_heads. v may be None if `value_dim` is given.
        scale: Multiplies each score; 1 / sqrt(head_dim) by default.
        causal: Hides the keys after a query's position.
        window: Hides the keys this many or more positions before it.
        chunk: Hides the keys outside its run of this many positions.
        softcap: A score s becomes `softcap * tanh(s / softcap)`.
        sinks: `[q_heads]` logits, each of which joins its head's denominator.
        mask: Bool, in which True is visible, or floats that are added to the scores. It broadcasts
            to `[q_heads, queries, keys]`, in a ragged batch over all the rows of q and k; or, with
            a batch axis or four axes of its own, to `[batch, q_heads, queries, keys]`.
        q_offsets: For a ragged batch: rows `q_offsets[i]:q_offsets[i + 1]` of q belong to sequence
            i. Without it, a batch has one row for each sequence.
        kv_offsets: The same for k and v; `q_offsets` by default.
        splits: Parts of each head's keys; by default, enough to keep every thread busy.
        return_lse: Also returns the float32 natural log-sum-exp, in q's shape less its last axis.
        lengths: With a batch axis, how many of each sequence's keys exist. Its queries are the last
            of those.
        key_ranges: Padding, `[batch, 2]`: hides the keys outside `first:end`, and moves no query.
        tree: Makes the queries drafts, whose own keys are the last: each one's parent (-1 for
            none), or a mask over just those keys. A draft sees its ancestors and all earlier keys.
        chunk_reveals, mask_reveals: The chunk, or a bool mask, adds to what is visible.
        alibi_slopes: `[q_heads]`; slope times distance is subtracted from each score.
        k_scale, v_scale: Factors that broadcast to k's shape less its last axis. With one, uint8
            is read as the bits of fp8 (e4m3fn).
        value_dim: With v None, the values are this many leading channels of k, as in MLA.
        deterministic: Gives the same bits whatever the thread count and the rest of the batch.
        naive: Uses the slow reference kernel.
        hopper: On an NVIDIA Hopper GPU, uses FlashAttention-3 where it applies.
        threads: The most of the context's threads that this call may use.
        precision: "int8" lets a CPU multiply a prompt in 8-bit integers, which is about twice as
            fast and has an error of about 2%. Calls with few queries stay exact; a GPU ignores it.
        out: Receives the output, in place of a new array.

    Returns:
        An array of q's kind, type and shape, with v's last axis; or that and the log-sum-exp.
    """
    keys = Keys(k, v, q_offsets, kv_offsets, lengths, k_scale, v_scale, value_dim)
    options = Options(
        scale, causal, window, chunk, softcap, sinks, mask, tree, key_ranges, alibi_slopes,
        chunk_reveals, mask_reveals, splits, deterministic, naive, return_lse, hopper, threads,
        precision,
    )  # fmt: skip
    return _run(Call(q, q_offsets, keys, options, out, context))


def paged_attention(
    q: Array,
    k: Array,
    v: Array | None,
    page_table: Array,
    lengths: Integers,
    *,
    head_major: bool = False,
    format: PageFormat | None = None,
    sealed: Array | None = None,
    slot_masks: Array | None = None,
    position_offsets: Array | None = None,
    rope: Rope | None = None,
    positions: Array | None = None,
    bias: Array | None = None,
    budget: int | float | None = None,
    seed: int = 0,
    layer: int = 0,
    rule: str = "sample",
    always_sparse: bool = False,
    return_report: ReportRequest = False,
    **options: Any,
) -> Any:
    """attention() over a pool of pages. Pages that start several tables are read once for all.

    Args:
        q: As in attention(). For a decode step it is `[sequences, q_heads, head_dim]`.
        k, v: `[pages, slots, kv_heads, dim]`, with any number of slots.
        page_table: `[sequences, width]`: token t is in slot `t % slots` of page
            `page_table[i, t // slots]`. Entries past a sequence's length are not read.
        lengths: Each sequence's tokens, those of its queries included.
        head_major: The pools are `[pages, kv_heads, slots, dim]`, and any scales likewise.
        format, sealed: The table may also hold `SEALED_PAGE + i`, for row i of `sealed`, which
            `format` sealed. Pages then have 64 slots.
        slot_masks: 64-bit integers in the table's shape, for pages of up to 64 slots. A slot may be
            seen only if its bit is set, and keeps its position. An entry with 0 is not read.
        position_offsets, rope: Integers in the table's shape, and a Rope. That entry's keys count
            as turned by so many more positions. On a GPU the array must be int32.
        positions, bias: As in Sequence.attend(): the only positions that each query attends to.
        budget, seed, rule, always_sparse, return_report: As in Sequence.attend(). The format needs
            an index.
        layer: Joins the seed, as the number of a cache's layer does.
        options: Those of attention(). `causal` is False by default here too.
    """
    if page_table is None:
        raise Error("page_table is None, but must be an array; attention() needs none")
    call = Call.selecting(
        q, k, v, page_table=page_table, lengths=lengths,
        head_major=head_major, format=format, sealed=sealed, layer=layer,
        slot_masks=slot_masks, position_offsets=position_offsets, rope=rope,
        budget=budget, seed=seed, rule=rule, always_sparse=always_sparse,
        return_report=return_report, positions=positions, bias=bias, **options,
    )  # fmt: skip
    return _run(call)


def _run(call: Call) -> Any:
    check(lib.kvs_attention(call.context, *call.inputs, call.output.pointer, call.stream))
    return call.results()

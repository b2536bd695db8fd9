"""The lightning indexer of DeepSeek-V3.2 and V4."""

from collections.abc import Callable

from kvsift import _arguments
from kvsift._arrays import borrow
from kvsift._batch import Batch
from kvsift._codec import Codec
from kvsift._context import Context, resolve
from kvsift._current import current_stream
from kvsift._entry_pages import EntryPages, lend_pages
from kvsift._layer import index_of
from kvsift._library import NULL, CData, lib, new_struct
from kvsift._loans import Loans, shape_of
from kvsift._types import Array


class IndexerRows:
    """An indexer call's queries. `source` is the C function's arguments up to its outputs."""

    def __init__(
        self,
        q: Array,
        weights: Array,
        base: Array | None,
        cutoff: Array | None,
        f32_products: object,
    ) -> None:
        self._like = q
        self._queries = borrow("q", q)
        self._loans = Loans(self._queries)
        self._count, _, self._dim = shape_of("q", self._queries, "rows", "heads", "dim")
        self._rows = new_struct("kvs_indexer_rows*")
        self._rows.queries = self._queries.pointer
        self._rows.weights = self._loans.floats("weights", weights)
        self._rows.base = self._loans.integers("base", base)
        self._rows.cutoff = self._loans.integers("cutoff", cutoff)
        if _arguments.boolean("f32_products", f32_products):
            self._rows.flags = lib.KVS_INDEXER_F32_PRODUCTS

    def in_pages(
        self, entries: EntryPages, row_offsets: Array | None, context: Context | None
    ) -> tuple[CData, ...]:
        context = resolve(context, self._queries.location)
        return (
            context._pointer(),
            self._rows,
            self._loans.row_offsets(row_offsets),
            lend_pages(self._loans, "entries", entries, self._dim, context),
        )

    def in_step(self, entries: CData) -> tuple[CData, ...]:
        return NULL, self._rows, NULL, entries

    def scores_in_cache(self, batch: Batch, layer: int, offsets: object, columns: int) -> Array:
        source = self._in_cache(batch, layer, offsets)
        return self.scores(lib.kvs_batch_indexer_scores, source, columns)

    def top_k_in_cache(
        self, batch: Batch, layer: int, offsets: object, k: int
    ) -> tuple[Array, Array]:
        return self.top_k(lib.kvs_batch_indexer_top_k, self._in_cache(batch, layer, offsets), k)

    def _in_cache(self, batch: Batch, layer: int, offsets: object) -> tuple[CData, ...]:
        rows = batch.offsets("offsets", offsets)
        return batch.sequences, batch.size, rows, index_of(batch.layers, layer), self._rows

    def scores(self, call: Callable[..., CData], source: tuple[CData, ...], columns: int) -> Array:
        shape = self._count, _arguments.integer("num_candidates", columns, 0)
        scores = self._queries.empty(shape, "float32")
        self._run(call, *source, scores.pointer)
        return scores.result(self._like)

    def top_k(
        self, call: Callable[..., CData], source: tuple[CData, ...], k: int
    ) -> tuple[Array, Array]:
        shape = self._count, _arguments.integer("k", k, 0)
        indices, scores = self._queries.empty(shape, "int32"), self._queries.empty(shape, "float32")
        self._run(call, *source, indices.pointer, scores.pointer)
        return indices.result(self._like), scores.result(self._like)

    def _run(self, call: Callable[..., CData], *arguments: CData) -> None:
        self._loans.check(call(*arguments, current_stream(self._queries.location)))


def indexer_scores(
    q: Array,
    weights: Array,
    row_offsets: Array | None,
    base: Array,
    cutoff: Array,
    pages: Array,
    page_table: Array,
    num_candidates: int,
    *,
    format: str | Codec | None = None,
    scales: Array | None = None,
    f32_products: bool = False,
    context: Context | None = None,
) -> Array:
    """Scores entries as the sum over heads h of `weights[t, h] * relu(q[t, h] . entry)`.

    With `cap = num_candidates // 2`, column c below cap is entry c, and is live if c is below
    `base`. Column `cap + c` is entry `base + c`, and is live if that is below `cutoff`. Dead
    columns get 0, which a live score can be below: indexer_top_k() ranks only live ones.

    Args:
        q: `[rows, heads, dim]` floats.
        weights: `[rows, heads]` floats, with any scale folded in.
        row_offsets: Rows `row_offsets[i]:row_offsets[i + 1]` belong to request i.
        base: `[requests]`: the entries closed before this chunk.
        cutoff: `[rows]`: a row sees the entries below this.
        pages, page_table, format, scales: As in EntryPages.
        num_candidates: The number of columns, which is even.
        f32_products: Multiplies in float32. Otherwise only float32 pages are, and other formats run
            in 16-bit integers, which moves a score by about 2e-4 of a typical one.

    Returns:
        `[rows, num_candidates]` float32.
    """
    rows = IndexerRows(q, weights, base, cutoff, f32_products)
    source = rows.in_pages(EntryPages(pages, page_table, format, scales), row_offsets, context)
    return rows.scores(lib.kvs_indexer_scores, source, num_candidates)


def indexer_top_k(
    q: Array,
    weights: Array,
    row_offsets: Array | None,
    cutoff: Array,
    pages: Array,
    page_table: Array,
    k: int,
    *,
    format: str | Codec | None = None,
    scales: Array | None = None,
    f32_products: bool = False,
    context: Context | None = None,
) -> tuple[Array, Array]:
    """Finds each row's k best entries below its cutoff, in bounded scratch memory.

    The arguments are those of indexer_scores(). Ties go to the lower entry.

    Returns:
        `[rows, k]` int32 entry numbers, best first, and their float32 scores. Places that a row
        cannot fill get -1 and minus infinity.
    """
    rows = IndexerRows(q, weights, None, cutoff, f32_products)
    source = rows.in_pages(EntryPages(pages, page_table, format, scales), row_offsets, context)
    return rows.top_k(lib.kvs_indexer_top_k, source, k)

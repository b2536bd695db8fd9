"""A pool of pages, and calls on batches of its sequences."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar

from kvsift import _arguments
from kvsift._arguments import Integers
from kvsift._batch import Batch, Pool
from kvsift._cache_entry_calls import CacheEntryCalls
from kvsift._context import Context, require_own, resolve
from kvsift._file import Progress, Source, load, opened
from kvsift._handle import create
from kvsift._layer import Layer, describe, read_info
from kvsift._library import NULL, CData, check, ffi, lib, new_struct
from kvsift._marks import Rope
from kvsift._options import Options
from kvsift._prompt import ContentList, PrefixUsage, Prompt
from kvsift._sequence import Sequence, lock_of_prefix
from kvsift._sequences import Sequences, on_batch
from kvsift._sparse import ReportRequest, selection
from kvsift._step import Step
from kvsift._types import Array

_Result = TypeVar("_Result")

_MAX_LAYERS = 4096  # The library's limit, applied before a list that long is made.


@dataclasses.dataclass(frozen=True)
class CacheUsage:
    """What a cache holds or has reserved. A page that sequences share counts once."""

    bytes_used: int
    bytes_free: int
    unsealed_pages: int
    sealed_pages: int
    sequences: int


def _options(
    max_tokens: int | None,
    max_sequences: int | None,
    budget_bytes: int | None,
    recent_tokens: int | None,
    max_rollback: int | None,
) -> CData:
    options = new_struct("kvs_cache_options*")
    options.budget_bytes = _arguments.positive_option("budget_bytes", budget_bytes)
    options.max_tokens = _arguments.positive_option("max_tokens", max_tokens)
    options.max_sequences = _arguments.positive_option("max_sequences", max_sequences)
    options.recent_tokens = _arguments.count_option("recent_tokens", recent_tokens)
    options.max_rollback = _arguments.count_option("max_rollback", max_rollback)
    return options


class Cache(CacheEntryCalls, Pool):
    """A pool of pages that the layers and sequences of one model share.

    Args:
        layers: A count of equal layers, or a list of Layer.
        kv_heads, head_dim, keys, values, index, value_dim, window, rope, keep_first: As in Layer,
            for every layer that does not give its own.
        max_tokens: The capacity: how many tokens it must hold, in all sequences together.
        max_sequences: How many sequences `max_tokens` may be spread over; 16 by default.
        budget_bytes: A memory limit, in place of `max_tokens`. Memory is committed on use.
        recent_format: The type of unsealed pages: "f16" or "bf16".
        recent_tokens: A page is sealed once this many tokens follow it; 64 by default.
        max_rollback: Truncating by this many tokens loses nothing; 64 by default.
        seed: Chooses the rotation.
        context: Its device; the CPU by default. For a GPU, give `default_context("cuda")`.

    Attributes:
        layers: A LayerInfo for each layer.
    """

    def __init__(
        self,
        layers: int | list[Layer] | tuple[Layer, ...],
        kv_heads: int | None = None,
        head_dim: int | None = None,
        max_tokens: int | None = None,
        keys: str = "fib4",
        values: str = "fib4",
        index: bool | str = False,
        *,
        value_dim: int | None = None,
        window: int | None = None,
        rope: Rope | None = None,
        keep_first: int = 0,
        max_sequences: int | None = None,
        budget_bytes: int | None = None,
        recent_format: str = "f16",
        recent_tokens: int | None = None,
        max_rollback: int | None = None,
        seed: int = 0,
        context: Context | None = None,
    ) -> None:
        if not isinstance(layers, (list, tuple)):
            layers = [Layer()] * _arguments.integer("layers", layers, 1, _MAX_LAYERS)
        defaults = Layer(
            kv_heads,
            head_dim,
            keys,
            values,
            index=index,
            value_dim=value_dim,
            window=window,
            rope=rope,
            keep_first=keep_first,
        )
        described = [describe(layer, defaults) for layer in layers]
        descriptors = [pointer for pointer, _ in described]

        options = _options(max_tokens, max_sequences, budget_bytes, recent_tokens, max_rollback)
        options.seed = _arguments.seed_option(seed)
        recent_name = _arguments.string("recent_format", recent_format)
        options.recent_format = recent_name

        self.context, self.recent_format = resolve(context), recent_format
        self._owned = create(
            "kvs_cache",
            lib.kvs_cache_create,
            lib.kvs_cache_destroy,
            self.context._pointer(),
            ffi.new("kvs_layer*[]", descriptors),
            len(described),
            options,
        )
        self.layers = tuple(read_info(self._owned, i) for i in range(len(layers)))

    @classmethod
    def from_file(
        cls,
        source: Source,
        max_tokens: int | None = None,
        *,
        max_sequences: int | None = None,
        budget_bytes: int | None = None,
        recent_tokens: int | None = None,
        max_rollback: int | None = None,
        context: Context | None = None,
    ) -> "Cache":
        """Makes an empty cache with the layers and options of the one that saved a sequence.

        `source` is a path, a file's bytes or a File. The others are as in Cache(), and default to
        the file's; `max_tokens` to its length.
        """
        options = _options(max_tokens, max_sequences, budget_bytes, recent_tokens, max_rollback)
        cache, file = cls.__new__(cls), opened(source)
        cache.context, cache.recent_format = resolve(context), str(file.recent_format)
        make, inputs = lib.kvs_cache_create_for_file, (cache.context._pointer(), file._pointer())
        cache._owned = create("kvs_cache", make, lib.kvs_cache_destroy, *inputs, options)
        cache.layers = tuple(read_info(cache._owned, i) for i in range(len(file.layers)))
        return cache

    @property
    def usage(self) -> CacheUsage:
        usage = new_struct("kvs_cache_usage*")
        check(lib.kvs_cache_get_usage(self._pointer(), usage))
        return CacheUsage(*(getattr(usage, field.name) for field in dataclasses.fields(CacheUsage)))

    @property
    def bytes_used(self) -> int:
        return self.usage.bytes_used

    @property
    def bytes_free(self) -> int:
        return self.usage.bytes_free

    def sequence(self, *, context: Context | None = None) -> Sequence:
        """Makes an empty sequence, which holds no page."""
        require_own(self.context, context)
        make, destroy = lib.kvs_sequence_create, lib.kvs_sequence_destroy
        return Sequence(self, create("kvs_sequence", make, destroy, self._pointer()))

    def step(
        self,
        max_batch: int,
        max_keys: int,
        *,
        max_queries: int = 1,
        max_rows: int | None = None,
        workspace_bytes: int | None = None,
        undoable: bool = False,
        context: Context | None = None,
    ) -> Step:
        """Makes a step that a graph can replay. Kernels are launched for its limits.

        Args:
            max_batch: The most sequences.
            max_keys: The most tokens in a sequence, new ones included.
            max_queries, max_rows: The most new tokens in a sequence, and in all.
            workspace_bytes: On a GPU, memory for partial results; 32 to 160 MiB by default.
            undoable: Makes each batch undoable until it ends, as reserve() does.
        """
        require_own(self.context, context)
        return Step(self, max_batch, max_keys, max_queries, max_rows, workspace_bytes, undoable)

    def load(
        self,
        source: Source,
        *,
        onto: Sequence | None = None,
        model: str = "",
        adapter: str = "",
        progress: Progress | None = None,
        context: Context | None = None,
    ) -> Sequence:
        """Makes a sequence that gives the saved one's results, bit for bit.

        The cache needs the saved layers, `recent_format` and `seed`. If a layer's index differs,
        the file's is dropped and the cache's is built.

        Args:
            source: A path, a file's bytes or a File.
            onto: The prefix that a partial file was saved after. The result shares its pages, and
                it stays as it is. By default, a whole file shares any that the prefix store has.
            model, adapter: Must be those that it was saved with.
            progress: As in Sequence.save().
        """
        require_own(self.context, context)
        make, destroy = lib.kvs_sequence_load, lib.kvs_sequence_destroy
        inputs = self._pointer(), self.context, opened(source), model, adapter, progress
        with lock_of_prefix(onto):
            prefix = NULL if onto is None else onto._pointer()
            owned = load("kvs_sequence", make, destroy, *inputs, prefix)
        return Sequence(self, owned)

    def find_prefix(
        self,
        token_ids: Integers,
        *,
        model: str = "",
        adapter: str = "",
        salt: str = "",
        contents: ContentList = (),
        context: Context | None = None,
    ) -> Sequence:
        """Makes a sequence that shares the longest published prefix; it is empty if there is none.

        The arguments are those of Sequence.publish(). To have a token left to compute logits from,
        leave out the request's last.
        """
        require_own(self.context, context)
        prompt = Prompt(token_ids, model, adapter, salt, contents)
        inputs = self._pointer(), prompt.pointer, ffi.new("int64_t*")
        owned = create("kvs_sequence", lib.kvs_prefix_find, lib.kvs_sequence_destroy, *inputs)
        return Sequence(self, owned)

    def prefix_length(
        self,
        token_ids: Integers,
        *,
        model: str = "",
        adapter: str = "",
        salt: str = "",
        contents: ContentList = (),
        context: Context | None = None,
    ) -> int:
        """Says how long find_prefix()'s sequence would be, without counting as a use."""
        require_own(self.context, context)
        prompt = Prompt(token_ids, model, adapter, salt, contents)
        length = ffi.new("int64_t*")
        check(lib.kvs_prefix_find(self._pointer(), prompt.pointer, length, NULL))
        return int(length[0])

    def evict_prefixes(self, size: int | None = None, *, context: Context | None = None) -> int:
        """Frees `size` bytes, or all, of the published pages that no sequence holds.

        The least recently used go first. It returns how many bytes it freed.
        """
        require_own(self.context, context)
        wanted = _arguments.INT64_MAX if size is None else _arguments.integer("size", size, 0)
        freed = ffi.new("int64_t*")
        check(lib.kvs_prefix_evict(self._pointer(), wanted, freed))
        return int(freed[0])

    def clear_prefixes(self, *, context: Context | None = None) -> None:
        """Forgets all that was published, as after a change of weights."""
        require_own(self.context, context)
        check(lib.kvs_prefix_clear(self._pointer()))

    @property
    def prefix_usage(self) -> PrefixUsage:
        usage = new_struct("kvs_prefix_usage*")
        check(lib.kvs_prefix_get_usage(self._pointer(), usage))
        return PrefixUsage(*(getattr(usage, f.name) for f in dataclasses.fields(PrefixUsage)))

    def reserve_cost(
        self,
        sequences: Sequences,
        tokens: int | Integers,
        *,
        undoable: bool = False,
        context: Context | None = None,
    ) -> int:
        """Says what reserve() would add to `bytes_used`, and changes nothing."""
        return self._on_batch(sequences, context, Batch.reserve_cost, tokens, undoable)

    def reserve(
        self,
        sequences: Sequences,
        tokens: int | Integers,
        *,
        undoable: bool = False,
        context: Context | None = None,
    ) -> None:
        """Sets pages aside in every layer of every sequence, or of none.

        `tokens` is one count for all, or one for each sequence. If `undoable`, the sequences hold
        the pages that they replace or free until finish() or undo(). Meanwhile they take at most
        those tokens, and can otherwise only be read, saved or closed.
        """
        self._on_batch(sequences, context, Batch.reserve, tokens, undoable)

    def finish(self, sequences: Sequences, *, context: Context | None = None) -> None:
        """Keeps the tokens of an undoable reservation. It skips sequences that have none."""
        self._on_batch(sequences, context, Batch.finish)

    def undo(self, sequences: Sequences, *, context: Context | None = None) -> None:
        """Returns sequences to exactly where their undoable reservation found them.

        Others that were reserved with them can go on.
        """
        self._on_batch(sequences, context, Batch.undo)

    def append(
        self,
        sequences: Sequences,
        layer: int,
        k: Array,
        v: Array | None = None,
        *,
        offsets: Integers | None = None,
        context: Context | None = None,
    ) -> None:
        """Appends to every sequence, or to none.

        Rows `offsets[i]:offsets[i + 1]` go to sequence i. One sequence needs no offsets.
        """
        self._on_batch(sequences, context, Batch.append, layer, k, v, offsets)

    def attend(
        self,
        sequences: Sequences,
        layer: int,
        q: Array,
        k: Array | None = None,
        v: Array | None = None,
        *,
        offsets: Integers | None = None,
        kv_offsets: Integers | None = None,
        budget: int | float | None = None,
        seed: int = 0,
        rule: str = "sample",
        always_sparse: bool = False,
        positions: Array | None = None,
        bias: Array | None = None,
        append: bool | None = None,
        return_report: ReportRequest = False,
        out: Array | None = None,
        context: Context | None = None,
        **options: Any,
    ) -> Any:
        """Sequence.attend() for a ragged batch.

        Rows `offsets[i]:offsets[i + 1]` of q belong to sequence i, and so do those of k and v
        unless `kv_offsets` gives theirs. A mask is `[q_heads, rows, positions]` or
        `[sequences, q_heads, queries, positions]`, for the most in any sequence.
        """
        chosen = selection(budget, seed, rule, always_sparse, return_report, positions, bias)
        rules = Options(**options)
        arguments = layer, q, k, v, offsets, kv_offsets, chosen, rules, append, out
        return self._on_batch(sequences, context, Batch.attend, *arguments)

    def _on_batch(
        self,
        sequences: Sequences,
        context: Context | None,
        work: Callable[..., _Result],
        *arguments: Any,
    ) -> _Result:
        if context is not None:
            require_own(self.context, context)
        self._pointer()
        return on_batch(self, sequences, work, arguments)

    def __repr__(self) -> str:
        state = "closed" if self.closed else f"{self.bytes_used:,} bytes used"
        return f"<Cache of {len(self.layers)} layers, {state}>"

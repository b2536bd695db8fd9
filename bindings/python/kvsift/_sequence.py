"""The tokens of one request."""

import contextlib
import functools
import itertools
import threading
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from kvsift import _arguments
from kvsift._arguments import Integers
from kvsift._arrays import borrow
from kvsift._batch import Batch, Pool, extent_of
from kvsift._context import Context, require_own
from kvsift._current import current_stream
from kvsift._errors import Code, Error
from kvsift._handle import Handle, create
from kvsift._index import Index
from kvsift._layer import index_of
from kvsift._library import NULL, CData, check, ffi, lib
from kvsift._options import Options, plain_options
from kvsift._plain_attend import attend_plainly
from kvsift._prompt import ContentList, Prompt
from kvsift._saving import Saveable
from kvsift._sequence_entry_calls import SequenceEntryCalls
from kvsift._sparse import ReportRequest, selection
from kvsift._tensor import empty_on
from kvsift._types import Array

_Result = TypeVar("_Result")


class Sequence(SequenceEntryCalls, Saveable, Handle):
    """The keys and values of one request, in every layer. Cache.sequence() makes one.

    Calls on one sequence take turns; calls on different sequences run at once.

    Attributes:
        cache: The Cache that holds it.
    """

    _lock: threading.Lock
    _to_path, _to_memory = lib.kvs_sequence_save, lib.kvs_sequence_save_to_memory

    def __init__(self, cache: Pool, owned: CData) -> None:
        self._owned = owned
        self._lock = threading.Lock()
        self._join(cache)

    def _join(self, cache: Pool) -> None:
        self.cache: Any = cache
        self.context, self._layers = cache.context, cache.layers
        members = ffi.new("kvs_sequence*[]", [self._owned])
        self._alone = Batch(members, 1, cache.layers, cache.context._location, batched=False)

    def close(self) -> None:
        """Frees the pages that no other sequence shares. Closing twice is harmless."""
        with self._lock:
            owned, self._owned = self._owned, None
            if owned is not None:
                ffi.release(owned)  # At once, even if a traceback still refers to the pointer.

    def fork(self, *, context: Context | None = None) -> "Sequence":
        """Makes a sequence with the same tokens. No page is copied until one of the two writes."""
        with self._lock:
            source = self._open(context)
            fork = create("kvs_sequence", lib.kvs_sequence_fork, lib.kvs_sequence_destroy, source)
        return Sequence(self.cache, fork)

    def move_to(self, cache: Pool, *, onto: "Sequence | None" = None) -> "Sequence":
        """Moves it to another cache, such as from a GPU's to the CPU's, and returns it.

        It is as if it were saved, closed and loaded there. To copy one, move a fork.

        Args:
            cache: One that could load it.
            onto: A sequence of `cache`, whose pages it shares where they equal its own.
        """
        if not isinstance(cache, Pool):
            raise _arguments.wrong_type("cache", cache, "a kvsift.Cache")
        # In the order that batches take them.
        first, second = sorted((self._lock, lock_of_prefix(None if onto is self else onto)), key=id)
        with first, second:
            handles = self._pointer(), cache._pointer(), NULL if onto is None else onto._pointer()
            streams = [current_stream(each.context._location) for each in (self, cache)]
            errors: list[CData] = []
            try:
                # One call moves it and records that, so Ctrl-C cannot come between the two.
                errors.extend(itertools.starmap(lib.kvs_sequence_move, [(*handles, *streams)]))
            finally:
                if errors == [NULL]:
                    self._join(cache)
            check(errors[0])
        return self

    def __copy__(self) -> "Sequence":
        return self.fork()

    def __deepcopy__(self, memo: object) -> "Sequence":
        return self.fork()

    def truncate(self, n: int, *, context: Context | None = None) -> None:
        """Keeps the first `n` tokens. Cutting up to the cache's `max_rollback` loses nothing."""
        with self._lock:
            check(lib.kvs_sequence_truncate(self._open(context), _arguments.integer("n", n)))

    def shift(self, keep: int, drop: int, *, context: Context | None = None) -> int:
        """Keeps the first `keep` tokens, drops the next `drop`, and moves the rest down.

        Both are rounded up to whole pages of 64 tokens, and it returns the tokens dropped. Use the
        new positions from then on. Nothing is encoded again: in a layer with a `rope`, the moved
        keys count as turned to their new positions. It gives up any reservation.
        """
        counts = _arguments.integer("keep", keep), _arguments.integer("drop", drop)
        dropped = ffi.new("int64_t*")
        with self._lock:
            check(lib.kvs_sequence_shift(self._open(context), *counts, dropped))
        return int(dropped[0])

    def length(self, layer: int = 0, *, context: Context | None = None) -> int:
        """Counts the tokens appended to a layer and not truncated."""
        return self.extent(layer, context=context).stop

    def extent(self, layer: int = 0, *, context: Context | None = None) -> range:
        """Returns the positions that a layer holds: from 0, unless a window has freed pages.

        The layer's `keep_first` tokens are held besides.
        """
        with self._lock:
            return extent_of(self._open(context), index_of(self._layers, layer))

    @property
    def private_bytes(self) -> int:
        """What closing it would free: the pages that no other sequence or stored prefix holds."""
        size = ffi.new("int64_t*")
        with self._lock:
            check(lib.kvs_sequence_private_bytes(self._pointer(), size))
        return int(size[0])

    def reserve(
        self, tokens: int, *, undoable: bool = False, context: Context | None = None
    ) -> None:
        """Sets pages aside, so that appending this many tokens cannot exceed the capacity.

        If `undoable`, finish() or undo() must follow; see Cache.reserve().
        """
        self._on_batch(context, Batch.reserve, [tokens], undoable)

    def finish(self, *, context: Context | None = None) -> None:
        """Keeps the tokens of an undoable reservation, if it has one."""
        self._on_batch(context, Batch.finish)

    def undo(self, *, context: Context | None = None) -> None:
        """Returns to exactly where its undoable reservation found it."""
        self._on_batch(context, Batch.undo)

    def append(
        self, layer: int, k: Array, v: Array | None = None, *, context: Context | None = None
    ) -> None:
        """Appends `[tokens, kv_heads, dim]` keys and values. With `values_in_keys`, v is None."""
        with self._lock:
            self._open(context)
            self._alone.append(layer, k, v, None)

    def attend(
        self,
        layer: int,
        q: Array,
        k: Array | None = None,
        v: Array | None = None,
        *,
        scale: float | None = None,
        budget: int | float | None = None,
        seed: int = 0,
        rule: str = "sample",
        always_sparse: bool = False,
        positions: Array | None = None,
        bias: Array | None = None,
        append: bool | None = None,
        causal: bool = True,
        return_report: ReportRequest = False,
        out: Array | None = None,
        context: Context | None = None,
        **options: Any,
    ) -> Any:
        """Attends to a layer. The last query sees the last key.

        Args:
            q: `[tokens, q_heads, head_dim]`; q_heads is a multiple of kv_heads.
            k, v: New `[tokens, kv_heads, dim]` keys and values, which follow the cached ones.
                They are attended exactly as given, then appended unless they are a `tree`'s.
            scale: Multiplies each score; 1 / sqrt(head_dim) by default.
            budget: The read budget: how many sealed tokens each KV head reads for a query, on top
                of the unsealed and new ones. An int is a count. A float of at most 1 is a share of
                the context, and never under 256 tokens. The layer needs an index. The call goes
                dense if that is faster, if this covers every token, or with over 16 queries.
            seed: With the layer, the head and the length, this decides the draw.
            rule: "sample" draws a weighted sample; "top_k" keeps the largest and renormalises.
            always_sparse: Does not go dense just because that would be faster.
            positions: In place of `budget`, the cached tokens to read, whatever the mask says; -1
                is padding. `[width]`, `[tokens, width]` or `[tokens, lists, width]`, where lists is
                1, kv_heads or q_heads.
            bias: The shape of `positions`; added to their scores after any soft cap.
            append: False leaves `k` and `v` out of the cache. True is refused with a `tree`.
            causal: If False, a query sees later keys too.
            return_report: With `budget`, also returns a Report. "positions" adds the draw to it.
            out: Receives the output, in place of a new array.
            options: As in kvsift.attention(): `window`, `chunk`, `softcap`, `sinks`, `mask`,
                `tree`, `key_ranges`, `chunk_reveals`, `mask_reveals`, `alibi_slopes`, `splits`,
                `deterministic`, `naive`, `hopper`, `threads`, `precision` and `return_lse`. A mask
                has a column for every position, cached or new. One over just the drafts goes in
                `tree`.

        Returns:
            `[tokens, q_heads, value_dim]` of q's kind and type; or a tuple of that, then the
            log-sum-exp if asked for, then the report if asked for.
        """
        chosen = selection(budget, seed, rule, always_sparse, return_report, positions, bias)
        plain = causal is True and (append is None or type(append) is bool) and not options
        if plain and (scale is None or type(scale) is float):
            rules, append = plain_options(scale, append is not False), None  # It has the flag.
        else:
            rules, plain = Options(scale, causal, **options), False
        with self._lock:
            if context is not None or self._owned is None:
                self._open(context)
            if type(q) is not np.ndarray and plain and chosen is None and out is None:
                output = attend_plainly(self._alone, layer, q, k, v, rules)
                if output is not None:
                    return output
            return self._alone.attend(layer, q, k, v, None, None, chosen, rules, append, out)

    def _decode(self, layer: int, q: Array, k: Array, v: Array, scale: object) -> Array | None:
        """attend() for a model's `[1, heads, 1, dim]`, without views. See attend_plainly()."""
        with self._lock:
            if self._owned is None or type(scale) is not float:
                return None
            return attend_plainly(self._alone, layer, q, k, v, plain_options(scale, True), True)

    def index(self, layer: int = 0, *, context: Context | None = None) -> Index:
        """Makes a view of a layer's index. It follows this sequence, and keeps its pages alive."""
        layer = index_of(self._layers, layer)
        make, destroy = lib.kvs_index_of_sequence, lib.kvs_index_destroy
        with self._lock:
            owned = create("kvs_index", make, destroy, self._open(context), layer)
            format = str(self._layers[layer].index)
            return Index._view(owned, format, self.context, self._lock)

    def read(
        self,
        layer: int,
        start: int | None = None,
        stop: int | None = None,
        *,
        like: Array | None = None,
        context: Context | None = None,
    ) -> tuple[Array, Array]:
        """Decodes keys and values as float32 `[tokens, kv_heads, dim]`; by default, all it holds.

        In an entry layer, `start` and `stop` count entries. The results are NumPy arrays, unless
        `like` gives an array of floats on the cache's device, whose kind they then have.
        """
        layer = index_of(self._layers, layer)
        info, where = self._layers[layer], self.context._location
        empty = functools.partial(empty_on, where) if like is None else borrow("like", like).empty
        with self._lock:
            pointer = self._open(context)
            held = extent_of(pointer, layer)
            held = range(held.start, held.stop // (info.ratio or 1))
            start = held.start if start is None else _arguments.integer("start", start)
            stop = held.stop if stop is None else _arguments.integer("stop", stop)
            kept = 0 <= start <= stop <= min(info.keep_first, held.stop)
            if not (kept or held.start <= start <= stop <= held.stop):
                raise Error(
                    f"start and stop are {start} and {stop}, but layer {layer} holds {held}",
                    Code.OUT_OF_RANGE,
                )
            keys, values = (
                empty((stop - start, info.kv_heads, dim), "float32")
                for dim in (info.head_dim, info.value_dim)
            )
            outputs = keys.pointer, values.pointer, current_stream(where)
            check(lib.kvs_sequence_read(pointer, layer, start, *outputs))
        if like is None:
            return keys.numpy(), values.numpy()
        return keys.result(like), values.result(like)

    def publish(
        self,
        token_ids: Integers,
        *,
        model: str = "",
        adapter: str = "",
        salt: str = "",
        contents: ContentList = (),
        context: Context | None = None,
    ) -> int:
        """Stores the first `len(token_ids)` tokens for Cache.find_prefix(), and copies no page.

        Args:
            model, adapter, salt: Only a request with the same three finds it.
            contents: What stands behind each run of placeholder tokens, in order.

        Returns:
            The length of the hit that this prompt now gives.
        """
        prompt = Prompt(token_ids, model, adapter, salt, contents)
        length = ffi.new("int64_t*")
        with self._lock:
            check(lib.kvs_prefix_publish(self._open(context), prompt.pointer, length))
        return int(length[0])

    def _on_batch(
        self, context: Context | None, work: Callable[..., _Result], *arguments: Any
    ) -> _Result:
        with self._lock:
            self._open(context)
            return work(self._alone, *arguments)

    def _open(self, context: Context | None) -> CData:
        if context is not None:
            require_own(self.context, context)
        return self._pointer()

    def __repr__(self) -> str:
        return "<Sequence, closed>" if self.closed else f"<Sequence of {self.length()} tokens>"


def lock_of_prefix(onto: object) -> contextlib.AbstractContextManager[Any]:
    if onto is None:
        return contextlib.nullcontext()
    if not isinstance(onto, Sequence):
        raise _arguments.wrong_type("onto", onto, "a kvsift.Sequence or None")
    return onto._lock

"""A decode step that can be captured in a graph."""

import contextlib
import itertools
import threading
from collections.abc import Callable, Iterator
from typing import Any

from kvsift import _arguments
from kvsift._arguments import Integers
from kvsift._arrays import borrow, borrow_output
from kvsift._batch import Batch, Pool
from kvsift._context import Context, require_own
from kvsift._current import current_stream, recorded
from kvsift._errors import Error
from kvsift._handle import create
from kvsift._layer import index_of
from kvsift._library import NULL, CData, check, lib, new_struct
from kvsift._options import Options
from kvsift._sequence import Sequence
from kvsift._sequences import Sequences, locks_of, on_batch, with_locks
from kvsift._sparse import Listed, ReportRequest, Sampling, selection
from kvsift._step_entry_calls import StepEntryCalls
from kvsift._tensor import Tensor
from kvsift._types import Array


class Step(StepEntryCalls):
    """Splits a forward pass into the host's work and the device's. Cache.step() makes one.

    Its calls on layers only queue kernels, so torch.cuda.graph or a Graph can record them once,
    with arrays of `max_rows` rows. A replay then serves any batch that begin() has set up. Keep
    the step for as long as a graph of PyTorch's.

    If a batch's graph is not replayed, its new tokens are zeros and Context.check() raises. A
    replay outside any batch appends and attends to nothing.

    Attributes:
        cache: The Cache that made it.
        max_batch, max_queries, max_keys, max_rows: Its limits.
    """

    def __init__(
        self,
        cache: Pool,
        max_batch: int,
        max_keys: int,
        max_queries: int,
        max_rows: int | None,
        workspace_bytes: int | None,
        undoable: bool,
    ) -> None:
        options = new_struct("kvs_step_options*")
        options.max_batch = self.max_batch = _arguments.integer("max_batch", max_batch, 1)
        options.max_keys = self.max_keys = _arguments.integer("max_keys", max_keys, 1)
        options.max_queries = self.max_queries = _arguments.integer("max_queries", max_queries, 1)
        options.max_rows = _arguments.positive_option("max_rows", max_rows)
        options.workspace_bytes = _arguments.count_option("workspace_bytes", workspace_bytes)
        if _arguments.boolean("undoable", undoable):
            options.flags = lib.KVS_STEP_UNDOABLE
        self.max_rows: int = options.max_rows or self.max_batch * self.max_queries
        self.cache: Any = cache
        self._context, self._layers = cache.context, cache.layers
        self._location = cache.context._location
        self._lock = threading.RLock()
        self._batch: list[Sequence] | None = None
        # The layer that an attention call appended last, and if a sequence has left since then, the
        # same again: that call may have failed, and be made anew.
        self._last_appended: int | None = None
        self._repeatable: int | None = None
        self._stream: CData = NULL  # It must last until the batch is finished.
        make, destroy = lib.kvs_step_create, lib.kvs_step_destroy
        self._owned = create("kvs_step", make, destroy, cache._pointer(), options)

    def close(self) -> None:
        """Finishes any batch, or undoes an incomplete one, and frees the step.

        A Graph that recorded the step can no longer be launched.
        """
        with self._lock:
            if (members := self._batch) is not None:
                try:
                    self.finish()
                except Error:
                    self._undo(members)
            super().close()

    def begin(
        self,
        sequences: Sequences,
        offsets: Integers | None = None,
        *,
        context: Context | None = None,
    ) -> None:
        """Lengthens every layer of every sequence, or of none, for work on the current stream.

        Rows `offsets[i]:offsets[i + 1]` belong to sequence i; by default each has one. Until
        finish(), the sequences can only be measured or closed.
        """
        require_own(self._context, context)
        members: list[Sequence] = []
        try:
            self._begin(sequences, offsets, members)
        except BaseException:
            if self._batch is members:  # Ctrl-C came just after it began.
                self._undo(members)
            raise

    def _begin(
        self, sequences: Sequences, offsets: Integers | None, members: list[Sequence]
    ) -> None:
        """Fills `members`, which is `self._batch` exactly if the batch has begun."""

        def work(batch: Batch) -> None:
            bounds, stream = batch.offsets("offsets", offsets), current_stream(self._location)
            members.extend(sequences)
            arguments = self._pointer(), batch.sequences, batch.size, bounds, stream
            # Ctrl-C could be raised after a plain call, and lose its result. Here it cannot.
            (error,) = itertools.starmap(lib.kvs_step_begin, [arguments])
            if not error:
                self._batch, self._stream = members, stream
                self._last_appended = self._repeatable = None
            check(error)

        with self._lock:
            on_batch(self.cache, sequences, work, ())

    def finish(self) -> None:
        """Ends the batch, once its work or its graph is queued. It does not wait for the device.

        A layer that was neither appended nor ever recorded gets zeros, and that is an error. An
        undoable step undoes such a batch instead.
        """
        with self._lock:
            self._end(self._batch or [], lib.kvs_step_finish)

    def undo(self, index: int | None = None) -> None:
        """Ends the batch and takes its tokens back: exactly if it is undoable, else by truncating.

        With an `index`, such as an Error's `sequence`, an undoable batch goes on without that
        sequence, which is undone when the batch ends. Its rows keep their places, and are no longer
        read or written, so a call that it made fail can be made again.
        """
        with self._lock:
            if index is None:
                self._end(self._batch or [], lib.kvs_step_undo, lib.KVS_NONE)
                return
            check(lib.kvs_step_undo(self._pointer(), _arguments.integer("index", index, 0)))
            self._repeatable = self._last_appended

    def _end(self, members: list[Sequence], call: Callable[..., CData], *arguments: int) -> None:
        def work() -> None:
            given = self._pointer(), *arguments
            results = itertools.starmap(call, [given])
            self._batch = None  # Most failures end it too. Ctrl-C cannot come before the next line.
            (error,) = results
            check(error)
            self._stream = NULL

        with_locks(locks_of(members), work)

    @contextlib.contextmanager
    def batch(self, sequences: Sequences, offsets: Integers | None = None) -> Iterator["Step"]:
        """begin() and finish() around a block. If that fails, the batch is undone."""
        members: list[Sequence] = []
        begun = False
        try:
            self._begin(sequences, offsets, members)
            begun = True
            yield self
            self.finish()
        except BaseException as failure:
            # If Ctrl-C skips the block's exit, this runs once its traceback has gone, and by then
            # the caller may have finished the batch.
            if self._batch is members or (begun and not isinstance(failure, GeneratorExit)):
                self._undo(members)
            raise

    def _undo(self, members: list[Sequence]) -> None:
        """Also serves a batch that has just ended with zeros."""
        with self._lock, contextlib.suppress(Error):
            self._end(members, lib.kvs_step_undo, lib.KVS_NONE)

    def append(
        self, layer: int, k: Array, v: Array | None = None, *, context: Context | None = None
    ) -> None:
        """Writes a layer's `[rows, kv_heads, dim]` new tokens, once for each batch."""
        require_own(self._context, context)
        layer, keys = index_of(self._layers, layer), borrow("k", k)
        self._append(layer, keys, None if v is None else borrow("v", v))

    def _append(self, layer: int, keys: Tensor, values: Tensor | None) -> None:
        tensors = keys.pointer, NULL if values is None else values.pointer
        with self._lock:
            step = recorded(self)._pointer()
            check(lib.kvs_step_append(step, layer, *tensors, current_stream(self._location)))

    def _append_for_attention(self, layer: int, keys: Tensor, values: Tensor | None) -> None:
        if layer != self._repeatable:
            self._append(layer, keys, values)
        self._last_appended, self._repeatable = layer, None

    def attend(
        self,
        layer: int,
        q: Array,
        k: Array | None = None,
        v: Array | None = None,
        *,
        budget: int | float | None = None,
        seed: int = 0,
        rule: str = "sample",
        always_sparse: bool = False,
        return_report: ReportRequest = False,
        positions: Array | None = None,
        bias: Array | None = None,
        out: Array | None = None,
        context: Context | None = None,
        **options: Any,
    ) -> Any:
        """Attends to a layer whose new tokens are appended; any `k` and `v` are appended first.

        The other arguments are those of Cache.attend(), but for `tree` and `append`, since a step
        keeps its tokens. An axis of sequences has `max_batch` places. Rows past the batch's are
        neither read nor written.
        """
        require_own(self._context, context)
        if options and (options.get("tree") is not None or "append" in options):
            raise Error(
                "a step keeps its tokens, so it takes neither tree nor append; use Cache.attend(), "
                "or truncate afterwards"
            )
        layer, queries = index_of(self._layers, layer), borrow("q", q)
        chosen = selection(budget, seed, rule, always_sparse, return_report, positions, bias)
        rules, info, shape = Options(**options), self._layers[layer], queries.array.shape
        if len(shape) != 3:
            raise Error(f"q has shape {tuple(shape)}, but must be [rows, heads, head_dim]")
        if out is None:
            output = queries.empty((shape[0], shape[1], info.value_dim))
        else:
            output = borrow_output("out", out)
        rules.fit(queries)
        sparse, report = NULL, None
        if isinstance(chosen, Sampling):
            sparse = chosen.options
            chosen.add_outputs(
                queries, self.max_batch, info.kv_heads, lambda: (self.max_queries, self.max_keys)
            )
        elif isinstance(chosen, Listed):
            lists, terms = chosen.tensors(queries)
            rules.pointer.positions = lists.pointer
            rules.pointer.bias = NULL if terms is None else terms.pointer
        with self._lock:
            if k is not None or v is not None:
                values = None if v is None else borrow("v", v)
                self._append_for_attention(layer, borrow("k", k), values)
            inputs = recorded(self)._pointer(), layer, queries.pointer, rules.pointer, sparse
            check(lib.kvs_step_attend(*inputs, output.pointer, current_stream(self._location)))
        if isinstance(chosen, Sampling):
            report = chosen.report(q, batched=True)
        return rules.results(q, output.result(q) if out is None else out, report)

    def __repr__(self) -> str:
        return f"<Step of up to {self.max_batch} sequences and {self.max_keys} tokens>"

"""A decode step that can be captured in a graph."""

import contextlib
import itertools
import threading
from collections.abc import Iterator
from typing import Any

from kvsift import _arguments
from kvsift._arguments import Integers
from kvsift._arrays import borrow, borrow_output
from kvsift._batch import Batch, Pool
from kvsift._context import Context, require_own
from kvsift._current import current_stream, recorded
from kvsift._errors import Error
from kvsift._handle import Handle, create
from kvsift._layer import index_of
from kvsift._library import NULL, CData, check, lib, new_struct
from kvsift._options import Options
from kvsift._sequence import Sequence
from kvsift._sequences import Sequences, locks_of, on_batch, with_locks
from kvsift._sparse import ReportRequest, Sampling, selection
from kvsift._types import Array


class Step(Handle):
    """Splits a forward pass into the host's work and the device's. Cache.step() makes one.

    append() and attend() only queue kernels, so torch.cuda.graph or a Graph can record them once,
    with arrays of `max_rows` rows. A replay then serves any batch that begin() has set up. Keep
    the step for as long as a graph of PyTorch's.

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
    ) -> None:
        options = new_struct("kvs_step_options*")
        options.max_batch = self.max_batch = _arguments.integer("max_batch", max_batch, 1)
        options.max_keys = self.max_keys = _arguments.integer("max_keys", max_keys, 1)
        options.max_queries = self.max_queries = _arguments.integer("max_queries", max_queries, 1)
        options.max_rows = _arguments.positive_option("max_rows", max_rows)
        options.workspace_bytes = _arguments.count_option("workspace_bytes", workspace_bytes)
        self.max_rows: int = options.max_rows or self.max_batch * self.max_queries
        self.cache: Any = cache
        self._context, self._layers = cache.context, cache.layers
        self._location = cache.context._location
        self._lock = threading.RLock()
        self._batch: dict[Sequence, int] | None = None  # Each member's rows.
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
        members: dict[Sequence, int] = {}
        try:
            self._begin(sequences, offsets, members)
        except BaseException:
            if self._batch is members:  # Ctrl-C came just after it began.
                self._undo(members)
            raise

    def _begin(
        self, sequences: Sequences, offsets: Integers | None, members: dict[Sequence, int]
    ) -> None:
        """Fills `members`, which is `self._batch` exactly if the batch has begun."""

        def work(batch: Batch) -> None:
            bounds, stream = batch.offsets("offsets", offsets), current_stream(self._location)
            rows = itertools.pairwise(range(batch.size + 1) if offsets is None else bounds)
            members.update(zip(sequences, (end - first for first, end in rows), strict=True))
            arguments = self._pointer(), batch.sequences, batch.size, bounds, stream
            # Ctrl-C could be raised after a plain call, and lose its result. Here it cannot.
            (error,) = itertools.starmap(lib.kvs_step_begin, [arguments])
            if not error:
                self._batch, self._stream = members, stream
            check(error)

        with self._lock:
            on_batch(self.cache, sequences, work, ())

    def finish(self) -> None:
        """Ends the batch, once its work or its graph is queued. It does not wait for the device.

        A layer that was neither appended nor ever recorded gets zeros, and that is an error.
        """
        with self._lock:
            with_locks(locks_of(self._batch or ()), self._finish)

    def _finish(self) -> None:
        step, finish = self._pointer(), lib.kvs_step_finish
        self._batch = None  # Most failures end it too. Ctrl-C cannot come before the next call.
        check(finish(step))
        self._stream = NULL

    @contextlib.contextmanager
    def batch(self, sequences: Sequences, offsets: Integers | None = None) -> Iterator["Step"]:
        """begin() and finish() around a block. If that fails, its tokens are truncated away."""
        members: dict[Sequence, int] = {}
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

    def _undo(self, members: dict[Sequence, int]) -> None:
        with contextlib.suppress(Error):
            self.finish()
        for sequence, rows in members.items():
            with contextlib.suppress(Error):
                sequence.truncate(max(map(sequence.length, range(len(self._layers)))) - rows)

    def append(
        self, layer: int, k: Array, v: Array | None = None, *, context: Context | None = None
    ) -> None:
        """Writes a layer's `[rows, kv_heads, dim]` new tokens, once for each batch."""
        require_own(self._context, context)
        layer, keys = index_of(self._layers, layer), borrow("k", k)
        values = None if v is None else borrow("v", v)
        tensors = keys.pointer, NULL if values is None else values.pointer
        with self._lock:
            step = recorded(self)._pointer()
            check(lib.kvs_step_append(step, layer, *tensors, current_stream(self._location)))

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
        chosen = selection(budget, seed, rule, always_sparse, return_report, None, None)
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
        with self._lock:
            if k is not None or v is not None:
                self.append(layer, k, v)
            inputs = recorded(self)._pointer(), layer, queries.pointer, rules.pointer, sparse
            check(lib.kvs_step_attend(*inputs, output.pointer, current_stream(self._location)))
        if isinstance(chosen, Sampling):
            report = chosen.report(q, batched=True)
        return rules.results(q, output.result(q) if out is None else out, report)

    def __repr__(self) -> str:
        return f"<Step of up to {self.max_batch} sequences and {self.max_keys} tokens>"

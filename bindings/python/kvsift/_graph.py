"""Recorded calls, for programs that have no torch.cuda.graph."""

import contextlib
import threading
from collections.abc import Callable
from typing import Any

from kvsift import _arguments
from kvsift._context import Context, resolve
from kvsift._current import current_stream, thread
from kvsift._errors import Code, Error
from kvsift._handle import Handle, create
from kvsift._library import CData, check, lib
from kvsift._step import Step
from kvsift._stream import Stream


class Graph(Handle):
    """Calls `work()`, and records its GPU work in place of running it.

    Calls on arrays alone can be recorded, and so can Step.append() and Step.attend(). The graph
    keeps what they took alive. It holds host lists as they are now, and reads GPU arrays at each
    launch. If `work` runs PyTorch's kernels too, use torch.cuda.graph instead.

    Attributes:
        result: What `work` returned. Each launch fills its arrays again.
    """

    def __init__(self, work: Callable[[], Any], context: Context) -> None:
        if not callable(work):
            raise _arguments.wrong_type("work", work, "callable")
        if thread.recorded is not None:
            raise Error("this thread is recording a graph already", Code.FAILED_PRECONDITION)
        self.context = resolve(context)
        kept: list[object] = []

        def destroy(graph: Any) -> None:
            lib.kvs_graph_destroy(graph)
            kept.clear()

        with Stream(self.context) as stream:
            ends = "kvs_graph", lib.kvs_graph_end, destroy, self.context._pointer(), stream._stream
            try:
                check(lib.kvs_graph_begin(*ends[3:]))
                thread.recorded = kept
                self.result = work()
                self._owned = create(*ends)
            except BaseException:
                with contextlib.suppress(Error):
                    create(*ends)  # Ends the capture, if there still is one.
                raise
            finally:
                thread.recorded = None
        self._steps = sorted({item for item in kept if isinstance(item, Step)}, key=id)
        self._lock = threading.Lock()

    def launch(self) -> Any:
        """Queues the work on the current stream, and returns `result`.

        If it recorded a step, that must have a batch, begun on the same stream.
        """
        graph, stream = self._pointer(), current_stream(self.context._location)
        self._launch(graph, stream, self._steps)
        return self.result

    def _launch(self, graph: CData, stream: CData, unlocked: list[Step]) -> None:
        """Each lock gets a `with` of its own, which Ctrl-C cannot leave held."""
        if not unlocked:
            with self._lock:
                return check(lib.kvs_graph_launch(graph, stream))
        step = unlocked[0]
        with step._lock:
            if step._batch is None or step._stream != stream:
                raise Error(
                    "the graph recorded a step, so launch it while that has a batch, on the same "
                    "stream",
                    Code.FAILED_PRECONDITION,
                )
            return self._launch(graph, stream, unlocked[1:])

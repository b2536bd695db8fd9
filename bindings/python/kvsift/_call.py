"""One attention call over the caller's arrays, made ready for the C ABI."""

import functools
from typing import Any

import numpy as np

from kvsift._arrays import borrow, borrow_output
from kvsift._context import Context, resolve
from kvsift._current import current_stream
from kvsift._errors import Error
from kvsift._keys import Keys, borrow_offsets
from kvsift._library import NULL, CData
from kvsift._location import HOST
from kvsift._options import Options
from kvsift._sparse import ReportRequest, Sampling, selection
from kvsift._tensor import Tensor
from kvsift._types import FLOATS, Array

_KEYS_ARGUMENTS = frozenset(
    {"kv_offsets", "lengths", "k_scale", "v_scale", "value_dim"}
    | {"page_table", "head_major", "format", "sealed", "layer"}
    | {"slot_masks", "position_offsets", "rope"}
)


class Call:
    """Keeps every tensor of a call alive.

    Attributes:
        context: The `kvs_context*`.
        inputs: The queries, offsets, keys and options, as every such function takes them.
    """

    __slots__ = (
        "_given",
        "_host_offsets",
        "_offsets",
        "_options",
        "_sampling",
        "context",
        "inputs",
        "keys",
        "output",
        "queries",
        "stream",
    )

    def __init__(
        self,
        q: Array,
        q_offsets: Array | None,
        keys: Keys,
        options: Options,
        out: Array | None,
        context: Context | None,
    ) -> None:
        if context is None and keys.format is not None:
            context = keys.format.context
        self.queries = queries = borrow("q", q, FLOATS, True)
        if type(context) is not Context:
            context = resolve(context, queries.location)
        self.context: CData = context._pointer()
        self.stream: CData = (
            NULL if context._location is HOST else current_stream(context._location)
        )
        shape = queries.array.shape
        if not 3 <= len(shape) <= 4:
            raise Error(
                f"q has shape {tuple(shape)}, but must be [tokens, heads, head_dim] or "
                "[batch, tokens, heads, head_dim]"
            )
        offsets = None
        if q_offsets is not None:
            offsets = borrow_offsets("q_offsets", q_offsets)
        elif keys.count != 1 and len(shape) == 3:
            if shape[0] != keys.count:
                raise Error(
                    f"q has {shape[0]} rows for {keys.count} sequences, so q_offsets must be given"
                )
            offsets = _one_row_each(keys.count)
        self._host_offsets = offsets if offsets is not None and offsets.location is HOST else None
        if offsets is not None:
            offsets = queries.beside(offsets)
        wanted = shape if shape[-1] == keys.value_dim else (*shape[:-1], keys.value_dim)
        if out is None:
            self.output = queries.empty(wanted)
        else:
            self.output = borrow_output("out", out, FLOATS, True)
            if self.output.array.shape != wanted:
                raise Error(f"out has shape {tuple(out.shape)}, but must be {tuple(wanted)}")
        options.fit(queries)
        self.keys, self._options, self._offsets, self._given = keys, options, offsets, (q, out)
        self._sampling: Sampling | None = None
        rows = NULL if offsets is None else offsets.pointer
        self.inputs = (queries.pointer, rows, keys.pointer, options.pointer)

    @staticmethod
    def of(
        q: Array,
        k: Array,
        v: Array | None,
        *,
        q_offsets: Array | None = None,
        causal: bool = False,
        out: Array | None = None,
        context: Context | None = None,
        **arguments: Any,
    ) -> "Call":
        """Takes the arguments of attention() and paged_attention() by name."""
        layout = {name: arguments.pop(name) for name in _KEYS_ARGUMENTS.intersection(arguments)}
        keys = Keys(k, v, q_offsets, **layout)
        return Call(q, q_offsets, keys, Options(causal=causal, **arguments), out, context)

    @staticmethod
    def selecting(
        q: Array,
        k: Array,
        v: Array | None,
        *,
        budget: int | float | None = None,
        seed: int = 0,
        rule: str = "sample",
        always_sparse: bool = False,
        return_report: ReportRequest = False,
        positions: Array | None = None,
        bias: Array | None = None,
        **arguments: Any,
    ) -> "Call":
        """of(), with the arguments that choose tokens too."""
        chosen = selection(budget, seed, rule, always_sparse, return_report, positions, bias)
        call = Call.of(q, k, v, **arguments)
        keys = call.keys
        if isinstance(chosen, Sampling):
            kv_heads = 0 if keys.format is None else keys.format.kv_heads  # None is refused.
            chosen.add_outputs(
                call.queries, keys.count, kv_heads, lambda: (call._most_queries(), keys.longest())
            )
            call._sampling, call._options.pointer.sparse = chosen, chosen.options
        elif chosen is not None:
            keys.restrict(chosen, call.queries)
        return call

    def _most_queries(self) -> int:
        """Bounds one sequence's queries, without reading a GPU's memory."""
        if self._host_offsets is not None:
            return int(np.diff(self._host_offsets.numpy()).max(initial=0))
        return int(self.queries.array.shape[-3])

    def results(self) -> Any:
        q, out = self._given
        report = None if self._sampling is None else self._sampling.report(q, batched=True)
        return self._options.results(q, self.output.result(q) if out is None else out, report)


@functools.lru_cache(maxsize=16)
def _one_row_each(count: int) -> Tensor:
    return Tensor(np.arange(count + 1, dtype=np.int64), "int64")

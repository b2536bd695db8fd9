"""The ways to attend to only some of a cache's tokens: a read budget, or the caller's list."""

import dataclasses
import math
import numbers
from collections.abc import Callable
from typing import Any, Literal, TypeAlias

import numpy as np

from kvsift import _arguments
from kvsift._arrays import borrow_float32, borrow_integers
from kvsift._errors import Error
from kvsift._library import CData, lib, new_struct
from kvsift._location import HOST
from kvsift._tensor import Tensor
from kvsift._types import Array

ReportRequest: TypeAlias = bool | Literal["positions"]

_RULES = {"sample": lib.KVS_RULE_SAMPLE, "top_k": lib.KVS_RULE_TOP_K}


@dataclasses.dataclass(frozen=True, eq=False)
class Report:
    """What a sparse call read. A batch adds a leading axis of sequences where marked *.

    Attributes:
        dense: * Whether the sequence was attended densely. On a GPU it is always an array.
        tokens_read: `[rows, q_heads]`, drawn or not.
        sampled_share: `[rows, q_heads]`, the share of attention that rests on tokens drawn with a
            probability below 1. The larger it is, the noisier the output.
        positions: * `[kv_heads, width]`, the drawn tokens in rising order, padded with -1, and all
            -1 if dense. None unless `return_report` was "positions".
        probabilities: * The same shape: each drawn token's probability, padded with 0.
    """

    dense: Any
    tokens_read: Array
    sampled_share: Array
    positions: Array | None = None
    probabilities: Array | None = None


def parse_budget(name: str, budget: Any) -> tuple[int, float]:
    """Returns a count and a share, one of which is 0."""
    if type(budget) is float and 0 < budget <= 1:  # Testing for abstract types is slow.
        return 0, budget
    if type(budget) is int:
        return _arguments.integer(name, budget, 1), 0.0
    if isinstance(budget, bool) or not isinstance(budget, numbers.Real):
        raise _arguments.wrong_type(name, budget, "a count (int), a share (float) or None")
    if isinstance(budget, numbers.Integral):
        return _arguments.integer(name, budget, 1), 0.0
    if not 0 < float(budget) <= 1:
        raise Error(
            f"{name} is {budget}, but a share must be above 0 and at most 1; a count is an int"
        )
    return 0, float(budget)


class Sampling:
    """The `kvs_sparse_options*` of one call, and the outputs that it points to."""

    def __init__(
        self, budget: object, seed: object, rule: object, always_sparse: object, report: object
    ) -> None:
        options = new_struct("kvs_sparse_options*")
        self.options: CData = options
        options.budget_tokens, options.budget_share = parse_budget("budget", budget)
        options.seed = _arguments.seed_option(seed)
        options.rule = _arguments.choice("rule", rule, _RULES)
        if always_sparse is not False and _arguments.boolean("always_sparse", always_sparse):
            options.flags = lib.KVS_SPARSE_ALWAYS
        self.wants_report = self.wants_positions = False
        if report is not False:
            self.wants_positions = isinstance(report, str) and report == "positions"
            if not self.wants_positions and not isinstance(report, (bool, np.bool_)):
                raise Error(f'return_report is {report!r}, but must be True, False or "positions"')
            self.wants_report = bool(report)
        self._outputs: dict[str, Tensor] = {}

    def add_outputs(
        self, queries: Tensor, sequences: int, kv_heads: int, limits: Callable[[], tuple[int, int]]
    ) -> None:
        """Makes any report's arrays. `limits` gives the most queries and tokens of a sequence."""
        if not self.wants_report:
            return
        heads = tuple(queries.array.shape[:2])
        self._add("dense", queries.empty((sequences,), "bool"))
        self._add("tokens_read", queries.empty(heads, "int32"))
        self._add("sampled_share", queries.empty(heads, "float32"))
        if not self.wants_positions:
            return
        most_queries, tokens = limits()
        budget = self.options.budget_tokens or max(
            math.ceil(self.options.budget_share * tokens), lib.KVS_LEAST_SHARE_TOKENS
        )
        budgets = min(max(most_queries, 1), lib.KVS_MAX_SPARSE_QUERIES)
        capacity = min(budgets * budget + math.ceil(tokens / lib.KVS_WALK_TOKENS), tokens)
        self._add("positions", queries.empty((sequences, kv_heads, capacity), "int32"))
        self._add("probabilities", queries.empty((sequences, kv_heads, capacity), "float32"))

    def _add(self, field: str, output: Tensor) -> None:
        self._outputs[field] = output
        setattr(self.options, field, output.pointer)

    def report(self, like: Array, batched: bool) -> Report | None:
        if not self.wants_report:
            return None
        fields = {field: output.result(like) for field, output in self._outputs.items()}
        if not batched:
            dense = self._outputs["dense"]
            on_host = dense.location is HOST
            fields["dense"] = bool(dense.array[0]) if on_host else dense.reshaped(()).result(like)
            for field in fields.keys() & {"positions", "probabilities"}:
                output = self._outputs[field]
                fields[field] = output.reshaped(tuple(output.array.shape[1:])).result(like)
        return Report(**fields)


class Listed:
    """A caller's positions and their biases."""

    def __init__(self, positions: Array, bias: Array | None) -> None:
        self._positions = borrow_integers("positions", positions)
        self._bias = None if bias is None else borrow_float32("bias", bias, "position")
        shape = tuple(self._positions.array.shape)
        if not 1 <= len(shape) <= 3:
            raise Error(
                f"positions has shape {shape}, but must be [width], [rows, width] or "
                "[rows, lists, width]"
            )
        if self._bias is not None and tuple(self._bias.array.shape) != shape:
            raise Error(
                f"bias has shape {tuple(self._bias.array.shape)}, but positions has {shape}"
            )

    def tensors(self, queries: Tensor) -> tuple[Tensor, Tensor | None]:
        """Views both as `[rows, lists, width]`."""
        bias = None if self._bias is None else _with_three_axes(self._bias, queries)
        return _with_three_axes(self._positions, queries), bias


def _with_three_axes(given: Tensor, queries: Tensor) -> Tensor:
    tensor, shape = queries.beside(given), tuple(given.array.shape)
    if len(shape) == 1:
        return tensor.with_axes(2).repeated(queries.array.shape[0])
    return tensor if len(shape) == 3 else tensor.reshaped((shape[0], 1, shape[1]))


def selection(
    budget: object,
    seed: object,
    rule: object,
    always_sparse: object,
    return_report: object,
    positions: Array | None,
    bias: Array | None,
) -> Sampling | Listed | None:
    """Reads the arguments of attend() that choose tokens. None means every token."""
    if bias is not None and positions is None:
        raise Error("bias is given, but positions is not")
    if budget is not None:
        if positions is not None:
            raise Error("budget and positions are both given, but only one can choose the tokens")
        return Sampling(budget, seed, rule, always_sparse, return_report)
    if return_report is not False:
        raise Error("return_report needs a budget")
    return None if positions is None else Listed(positions, bias)

"""Queries made ready for scanning an index."""

from kvsift import _arguments
from kvsift._arrays import borrow
from kvsift._context import Context
from kvsift._current import current_stream
from kvsift._errors import Error
from kvsift._handle import Handle, create
from kvsift._library import CData, lib
from kvsift._tensor import Tensor
from kvsift._types import Array

_SCORINGS = {"unquantised": lib.KVS_SCORING_UNQUANTISED, "gram": lib.KVS_SCORING_GRAM}
_MAX_QUERY_HEADS = 65536  # The library's limit.


class Query(Handle):
    """A copy of some queries, prepared for scanning. Index.prepare() makes one.

    It serves every index with the same context, format, size and seed whose head count divides its
    own. Threads may share it.

    Attributes:
        shape: That of the array that it was made from.
        scoring: "unquantised" or "gram".
    """

    def __init__(self, index: CData, heads: int, context: Context, q: Array, scoring: str) -> None:
        mode = _arguments.choice("scoring", scoring, _SCORINGS)
        given = borrow("q", q)
        self.shape: tuple[int, ...] = tuple(given.array.shape)
        if not 1 <= len(self.shape) <= 3:
            raise Error(
                f"q has shape {self.shape}, but must be [dim], [q_heads, dim] or "
                "[rows, q_heads, dim]"
            )
        self._rows, self._heads, dim = (1, 1, *self.shape)[-3:]
        if heads == 1 and len(self.shape) == 2 and not 1 <= self._heads <= _MAX_QUERY_HEADS:
            self._rows, self._heads = self._heads, 1  # Any number of queries can read one head.
        queries = given.reshaped((self._rows, self._heads, dim))
        make, destroy = lib.kvs_query_create, lib.kvs_query_destroy
        stream = current_stream(context._location)
        self._owned = create("kvs_query", make, destroy, index, queries.pointer, mode, stream)
        self.context = context
        self.scoring = scoring
        self._given, self._like = given, q  # Only so that results are the same kind of array.

    def _output(self, type_name: str, *trailing: int) -> Tensor:
        """Makes a `[rows, q_heads, *trailing]` output for the library."""
        return self._given.empty((self._rows, self._heads, *trailing), type_name)

    def _result(self, output: Tensor) -> Array:
        """Gives such an output the leading axes that the caller's queries had."""
        return output.reshaped((*self.shape[:-1], *output.array.shape[2:])).result(self._like)

    def __repr__(self) -> str:
        return f"<Query of shape {self.shape}, {self.scoring}>"

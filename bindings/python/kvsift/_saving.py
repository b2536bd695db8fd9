"""Saves sequences and indexes."""

import abc
import contextlib
from collections.abc import Callable, Mapping
from typing import Any

from kvsift import _arguments
from kvsift._arguments import Integers
from kvsift._context import Context
from kvsift._current import current_stream
from kvsift._file import Path, Progress, Reporter, checked_path
from kvsift._labels import text, token_array
from kvsift._library import NULL, CData, check, ffi, new_struct


class Saveable(abc.ABC):
    context: Context
    _lock: contextlib.AbstractContextManager[Any]
    _to_path: CData  # The C functions.
    _to_memory: CData

    @abc.abstractmethod
    def _open(self, context: Context | None) -> CData: ...

    def save(
        self,
        path: Path,
        *,
        model: str = "",
        adapter: str = "",
        metadata: Mapping[str, str] | None = None,
        token_ids: Integers | None = None,
        start: int = 0,
        progress: Progress | None = None,
        context: Context | None = None,
    ) -> None:
        """Saves it to a safetensors file, atomically and durably.

        A view of a sequence's index is saved with that sequence instead.

        Args:
            model, adapter: Name the weights that made the keys. A load must give the same.
            metadata, token_ids: The caller's own, which File gives back. By the ids, a load finds
                pages to share in the prefix store.
            start: Leaves out a sequence's pages before this token, but for the few that a prefix
                of that length has not yet sealed. The file must then be loaded onto that prefix.
            progress: Is called with the bytes done and the bytes in all, and cancels the save by
                raising. It must not use this object.
        """
        saving = _Saving(self.context, model, adapter, metadata, token_ids, start, progress)
        with self._lock:
            saving.to_path(self._to_path, self._open(context), path)

    def to_bytes(
        self,
        *,
        model: str = "",
        adapter: str = "",
        metadata: Mapping[str, str] | None = None,
        token_ids: Integers | None = None,
        start: int = 0,
        progress: Progress | None = None,
        context: Context | None = None,
    ) -> bytes:
        """Returns the bytes that save() would write."""
        saving = _Saving(self.context, model, adapter, metadata, token_ids, start, progress)
        with self._lock:
            return saving.to_bytes(self._to_memory, self._open(context))


class _Saving:
    """The options of a save, which the constructor checks."""

    def __init__(
        self,
        context: Context,
        model: str,
        adapter: str,
        metadata: Mapping[str, str] | None,
        token_ids: Integers | None,
        start: int,
        progress: Progress | None,
    ) -> None:
        if metadata is not None and not isinstance(metadata, Mapping):
            raise _arguments.wrong_type("metadata", metadata, "a dict of strings or None")
        pairs = [
            (text("a key of metadata", key), text(f"metadata[{key!r}]", value))
            for key, value in (metadata or {}).items()
        ]
        items = ffi.new("kvs_metadata[]", pairs)
        names = text("model", model), text("adapter", adapter)
        ids = token_array(() if token_ids is None else token_ids)
        self._kept = pairs, items, names, ids
        self._stream = current_stream(context._location)
        self._reporter = Reporter(progress)
        self._options = options = new_struct("kvs_save_options*")
        options.model, options.adapter = names
        options.metadata, options.metadata_count = items, len(items)
        options.token_ids, options.token_count = ids, len(ids)
        options.start = _arguments.integer("start", start)
        options.progress = self._reporter.callback

    def to_path(self, save: Callable[..., CData], handle: CData, path: Path) -> None:
        with self._reporter:
            check(save(handle, checked_path("path", path, "a path"), self._options, self._stream))

    def to_bytes(self, save: Callable[..., CData], handle: CData) -> bytes:
        size = ffi.new("int64_t*")
        check(save(handle, NULL, 0, self._options, self._stream, size))
        contents = bytes(size[0])  # Nothing else has seen it, so it can be filled in place.
        with self._reporter:
            check(
                save(handle, ffi.from_buffer(contents), size[0], self._options, self._stream, size)
            )
        return contents

"""Opens and loads saved sequences and indexes."""

import json
import os
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from kvsift import _arguments
from kvsift._context import Context
from kvsift._current import current_stream
from kvsift._errors import Error
from kvsift._handle import Handle, create
from kvsift._labels import text
from kvsift._library import NULL, CData, check, ffi, lib, new_struct, to_str

Path: TypeAlias = str | os.PathLike[str]
Contents: TypeAlias = bytes | bytearray | memoryview
Progress: TypeAlias = Callable[[int, int], object]


class Reporter:
    """Passes progress on. An exception cancels the call, and leaves the `with` block."""

    def __init__(self, progress: Progress | None) -> None:
        if progress is not None and not callable(progress):
            raise _arguments.wrong_type("progress", progress, "callable or None")
        raised: list[BaseException] = []

        def report(_: CData, done: int, total: int) -> int:
            if progress is not None:
                progress(done, total)
            return 0

        # It runs even without `progress`, since Python handles Ctrl-C only between statements.
        self.callback = ffi.callback(
            "kvs_progress_fn", report, error=1, onerror=lambda _, error, __: raised.append(error)
        )
        self._raised = raised

    def __enter__(self) -> CData:
        return self.callback

    def __exit__(self, *exception: object) -> None:
        if self._raised:
            raise self._raised.pop() from None


class File(Handle):
    """A saved sequence or index, whose header has been checked. Threads may share it.

    Args:
        source: A path; or a file's contents, which must not change while this is open.

    Attributes:
        kind: "sequence" or "index".
        version: Of the format.
        bytes, page_bytes: The file's size, and how much of a cache's capacity its pages take.
        tokens: The longest layer's length.
        start: A partial file's: it is loaded onto a prefix of this many tokens. Otherwise 0.
        model, adapter, metadata: As saved.
        layers: A dict of each layer's shape, formats and length.
        recent_format, seed: What a cache needs, with the same layers, to load it.
    """

    def __init__(self, source: Path | Contents) -> None:
        if isinstance(source, (bytes, bytearray, memoryview)):
            if not memoryview(source).c_contiguous:
                raise Error("source is a memoryview that is not contiguous")
            memory = ffi.from_buffer(source)

            def destroy(file: CData, _: CData = memory) -> None:  # The bytes outlive the handle.
                lib.kvs_file_destroy(file)

            self._owned = create("kvs_file", lib.kvs_file_open_memory, destroy, memory, len(memory))
        else:
            path = checked_path("source", source, "a path, or a file's bytes")
            self._owned = create("kvs_file", lib.kvs_file_open, lib.kvs_file_destroy, path)
        info = new_struct("kvs_file_info*")
        check(lib.kvs_file_get_info(self._owned, info))
        self.kind = "sequence" if info.kind == lib.KVS_FILE_SEQUENCE else "index"
        self.version: int = info.version
        self.bytes: int = info.bytes
        self.page_bytes: int = info.page_bytes
        self.tokens: int = info.tokens
        self.start: int = info.start
        self.model = to_str(info.model)
        self.adapter = to_str(info.adapter)
        items = (info.metadata[i] for i in range(info.metadata_count))
        self.metadata = {to_str(item.key): to_str(item.value) for item in items}
        self.layers: list[dict[str, Any]] = json.loads(to_str(info.layers))
        self.recent_format = to_str(info.recent_format) or None
        self.seed: int = info.seed
        self._token_count: int = info.token_count

    @property
    def token_ids(self) -> NDArray[np.int32]:
        """The ids that were saved, if any."""
        ids = np.empty(self._token_count, np.int32)
        target = ffi.from_buffer("int32_t[]", ids)
        check(lib.kvs_file_read_token_ids(self._pointer(), target, ids.size))
        return ids

    def verify(self, progress: Progress | None = None) -> None:
        """Checks every byte, as loading does, in little memory."""
        with Reporter(progress) as callback:
            check(lib.kvs_file_verify(self._pointer(), callback, NULL))

    def __repr__(self) -> str:
        return "<File, closed>" if self.closed else f"<File of {self.tokens} tokens, a {self.kind}>"


Source: TypeAlias = Path | Contents | File


def opened(source: Source) -> File:
    return source if isinstance(source, File) else File(source)


def load(
    type_name: str,
    make: Callable[..., CData],
    destroy: Callable[[CData], None],
    parent: CData,
    context: Context,
    file: File,
    model: str,
    adapter: str,
    progress: Progress | None,
    onto: CData = NULL,
) -> CData:
    options = new_struct("kvs_load_options*")
    options.onto = onto
    names = text("model", model), text("adapter", adapter)
    options.model, options.adapter = names
    stream = current_stream(context._location)
    with Reporter(progress) as options.progress:
        return create(type_name, make, destroy, parent, file._pointer(), options, stream)


def checked_path(name: str, value: Any, expected: str) -> bytes:
    if not isinstance(value, (str, os.PathLike)):
        raise _arguments.wrong_type(name, value, expected)
    try:
        path = os.fsencode(value)
    except UnicodeEncodeError as failure:
        raise Error(f"{name} is not a valid path: {failure.reason}") from None
    if b"\0" in path:
        raise Error(f"{name} has a null character")
    return path

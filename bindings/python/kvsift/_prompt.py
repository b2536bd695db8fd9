"""What the prefix store takes and reports."""

import dataclasses
from typing import NamedTuple, TypeAlias

from kvsift import _arguments
from kvsift._arguments import Integers
from kvsift._errors import Error
from kvsift._labels import text, token_array
from kvsift._library import CData, ffi, lib, new_struct


class Content(NamedTuple):
    """What stands behind a run of placeholder tokens, such as an image."""

    first: int
    tokens: int
    hash: bytes  # 1 to 32 bytes, such as `hashlib.sha256(pixels).digest()`.


ContentList: TypeAlias = list[Content] | tuple[Content, ...]


@dataclasses.dataclass(frozen=True)
class PrefixUsage:
    """The state of a cache's prefix store. The last four count from the cache's making."""

    prefixes: int
    bytes_stored: int
    bytes_evictable: int
    lookups: int
    tokens_asked: int
    tokens_found: int
    bytes_evicted: int


class Prompt:
    """Keeps a `kvs_prompt*` and all that it points to."""

    def __init__(
        self, token_ids: Integers, model: str, adapter: str, salt: str, contents: ContentList
    ) -> None:
        if not isinstance(contents, (list, tuple)):
            raise _arguments.wrong_type("contents", contents, "a list of kvsift.Content")
        ids = token_array(token_ids)
        names = text("model", model), text("adapter", adapter), text("salt", salt)
        fields = [_fields(f"contents[{i}]", content) for i, content in enumerate(contents)]
        runs = ffi.new("kvs_content[]", fields)
        self._kept = ids, names, runs
        self.pointer: CData = new_struct("kvs_prompt*")
        self.pointer.token_ids, self.pointer.token_count = ids, len(ids)
        self.pointer.model, self.pointer.adapter, self.pointer.salt = names
        self.pointer.contents, self.pointer.content_count = runs, len(runs)


def _fields(name: str, content: object) -> tuple[int, int, list[int]]:
    if not isinstance(content, tuple) or len(content) != len(Content._fields):
        raise _arguments.wrong_type(name, content, "a kvsift.Content")
    first, tokens, digest = content
    if not isinstance(digest, (bytes, bytearray)):
        raise _arguments.wrong_type(f"{name}.hash", digest, "bytes")
    if not 1 <= len(digest) <= lib.KVS_CONTENT_HASH_BYTES:
        raise Error(
            f"{name}.hash has {len(digest)} bytes, but must have 1 to {lib.KVS_CONTENT_HASH_BYTES}"
        )
    return (
        _arguments.integer(f"{name}.first", first),
        _arguments.integer(f"{name}.tokens", tokens, 1),
        list(digest),
    )

"""The file of a saved transformers cache.

It is a safetensors file of byte tensors: `row.<i>` is what Sequence.to_bytes() gives, and `state`
is the rest, as plain data from torch.save().
"""

import hashlib
import io
import os
import tempfile
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
import torch

from kvsift import Code, Error
from kvsift._file import Path, checked_path

_VERSION = 1
_CODES: dict[type, Code] = {
    FileNotFoundError: Code.NOT_FOUND,
    PermissionError: Code.PERMISSION_DENIED,
    IsADirectoryError: Code.FAILED_PRECONDITION,
    NotADirectoryError: Code.FAILED_PRECONDITION,
}


def write(path: Path, state: dict[str, Any], rows: list[bytes]) -> None:
    """Replaces any file at `path` atomically."""
    target = os.path.realpath(os.fsdecode(checked_path("path", path, "a path")))
    buffer = io.BytesIO()
    torch.save(state, buffer)
    parts = {"state": buffer.getvalue()} | {f"row.{i}": row for i, row in enumerate(rows)}
    tensors = {name: np.frombuffer(part, np.uint8) for name, part in parts.items()}
    checksum = hashlib.sha256(parts["state"]).hexdigest()  # Rows have their own.
    metadata = {"kvsift.transformers": str(_VERSION), "sha256": checksum}
    try:
        with tempfile.TemporaryDirectory(dir=os.path.dirname(target)) as folder:
            draft = os.path.join(folder, "cache")
            safetensors.numpy.save_file(tensors, draft, metadata)
            os.chmod(draft, 0o600)
            with open(draft, "r+b") as file:  # Windows flushes only a file open for writing.
                os.fsync(file.fileno())
            os.replace(draft, target)
    except (OSError, safetensors.SafetensorError) as failure:
        raise _file_error("write", path, failure) from None


def read(path: Path, device: torch.device | None) -> tuple[dict[str, Any], list[memoryview]]:
    """The state's tensors go to `device`, or else to where they were."""
    source = os.fsdecode(checked_path("path", path, "a path"))
    try:
        open(source, "rb").close()  # Its errors are more exact than safetensors'.
        with safetensors.safe_open(source, "numpy") as file:
            metadata = file.metadata() or {}
            _check_version(source, metadata.get("kvsift.transformers"))
            contents = file.get_tensor("state").tobytes()
            if hashlib.sha256(contents).hexdigest() != metadata.get("sha256"):
                raise Error(f"{source} is damaged: its checksum is wrong", Code.DATA_LOSS)
            state = _unpack(source, contents, device)
            return state, [file.get_tensor(f"row.{i}").data for i in range(state["rows"])]
    except OSError as failure:
        raise _file_error("read", path, failure) from None
    except safetensors.SafetensorError as failure:
        raise Error(f"{source} is damaged, or no saved cache: {failure}", Code.DATA_LOSS) from None


def _unpack(source: str, contents: bytes, device: torch.device | None) -> Any:
    try:
        return torch.load(io.BytesIO(contents), device, weights_only=True)
    except RuntimeError as failure:
        raise Error(f"cannot load {source}; give another device: {failure}") from None


def _check_version(source: str, version: str | None) -> None:
    if version is None:
        raise Error(f"{source} is not from kvsift.transformers.Cache.save()")
    if version != str(_VERSION):
        raise Error(
            f"{source} has version {version}, but this kvsift reads {_VERSION}", Code.UNIMPLEMENTED
        )


def _file_error(verb: str, path: Path, failure: Exception) -> Error:
    reason = getattr(failure, "strerror", None) or failure
    return Error(f"cannot {verb} {path}: {reason}", _CODES.get(type(failure), Code.UNAVAILABLE))

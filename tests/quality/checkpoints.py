"""Announces each step of a run, and keeps its result so that a stopped run can resume."""

import hashlib
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import torch

T = TypeVar("T")

OUT_OF_TIME = 75  # The exit status EX_TEMPFAIL: run again.


def digest(*paths: Path) -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:16]


class Checkpoints:
    """With no folder it keeps nothing. With `seconds` it starts no step after that long."""

    def __init__(self, folder: Path | None, seconds: float | None) -> None:
        self._folder = folder
        self._seconds = seconds
        self._started = time.monotonic()

    def step(self, label: str, inputs: object, compute: Callable[[], T]) -> T:
        """`inputs` is everything that the result depends on."""
        name = hashlib.sha256(repr((label, inputs)).encode()).hexdigest()[:24]
        path = self._folder and self._folder / f"{name}.pt"
        if path and path.exists():
            return torch.load(path, mmap=True)
        elapsed = time.monotonic() - self._started
        if self._seconds is not None and elapsed > self._seconds:
            print("out of time: run the same command to continue", file=sys.stderr)
            raise SystemExit(OUT_OF_TIME)
        print(f"[{elapsed:4.0f} s] {label}", file=sys.stderr, flush=True)
        result = compute()
        if path:
            path.parent.mkdir(parents=True, exist_ok=True)
            torch.save(result, path.with_suffix(".partial"))
            path.with_suffix(".partial").rename(path)
        return result

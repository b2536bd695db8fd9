"""An object in a process of its own, whose memory, threads and copy of ggml are its alone."""

import contextlib
import dataclasses
import multiprocessing
import pkgutil
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

BATCH = 256  # Tokens in a prefill.


@dataclasses.dataclass(frozen=True)
class Setup:
    """A context's cache."""

    formats: str | None = None  # None for stock llama.cpp.
    budget: float | None = None
    flash: bool = True
    cache: str = "f16"  # llama.cpp's own type.
    unified: bool = True


_objects: list[object] = []


def _start(name: str, *arguments: object) -> None:
    _objects.append(pkgutil.resolve_name(f"{__package__}.{name}")(*arguments))


def _call(method: str, *arguments: object) -> object:
    return getattr(_objects[0], method)(*arguments)


class Worker(contextlib.AbstractContextManager["Worker"]):
    """`name` is "module:Class" in this package."""

    def __init__(self, name: str, model: Path, *arguments: object) -> None:
        self._process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self._process.submit(_start, name, model, *arguments).result()

    def ask(self, method: str, *arguments: object) -> Any:
        return self._process.submit(_call, method, *arguments).result()

    def __exit__(self, *_: object) -> None:
        self._process.shutdown()

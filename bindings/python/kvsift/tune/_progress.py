"""A progress bar for each stage."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator

from tqdm.auto import tqdm  # type: ignore[import-untyped]

_LAYOUT = "{desc:<22} {percentage:3.0f}% |{bar:30}| {elapsed}, {remaining} left"


@dataclasses.dataclass(frozen=True)
class Progress:
    shown: bool

    @contextlib.contextmanager
    def __call__(self, stage: str, total: int) -> Iterator[Callable[[int], object]]:
        """Gives a function that counts work as done."""
        with tqdm(desc=stage, total=total, disable=not self.shown, bar_format=_LAYOUT) as bar:
            yield bar.update

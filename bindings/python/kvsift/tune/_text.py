"""Turns a user's text into tokens to fit on, and others to judge on."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

import charset_normalizer
import torch

from kvsift import PAGE_TOKENS, Code, Error, _arguments

Text: TypeAlias = str | os.PathLike[str] | Sequence[int] | torch.Tensor | None

DEFAULT_TEXT = Path(__file__).parent / "data/text.txt"
FIRST_TO_SEE_SEALED = 3 * PAGE_TOKENS  # Page 1 is sealed once page 2 is full.
LEAST_TOKENS = FIRST_TO_SEE_SEALED + PAGE_TOKENS
_MOST_FILE_BYTES = 2**30
_MOST_CHARACTERS_A_TOKEN = 32  # Bounds how much of a long text is tokenised.


def read_text(text: Text) -> str | torch.Tensor:
    """Returns the characters, with any line ending as a line feed, or else the token ids."""
    text = DEFAULT_TEXT if text is None else text
    if isinstance(text, os.PathLike) or (isinstance(text, str) and os.path.isfile(text)):
        text = _read_file(Path(text))
    if isinstance(text, str):
        return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    try:
        ids = torch.as_tensor(text).squeeze(0)
    except (TypeError, ValueError, RuntimeError):
        raise _arguments.wrong_type("text", text, "a string, a path or token ids") from None
    if ids.ndim != 1 or (ids.is_floating_point() and len(ids)):
        raise Error(f"text is {ids.dtype} of shape {tuple(ids.shape)}, but ids are a row of ints")
    return ids.long()


def _read_file(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(_MOST_FILE_BYTES + 1)
    except OSError as failure:
        code = Code.NOT_FOUND if isinstance(failure, FileNotFoundError) else Code.INVALID_ARGUMENT
        raise Error(f'cannot read the text "{path}": {failure.strerror}', code) from None
    if len(data) > _MOST_FILE_BYTES:
        raise Error(f'the text "{path}" is over 1 GiB; only its start is used, so cut it')
    decoded = charset_normalizer.from_bytes(data, preemptive_behaviour=False).best()
    if decoded is None or data.startswith(b"%PDF-"):
        raise Error(f'"{path}" is not plain text; save it as text in UTF-8')
    return str(decoded)


def split_text(
    text: str | torch.Tensor, tokenizer: Any, tokens: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns the first `tokens` ids and the next; of a shorter text, its halves, in whole pages.

    Both start with the tokenizer's beginning-of-text token, if it adds one.
    """
    start = torch.empty(0, dtype=torch.long)
    if isinstance(text, str):
        enough = text[: 2 * tokens * _MOST_CHARACTERS_A_TOKEN]
        text = torch.tensor(tokenizer(enough, verbose=False).input_ids, dtype=torch.long)
        if len(text) and text[0] == tokenizer.bos_token_id:
            start = text[:1]
    each = min(tokens, len(text) // 2) // PAGE_TOKENS * PAGE_TOKENS
    if each < LEAST_TOKENS:
        raise Error(
            f"the text is too short: it has {len(text)} tokens, and needs {2 * LEAST_TOKENS}. Half "
            f"is fitted and half judged, and no page is sealed before token {FIRST_TO_SEE_SEALED}"
        )
    return text[:each], torch.cat([start, text[each:]])[:each]


def check_held_out(fitted: torch.Tensor, held_out: torch.Tensor) -> None:
    """Refuses a text that was lengthened by repeating it."""
    seen, runs = (ids.unfold(0, PAGE_TOKENS, 1).tolist() for ids in (fitted, held_out))
    known = set(map(tuple, seen))
    if (share := sum(tuple(run) in known for run in runs) / len(runs)) > 0.5:
        raise Error(
            f"{share:.0%} of the text to judge on repeats the {len(fitted)} tokens to fit on, so "
            "it is not held out; give a text that does not repeat itself"
        )

"""Finds the Doxygen comment of a declaration, and lays it out as Markdown."""

import functools
import re
import textwrap
from pathlib import Path

from .model import Doc

_PARAMETER = re.compile(r"@param(?:\[([\w,]+)\])? (\w+) (.*)")
_DIRECTIONS = {"out": "Written. ", "in,out": "Read and written. "}
_HEADINGS = {"@thread_safety ": "Thread safety: ", "@ownership ": "Ownership: "}
_GROUPING = ("@file", "@ingroup", "@defgroup", "@addtogroup", "@{", "@}")


@functools.cache
def _lines(header: Path) -> list[str]:
    return header.read_text("utf-8").splitlines(keepends=True)


def _comment_at(header: Path, line: int) -> str:
    """The `/**<` comment that begins on a line, or else the `/**` comment that ends above it."""
    lines = _lines(header)
    if "/**<" in lines[line - 1]:
        return "".join(lines[line - 1 :]).partition("/**<")[2].partition("*/")[0]
    # A long declaration may have its type on the line above its name.
    above = re.sub(r"(?<=\*/\n)[\w *]+\n\Z", "", "".join(lines[: line - 1])).rstrip(" \n")
    comment = above.rpartition("/*")[2]
    is_leading = comment.startswith("*") and not comment.startswith("*<")
    return comment[1:-2] if is_leading and comment.endswith("*/") else ""


def _blocks(comment: str) -> list[str]:
    text = re.sub(r"^ *\*? ?", "", comment, flags=re.MULTILINE)
    text = re.sub(r"(?:#|@ref |@p )(?=\w)", "", text)
    text = re.sub(r"^@par (.+?):?\n", r"@par \1: ", text, flags=re.MULTILINE)
    blocks = [block.strip() for block in re.split(r"\n\s*\n|\n(?=@|- )", text) if block.strip()]
    return [block if block.startswith("|") else " ".join(block.split()) for block in blocks]


def find(header: Path, line: int) -> Doc:
    doc = Doc()
    for block in _blocks(_comment_at(header, line)):
        if parameter := _PARAMETER.fullmatch(block):
            doc.parameters[parameter[2]] = _DIRECTIONS.get(parameter[1], "") + parameter[3]
        elif block.startswith("@return "):
            doc.returns = block.removeprefix("@return ")
        elif not block.startswith(_GROUPING):
            doc.paragraphs.append(re.sub(r"^@\w+ |^- ", lambda m: _HEADINGS.get(m[0], ""), block))
    return doc


def lay_out(doc: Doc, marker: str, bullet: str = "- ") -> list[str]:
    """Returns comment lines that begin with `marker` and fit in 100 columns."""

    def wrap(text: str, first: str = "") -> list[str]:
        if text.startswith("|"):
            return text.splitlines()
        # Spaces within backticks do not break, so that a shape stays on one line.
        text = re.sub(r"`[^`]{1,60}`", lambda code: code[0].replace(" ", "\0"), text)
        lines = textwrap.wrap(
            text,
            99 - len(marker),
            initial_indent=first,
            subsequent_indent=" " * len(first),
            break_on_hyphens=False,
        )
        return [line.replace("\0", " ") for line in lines]

    items = [wrap(f"`{name}`: {text}", bullet) for name, text in doc.parameters.items()]
    groups = [wrap(paragraph) for paragraph in doc.paragraphs]
    if items:
        groups += [["Parameters:"], [line for item in items for line in item]]
    if doc.returns:
        groups.append(wrap(f"Returns: {doc.returns}"))
    return [f"{marker} {line}".rstrip() for group in groups for line in ["", *group]][1:]

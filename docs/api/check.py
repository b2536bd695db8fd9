"""Fails unless every function's page has its ownership, thread safety, errors and shapes.

It reads the XML that Doxygen wrote beside the site. Doxygen itself refuses what has no comment.
"""

import re
import sys
import xml.etree.ElementTree as ElementTree
from collections.abc import Iterator
from pathlib import Path

_HEADERS = Path(__file__).parents[2] / "include/kvsift"
_SHAPE = re.compile(r"\[.+\]|\bshape\b|^(As for|Likewise)")
_ERRORS = re.compile(r"KVS_[A-Z_]+|kvs_\w+\(\)")


def _text(element: ElementTree.Element | None) -> str:
    return "" if element is None else " ".join("".join(element.itertext()).split())


def _gaps(function: ElementTree.Element) -> Iterator[str]:
    brief = _text(function.find("briefdescription"))
    if not brief:
        yield "a first sentence that says what it does"
    titles = {_text(part.find("title")) for part in function.iter("simplesect")}
    for title, command in (("Ownership", "@ownership"), ("Thread safety", "@thread_safety")):
        if title not in titles:
            yield command
    if _text(function.find("type")) == "kvs_error *":
        if not _ERRORS.search(_text(function.find(".//simplesect[@kind='return']"))):
            yield "error codes in its @return"
    elif "cannot fail" not in _text(function):
        yield '"It cannot fail."'
    described = {
        _text(item.find(".//parametername")): _text(item.find("parameterdescription"))
        for item in function.iter("parameteritem")
    }
    for parameter in function.findall("param"):
        name = _text(parameter.find("declname"))
        is_tensor = "kvs_tensor" in _text(parameter.find("type"))
        if is_tensor and not _SHAPE.search(described.get(name, "")):
            yield f"the shape of {name}"


def main(folder: Path) -> int:
    grouped = {
        _text(member.find("name")): member
        for group in folder.glob("group__*.xml")
        for member in ElementTree.parse(group).iterfind(".//memberdef[@kind='function']")
    }
    headers = "".join(path.read_text() for path in sorted(_HEADERS.glob("*.h")))
    declared = re.findall(r"^KVS_API [^(;]*?(kvs_\w+)\(", headers, re.MULTILINE)
    problems = [
        f"{name} lacks {gap}"
        for name in declared
        for gap in (_gaps(grouped[name]) if name in grouped else ["a group"])
    ]
    print("\n".join(problems) or f"All {len(declared)} functions are fully documented.")
    return int(bool(problems) or not declared)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))

"""Derives the Python package's cffi declarations from the public headers.

Run it after changing a header: python3 bindings/generate/python_declarations.py
With --check it writes nothing, and fails if the committed output is out of date.
"""

import argparse
import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
INCLUDE = ROOT / "include"
OUTPUT = ROOT / "bindings/python/kvsift/_declarations.py"

TEMPLATE = '''"""The C ABI. Made by bindings/generate/python_declarations.py: do not edit."""

DECLARATIONS = """
{}
"""
'''


def headers_in_dependency_order() -> list[Path]:
    ordered: list[Path] = []

    def visit(header: Path) -> None:
        if header not in ordered:
            for name in re.findall(r'^#include "(.+)"', header.read_text("utf-8"), re.MULTILINE):
                visit(INCLUDE / name)
            ordered.append(header)

    for header in sorted(INCLUDE.glob("kvsift/*.h")):
        visit(header)
    return ordered


def declarations(header: str) -> list[str]:
    """Returns the lines that cffi can parse: types, functions and integer constants."""
    text = re.sub(r"/\*.*?\*/", "", header, flags=re.DOTALL)
    text = re.sub(r"#ifdef __cplusplus.*?#endif", "", text, flags=re.DOTALL)
    lines = []
    for line in text.splitlines():
        # C spells the least int32 as a difference, which cffi cannot read.
        if constant := re.fullmatch(r"#define (\w+) \(?(-?\d+)(?: - (\d+))?\)?\s*", line):
            lines.append(f"#define {constant[1]} {int(constant[2]) - int(constant[3] or 0)}")
        elif line.strip() and not line.startswith("#"):
            indent = "    " if line.startswith(" ") else ""
            lines.append(indent + " ".join(line.removeprefix("KVS_API").split()))
    return lines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    headers = [path.read_text("utf-8") for path in headers_in_dependency_order()]
    module = TEMPLATE.format("\n".join(line for text in headers for line in declarations(text)))
    if not parser.parse_args().check:
        OUTPUT.write_text(module, "utf-8")
    elif OUTPUT.read_text("utf-8") != module:
        raise SystemExit(f"{OUTPUT.name} is out of date; run python3 {__file__}")


if __name__ == "__main__":
    main()

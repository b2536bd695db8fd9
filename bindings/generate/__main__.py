"""Writes the raw Rust, Go and Python bindings from the public headers.

Run it from the repository's root after changing a header. It needs pycparser and a C compiler.
"""

import argparse
from pathlib import Path

from . import go, headers, python, rust

ROOT = Path(__file__).resolve().parents[2]
OUTPUTS = {
    "bindings/go/sys/sys.go": go.render,
    "bindings/python/kvsift/_declarations.py": python.render,
    "bindings/rust/kvsift-sys/src/raw.rs": rust.render,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bindings.generate", description=__doc__)
    parser.add_argument("--check", action="store_true", help="only fail if an output is stale")
    parser.add_argument("--include", type=Path, default=ROOT / "include", help="the headers' root")
    arguments = parser.parse_args()
    declarations = headers.read(arguments.include)
    stale = []
    for name, render in OUTPUTS.items():
        path, text = ROOT / name, render(declarations)
        if path.exists() and path.read_text("utf-8") == text:
            continue
        stale.append(name)
        if not arguments.check:
            path.write_text(text, "utf-8")
    if arguments.check and stale:
        raise SystemExit(f"Out of date: {', '.join(stale)}. Run {parser.prog}")


if __name__ == "__main__":
    main()

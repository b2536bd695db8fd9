"""The hand-written Rust and Go layers and their pages of the manual keep up."""

import re
import textwrap
from pathlib import Path

import pytest

from bindings.generate import headers, model
from bindings.generate.go import camel_case

ROOT = Path(__file__).parents[2]
DECLARATIONS = headers.read(ROOT / "include")


def names():
    """Yields each function and enumerator, and each field after a dot."""
    for item in DECLARATIONS:
        if isinstance(item, model.Function) and not item.is_callback:
            yield item.name
        elif isinstance(item, model.Enum):
            yield from (member.name for member in item.members)
        elif isinstance(item, model.Struct):
            yield from (f".{field.name}" for field in item.fields)


def unused(sources, pattern):
    paths = [path for path in ROOT.glob(sources) if not path.name.endswith("_test.go")]
    code = re.sub(r"//.*", "", "".join(path.read_text() for path in paths))
    return {name for name in names() if not re.search(pattern(name), code)}


def test_rust_uses_the_whole_api():
    def pattern(name):
        return rf"\b{name[1:]}\b" if name[0] == "." else rf"sys::{name}\b"

    # A null error, the last arm of a match, a call for hosts with OpenMP, a call without its
    # options, and what kvsift-sys sets.
    assert unused("bindings/rust/kvsift/src/*.rs", pattern) == {
        "KVS_OK",
        "KVS_SUPPORTED",
        "kvs_context_use_openmp",
        "kvs_pages_seal",
        ".struct_size",
    }


def test_go_uses_the_whole_api():
    def pattern(name):
        return rf"\b{camel_case(name[1:])}\b" if name[0] == "." else rf"sys\.{camel_case(name)}\b"

    # A null error, a call for hosts with OpenMP, a call without its options, a field that stays 0,
    # and one set by its place.
    assert unused("bindings/go/*.go", pattern) == {
        "KVS_OK",
        "kvs_context_use_openmp",
        "kvs_pages_seal",
        ".byte_offset",
        ".struct_size",
    }


def test_the_crates_have_the_headers_version():
    values = {item.name: item.value for item in DECLARATIONS if isinstance(item, model.Constant)}
    version = ".".join(str(values[f"KVS_VERSION_{part}"]) for part in ("MAJOR", "MINOR", "PATCH"))
    assert f'\nversion = "{version}"' in (ROOT / "bindings/rust/Cargo.toml").read_text()


@pytest.mark.parametrize(
    ("language", "examples"), [("rust", "kvsift/examples/*.rs"), ("go", "examples/*/main.go")]
)
def test_the_manuals_snippets_are_parts_of_the_examples_that_are_run(language, examples):
    page = (ROOT / f"docs/{language}.md").read_text()
    snippets = re.findall(rf"```{language}\n(.*?)```", page, re.DOTALL)
    source = "".join(path.read_text() for path in (ROOT / "bindings" / language).glob(examples))
    indent = "\t" if language == "go" else "    "
    assert len(snippets) >= 4
    assert [text for text in snippets if textwrap.indent(text, indent) not in source] == []

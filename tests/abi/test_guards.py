"""The comparison tells growth from breakage, on edited copies of the headers."""

import re
import shutil
from pathlib import Path

import pytest

from tests.abi import compare

ROOT = Path(__file__).parents[2]
END = "} kvs_cache_usage;"

GROWTH = {
    "a function": ("base.h", "KVS_API const", "KVS_API void kvs_new(void);\nKVS_API const"),
    "a last field": ("cache.h", END, f"int64_t more;\n{END}"),
    "an enumerator": ("error.h", "  KVS_OK = 0,", "  KVS_NEW = 99, KVS_OK = 0,"),
    "a macro": ("base.h", "#define KVS_NONE", "#define KVS_NEW 1\n#define KVS_NONE"),
}
BREAKAGE = {
    "a lost function": ("base.h", r"KVS_API const.*", ""),
    "an argument's type": ("context.h", r"set\(int64_t", "set(int32_t"),
    "another argument": ("base.h", r"\(void\)", "(int64_t more)"),
    "a middle field": ("cache.h", "  int64_t bytes_free;", "int64_t more, bytes_free;"),
    "a field's type": ("cache.h", "  int64_t bytes_free;", "double bytes_free;"),
    "that, with growth": (
        "cache.h",
        rf"int64_t (sequences;.*\n){END}",
        rf"double \1 int64_t m;{END}",
    ),
    "swapped fields": ("cache.h", r"(int64_t bytes_used;.*\n)(.*\n)", r"\2\1"),
    "a grown tensor": ("tensor.h", "} kvs_tensor;", "int64_t more;\n} kvs_tensor;"),
    "an enumerator's value": ("error.h", "KVS_INTERNAL = 13", "KVS_INTERNAL = 99"),
    "a macro's value": ("cache.h", "KVS_PAGE_TOKENS 64", "KVS_PAGE_TOKENS 32"),
}


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    return compare.describe(ROOT / "include", tmp_path_factory.mktemp("released"))


@pytest.mark.parametrize("edit", GROWTH | BREAKAGE)
def test_an_edit_is_noticed_and_judged(released, tmp_path, edit):
    header, pattern, replacement = (GROWTH | BREAKAGE)[edit]
    path = shutil.copytree(ROOT / "include", tmp_path / "include") / "kvsift" / header
    text, count = re.subn(pattern, replacement, path.read_text())
    assert count == 1
    path.write_text(text)
    edited = compare.describe(tmp_path / "include", tmp_path)
    assert compare.changes(released, edited)
    assert bool(compare.breaks(released, edited)) == (edit in BREAKAGE)


def test_older_sizes_are_tested_for_every_struct():
    headers = "".join(path.read_text() for path in ROOT.glob("include/kvsift/*.h"))
    sized = re.findall(r"struct (\w+) {\n +uint64_t struct_size;", headers)
    assert len(sized) == headers.count("uint64_t struct_size;") > 0
    suite = (ROOT / "tests/api/runtime/older_structs_test.cc").read_text()
    assert set(re.findall(r"ExpectOlder(?:Options|Reports)<(\w+)>", suite)) == set(sized)

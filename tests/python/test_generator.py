"""The raw bindings follow the headers."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from kvsift._declarations import OFFSETS, SIZES
from kvsift._library import ffi

ROOT = Path(__file__).parents[2]


def check(*arguments):
    command = [sys.executable, "-m", "bindings.generate", "--check", *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def check_edited(folder, old, new):
    shutil.copytree(ROOT / "include", folder, dirs_exist_ok=True)
    header = folder / "kvsift/tensor.h"
    assert old in header.read_text()
    header.write_text(header.read_text().replace(old, new))
    return check("--include", folder)


def test_the_committed_output_matches_the_headers():
    run = check()
    assert run.returncode == 0, run.stderr


@pytest.mark.parametrize(("old", "new"), [("int32_t id;", "int64_t id;"), ("Host memory", "RAM")])
def test_a_changed_type_or_comment_makes_every_output_stale(tmp_path, old, new):
    run = check_edited(tmp_path, old, new)
    assert run.returncode == 1
    assert all(name in run.stderr for name in ["raw.rs", "sys.go", "_declarations.py"])


@pytest.mark.parametrize(
    ("field", "complaint"), [("long id;", "the type long"), ("int32_t id : 3;", "a bit field")]
)
def test_what_a_binding_cannot_express_is_refused(tmp_path, field, complaint):
    run = check_edited(tmp_path, "int32_t id;", field)
    assert run.returncode == 1
    assert "tensor.h:" in run.stderr
    assert complaint in run.stderr


def test_cffi_lays_structs_out_as_the_compiler_does():
    assert SIZES["kvs_tensor"] == 48
    for struct, offsets in OFFSETS.items():
        assert ffi.sizeof(struct) == SIZES[struct]
        assert {name: field.offset for name, field in ffi.typeof(struct).fields} == offsets

"""The package's link to the C ABI."""

import os
import re
import subprocess
import sys
from pathlib import Path

import kvsift
from kvsift._library import lib

ROOT = Path(__file__).parents[2]


def python(*arguments, **environment):
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def test_every_c_function_is_exported_and_used():
    headers = "".join(path.read_text() for path in ROOT.glob("include/kvsift/*.h"))
    package = "".join(path.read_text() for path in Path(kvsift.__file__).parent.glob("*.py"))
    functions = re.findall(r"^KVS_API .*?(kvs_\w+)\(", headers, re.MULTILINE)
    assert "kvs_batch_attend" in functions
    assert [name for name in functions if not hasattr(lib, name)] == []
    assert [name for name in functions if f"lib.{name}" not in package] == []


def test_error_codes_match_the_header():
    header = (ROOT / "include/kvsift/error.h").read_text()
    declared = {name: int(value) for name, value in re.findall(r"KVS_(\w+) = (\d+)", header)}
    assert {"OK": 0} | {code.name: code.value for code in kvsift.Code} == declared


def test_a_code_of_a_later_release_keeps_its_number():
    assert (kvsift.Code(10), kvsift.Code(10).name) == (10, "CODE_10")


def test_import_does_not_load_pytorch():
    run = python("-c", "import sys, kvsift; print('torch' in sys.modules)")
    assert run.stdout.strip() == "False", run.stderr


def test_a_missing_library_is_explained(tmp_path):
    run = python("-c", "import kvsift", KVSIFT_LIBRARY=str(tmp_path / "absent.so"))
    assert re.search("ImportError: cannot load .*absent.so.*KVSIFT_LIBRARY", run.stderr)

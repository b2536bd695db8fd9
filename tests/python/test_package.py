"""The package's link to the C ABI."""

import ast
import graphlib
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
    # That one is kvs_attention() with an option.
    assert [name for name in functions if f"lib.{name}" not in package] == ["kvs_attention_sparse"]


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


def test_imports_point_one_way():
    """Imports in functions and under TYPE_CHECKING count too."""
    package = Path(kvsift.__file__).parent
    files = {
        ".".join(path.relative_to(package.parent).with_suffix("").parts): path
        for path in package.rglob("*.py")
    }
    files = {name.removesuffix(".__init__"): path for name, path in files.items()}

    def imported(path):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{path} has a relative import"
                names = (f"{node.module}.{alias.name}" for alias in node.names)
                yield from (name if name in files else node.module for name in names)

    graph = {name: set(imported(path)) & files.keys() for name, path in files.items()}
    assert "kvsift._sequence" in graph["kvsift._cache"]
    graphlib.TopologicalSorter(graph).prepare()  # A CycleError names the modules in the cycle.

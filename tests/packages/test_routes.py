"""Installs kvsift outside the checkout by every documented route, and runs an example there.

`make test-packages` first builds the packages in dist/. The git routes use a snapshot of the
working tree.
"""

import json
import re
import shutil
import sys
import zipfile

import pytest

from tests.packages.support import (
    EXAMPLES,
    ROOT,
    assert_quickstart,
    attempt,
    build_consumer,
    built,
    found_in,
    library_folder,
    needs,
    run,
)

IN_LLAMA_CPP = """
from kvsift.llama_cpp import Llama
from models import FAMILIES

llm = Llama(str(FAMILIES["llama"]().save("model.gguf")), n_ctx=1024, verbose=False)
llm.eval([1, 2, 3] * 200)
print(llm.usage.bytes_saved)
"""


def assert_tour(output):
    assert re.search(r"^loaded 10\d\d tokens", output, re.MULTILINE), output


def assert_self_contained(library):
    assert library.stat().st_size < 8e6
    assert needs(library) == set()
    exported = run(library.parent, "nm", "--dynamic", "--defined-only", "--just-symbols", library)
    assert {name[:4] for name in exported.split()} == {"kvs_"}


def assert_command(command):
    assert re.search(r"\d+\.\d+\.\d+", run(command.parent, command, "--version"))


def loaded_from(prefix):
    return found_in(prefix) | {"LD_LIBRARY_PATH": library_folder(prefix)}


def build_with_pkg_config(folder, package, variables):
    shutil.copy(EXAMPLES / "quickstart.c", folder)
    command = f"cc quickstart.c $(pkg-config --cflags --libs {package}) && ./a.out"
    assert_quickstart(run(folder, "sh", "-c", command, **variables))


def test_archive_with_find_package_and_pkg_config(prefix, tmp_path):
    assert_self_contained(library_folder(prefix) / "libkvsift.so")
    build_consumer(tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}")
    build_with_pkg_config(tmp_path, "kvsift", loaded_from(prefix))
    assert_command(prefix / "bin/kvsift")
    assert needs(prefix / "bin/kvsift") == {"libkvsift"}


def test_the_static_library_links_alone(prefix, tmp_path):
    build_consumer(tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}", "-DLIBRARY=kvsift::static")
    build_with_pkg_config(tmp_path, "kvsift-static", found_in(prefix))
    assert needs(tmp_path / "build/quickstart") == needs(tmp_path / "a.out") == set()


def test_fetch_content_then_add_subdirectory_then_install(repository, tmp_path):
    """With the system's Abseil and Highway. The other routes compile every instruction set."""
    parent, installed, moved = tmp_path / "parent", tmp_path / "installed", tmp_path / "moved"
    build_consumer(
        parent, f"-DREPOSITORY={repository.as_uri()}", "-DKVSIFT_INSTRUCTION_SETS=ssse3;neon"
    )
    source = parent / "build/_deps/kvsift-src"
    build_consumer(parent, "-DREPOSITORY=", f"-DSOURCE={source}", "-DKVSIFT_INSTALL=ON")
    run(parent, "cmake", "--install", "build", "--prefix", installed)
    shutil.rmtree(parent)
    installed.rename(moved)
    build_consumer(tmp_path / "user", f"-DCMAKE_PREFIX_PATH={moved}")
    build_with_pkg_config(tmp_path, "kvsift", loaded_from(moved))


def test_the_wheel_is_small_and_typed():
    assert built("*.whl").stat().st_size < 10e6
    names = zipfile.ZipFile(built("*.whl")).namelist()
    assert {"kvsift/py.typed", "kvsift/distributed/__init__.py"} <= set(names)
    assert {"kvsift/tune/data/text.txt", "kvsift/tune/data/README.md"} <= set(names)
    plugin_sources = {"bindings/ggml/CMakeLists.txt", "include/kvsift/kvsift.h"}
    assert {f"kvsift/llama_cpp/sources/{name}" for name in plugin_sources} <= set(names)


def test_the_wheel_is_manylinux_and_holds_one_library(tmp_path):
    wheel = built("*.whl")
    report = json.loads(run(tmp_path, sys.executable, "-m", "auditwheel", "show", "--json", wheel))
    assert report["overall_tag"].startswith("manylinux")
    assert report["overall_tag"] in wheel.name
    libraries = [name for name in zipfile.ZipFile(wheel).namelist() if ".so" in name]
    assert [name for name in libraries if "libkvsift_" not in name] == ["kvsift/libkvsift.so"]


def new_pip(folder):
    run(folder, sys.executable, "-m", "venv", "--without-pip", "venv")
    return [sys.executable, "-m", "pip", "--python", folder / "venv/bin/python"]


@pytest.mark.parametrize("route", ["the wheel that was built from the sdist", "a git URL"])
def test_pip(repository, tmp_path, route):
    package = f"git+{repository.as_uri()}" if "git" in route else built("*.whl")
    pip = new_pip(tmp_path)
    run(tmp_path, *pip, "install", "--no-compile", package)
    installed = re.findall(r"^[\w-]+", run(tmp_path, *pip, "freeze", "--all"), re.MULTILINE)
    assert set(installed) == {"kvsift", "numpy", "cffi", "pycparser"}
    (library,) = tmp_path.glob("venv/lib/*/site-packages/kvsift/libkvsift.so")
    assert_self_contained(library)
    shutil.copy(EXAMPLES / "quickstart.py", tmp_path)
    assert_quickstart(run(tmp_path, "venv/bin/python", "quickstart.py"))
    assert_command(tmp_path / "venv/bin/kvsift")


def test_the_llama_extra(tmp_path):
    wheels = ("--find-links", ROOT / "build/llama/wheel", "--only-binary", "llama-cpp-python")
    package = f"{built('*.whl')}[llama]"
    run(tmp_path, *new_pip(tmp_path), "install", "--no-compile", *wheels, package, "gguf")
    shutil.copy(ROOT / "tests/llama/models.py", tmp_path)
    saved = run(tmp_path, "venv/bin/python", "-c", IN_LLAMA_CPP, XDG_CACHE_HOME=tmp_path / "cache")
    assert int(saved) > 0


def cargo(action, folder, repository, example="tour", features=(), **variables):
    (folder / "src").mkdir()
    shutil.copy(ROOT / f"bindings/rust/kvsift/examples/{example}.rs", folder / "src/main.rs")
    (folder / "Cargo.toml").write_text(
        '[package]\nname = "consumer"\nversion = "0.0.0"\nedition = "2021"\n[dependencies]\n'
        f'kvsift = {{ git = "{repository.as_uri()}", features = {list(features)} }}\n'
    )
    folders = {"CARGO_HOME": folder / "home", "CARGO_TARGET_DIR": folder / "target"}
    return run(folder, "cargo", action, **folders, **variables)


@pytest.mark.parametrize("library", ["from the archive", "built by cargo"])
def test_a_rust_program_runs_outside_cargo(repository, prefix, tmp_path, library):
    variables = found_in(prefix) if "archive" in library else {"PKG_CONFIG_LIBDIR": tmp_path}
    cargo("build", tmp_path, repository, **variables)
    compiled = any(tmp_path.glob("target/**/CMakeCache.txt"))
    assert compiled == (library == "built by cargo")
    program = (tmp_path / "target/debug/consumer").rename(tmp_path / "consumer")
    shutil.rmtree(tmp_path / "target")
    assert needs(program) == set()
    assert_tour(run(tmp_path, program))


def test_rust_can_link_the_shared_library(repository, prefix, tmp_path):
    assert_tour(cargo("run", tmp_path, repository, features=["shared"], **found_in(prefix)))
    assert needs(tmp_path / "target/debug/consumer") == {"libkvsift"}


def test_rust_looks_for_gpu_backends_installed_or_beside_it(repository, prefix, tmp_path):
    installed = shutil.copytree(prefix, tmp_path / "installed", symlinks=True)
    cargo("build", tmp_path, repository, example="gpu", **found_in(installed))
    for folder in (library_folder(installed), tmp_path / "target/debug"):
        backend = folder / "libkvsift_cuda.so"
        backend.write_text("The loader's error names the file that it tried.")
        assert str(backend) in attempt(tmp_path, "target/debug/consumer").stderr


def build_go(folder, module, **variables):
    shutil.copy(ROOT / "bindings/go/examples/tour/main.go", folder)
    run(folder, "go", "mod", "init", "consumer")
    run(folder, "go", "mod", "edit", "-require=kvsift@v0.0.0", f"-replace=kvsift={module}")
    run(folder, "go", "build", GOPROXY="off", **variables)
    return folder / "consumer"


def test_go_from_the_archive_needs_no_library(prefix, tmp_path):
    program = build_go(tmp_path, prefix / "share/kvsift/go", PKG_CONFIG="false")
    assert needs(program) == set()
    assert_tour(run(tmp_path, program))


def test_go_from_a_clone_uses_the_installed_library(repository, prefix, tmp_path):
    program = build_go(tmp_path, repository / "bindings/go", **found_in(prefix))
    assert_tour(run(tmp_path, program, **loaded_from(prefix)))

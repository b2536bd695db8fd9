"""Installs kvsift outside the checkout by every documented route, and runs an example there.

`make test-packages` first builds the packages in dist/. The git routes use a snapshot of the
working tree.
"""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "docs/examples"
# These would let a route use the checkout, or some other copy of the library.
LEAKS = (
    "PYTHONPATH",
    "KVSIFT_LIBRARY",
    "KVSIFT_LIB_DIR",
    "LD_LIBRARY_PATH",
    "LIBRARY_PATH",
    "PKG_CONFIG_PATH",
)


def run(folder, *command, **variables):
    environment = {name: value for name, value in os.environ.items() if name not in LEAKS}
    environment |= {name: str(value) for name, value in variables.items()}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done.stdout


def assert_quickstart(output):
    assert re.search(r"^2 sequences share [1-9]\d* KiB$", output, re.MULTILINE), output


def assert_tour(output):
    assert re.search(r"^loaded 10\d\d tokens", output, re.MULTILINE), output


def assert_self_contained(library):
    """Nothing but the C and C++ run-time libraries comes from elsewhere."""
    assert library.stat().st_size < 8e6
    needed = re.findall(r"(\S+) => (\S+)", run(library.parent, "ldd", library))
    elsewhere = {name for name, path in needed if Path(path).parent != library.parent}
    assert {name.partition(".")[0] for name in elsewhere} <= {
        *("libc", "libm", "libdl", "librt", "libpthread", "libgcc_s", "libstdc++")
    }


def assert_command(command):
    assert re.search(r"\d+\.\d+\.\d+", run(command.parent, command, "--version"))


def built(pattern):
    (path,) = ROOT.glob(f"dist/{pattern}")
    return path


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    copy = tmp_path_factory.mktemp("repository")
    for name in run(ROOT, "git", "ls-files", "-co", "--exclude-standard").splitlines():
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    run(copy, "git", "init", "--initial-branch=main")
    run(copy, "git", "add", ".")
    run(copy, "git", "-c", "user.name=test", "-c", "user.email=", "commit", "-m", "Snapshot")
    return copy


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("archive")
    run(folder, "tar", "--strip-components=1", "-xf", built("*-linux-*.tar.gz"))
    return folder


def library_folder(prefix):
    (library,) = prefix.glob("lib*/libkvsift.so")
    return library.parent


def found_in(prefix):
    folder = library_folder(prefix)
    return {"PKG_CONFIG_PATH": folder / "pkgconfig", "LD_LIBRARY_PATH": folder}


def build_consumer(folder, *options):
    shutil.copytree(ROOT / "tests/packages/consumer", folder, dirs_exist_ok=True)
    shutil.copy(EXAMPLES / "quickstart.c", folder)
    run(folder, "cmake", "-B", "build", "-G", "Ninja", *options)
    run(folder, "cmake", "--build", "build")
    assert_quickstart(run(folder, "build/quickstart"))


def build_with_pkg_config(folder, prefix):
    shutil.copy(EXAMPLES / "quickstart.c", folder)
    command = "cc quickstart.c $(pkg-config --cflags --libs kvsift) -o quickstart && ./quickstart"
    assert_quickstart(run(folder, "sh", "-c", command, **found_in(prefix)))


def test_archive_with_find_package_and_pkg_config(prefix, tmp_path):
    assert_self_contained(library_folder(prefix) / "libkvsift.so")
    build_consumer(tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}")
    build_with_pkg_config(tmp_path, prefix)
    assert_command(prefix / "bin/kvsift")


def test_linking_to_the_archive_needs_no_other_abseil(prefix, tmp_path):
    shutil.copy(EXAMPLES / "quickstart.c", tmp_path)
    flags = f"-I{prefix}/include", f"-L{library_folder(prefix)}", "-lkvsift", "-Wl,--verbose"
    found = re.findall(
        r"found lib(?:absl|hwy)\S+ at (\S+)", run(tmp_path, "cc", "quickstart.c", *flags)
    )
    assert {Path(path).parent for path in found} <= {library_folder(prefix)}


def test_fetch_content_then_add_subdirectory_then_install(repository, tmp_path):
    parent, installed, moved = tmp_path / "parent", tmp_path / "installed", tmp_path / "moved"
    build_consumer(parent, f"-DREPOSITORY={repository.as_uri()}")
    source = parent / "build/_deps/kvsift-src"
    build_consumer(parent, "-DREPOSITORY=", f"-DSOURCE={source}", "-DKVSIFT_INSTALL=ON")
    run(parent, "cmake", "--install", "build", "--prefix", installed)
    shutil.rmtree(parent)
    installed.rename(moved)
    build_consumer(tmp_path / "user", f"-DCMAKE_PREFIX_PATH={moved}")
    build_with_pkg_config(tmp_path, moved)


def test_the_wheel_is_small_and_typed():
    assert built("*.whl").stat().st_size < 10e6
    names = zipfile.ZipFile(built("*.whl")).namelist()
    assert {"kvsift/py.typed", "kvsift/distributed/__init__.py"} <= set(names)
    assert {"kvsift/tune/data/text.txt", "kvsift/tune/data/README.md"} <= set(names)
    plugin_sources = {"bindings/ggml/CMakeLists.txt", "include/kvsift/kvsift.h"}
    assert {f"kvsift/llama_cpp/sources/{name}" for name in plugin_sources} <= set(names)


@pytest.mark.parametrize("route", ["the wheel that was built from the sdist", "a git URL"])
def test_pip(repository, tmp_path, route):
    package = f"git+{repository.as_uri()}" if "git" in route else built("*.whl")
    run(tmp_path, sys.executable, "-m", "venv", "--without-pip", "venv")
    pip = [sys.executable, "-m", "pip", "--python", tmp_path / "venv/bin/python"]
    run(tmp_path, *pip, "install", "--no-compile", package)
    installed = re.findall(r"^[\w-]+", run(tmp_path, *pip, "freeze", "--all"), re.MULTILINE)
    assert set(installed) == {"kvsift", "numpy", "cffi", "pycparser"}
    (library,) = tmp_path.glob("venv/lib/*/site-packages/kvsift/libkvsift.so")
    assert_self_contained(library)
    shutil.copy(EXAMPLES / "quickstart.py", tmp_path)
    assert_quickstart(run(tmp_path, "venv/bin/python", "quickstart.py"))
    assert_command(tmp_path / "venv/bin/kvsift")


@pytest.mark.parametrize("library", ["from the archive", "built by cargo"])
def test_cargo_from_a_git_url(repository, prefix, tmp_path, library):
    (tmp_path / "src").mkdir()
    shutil.copy(ROOT / "bindings/rust/kvsift/examples/tour.rs", tmp_path / "src/main.rs")
    (tmp_path / "Cargo.toml").write_text(
        '[package]\nname = "consumer"\nversion = "0.0.0"\nedition = "2021"\n'
        f'[dependencies]\nkvsift = {{ git = "{repository.as_uri()}" }}\n'
    )
    variables = found_in(prefix) if "archive" in library else {"PKG_CONFIG_LIBDIR": tmp_path}
    folders = {"CARGO_HOME": tmp_path / "home", "CARGO_TARGET_DIR": tmp_path / "target"}
    assert_tour(run(tmp_path, "cargo", "run", **folders, **variables))
    compiled = any(tmp_path.glob("target/**/CMakeCache.txt"))
    assert compiled == (library == "built by cargo")


def test_go_through_a_replace_directive(repository, prefix, tmp_path):
    shutil.copy(ROOT / "bindings/go/examples/tour/main.go", tmp_path)
    run(tmp_path, "go", "mod", "init", "consumer")
    module = repository / "bindings/go"
    run(tmp_path, "go", "mod", "edit", "-require=kvsift@v0.0.0", f"-replace=kvsift={module}")
    # Go's cache does not notice that pkg-config's answer has changed.
    cache = {"GOCACHE": tmp_path / "cache", "GOPROXY": "off"}
    assert_tour(run(tmp_path, "go", "run", ".", **cache, **found_in(prefix)))

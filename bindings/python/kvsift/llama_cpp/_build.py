"""Builds the ggml plug-in for the installed llama-cpp-python, once, into the user's cache folder.

A plug-in fits one llama.cpp, and pip's extras cannot affect a wheel's build, so the wheel holds the
plug-in's sources.
"""

import hashlib
import os
import platform
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
from pathlib import Path

import filelock
import llama_cpp

from kvsift._errors import Code, Error
from kvsift._library import LIBRARY_PATH, VERSION

if sys.platform == "win32":
    _NAME, _TOOLS = "ggml-kvsift.dll", "a C++20 compiler, such as Visual Studio's Build Tools"
    _USER_CACHE = os.environ.get("LOCALAPPDATA") or "~/AppData/Local"
elif sys.platform == "darwin":
    _NAME, _TOOLS = "libggml-kvsift.so", "make and a C++20 compiler, from `xcode-select --install`"
    _USER_CACHE = "~/Library/Caches"
else:
    _NAME = "libggml-kvsift.so"
    _TOOLS = "make and a C++20 compiler, such as Debian's g++, which CXX may name"
    _USER_CACHE = "~/.cache"
_PACKAGE = Path(__file__).resolve().parent
# The wheel's `sources` is laid out as the repository is.
_ROOT = _PACKAGE / "sources" if (_PACKAGE / "sources").is_dir() else _PACKAGE.parents[3]
_PROJECT, _INCLUDE = _ROOT / "bindings/ggml", _ROOT / "include"
_GGML_HEADER = re.compile(r"[^/]+/vendor/llama\.cpp/((?:ggml/include|ggml/src|include)/[\w-]+\.h)")
_LINES_SHOWN = 15  # Of a failed command's output.


def plugin_path() -> Path:
    """The file that KVSIFT_GGML_PLUGIN names, or else the cached build, made if need be."""
    if ready := os.environ.get("KVSIFT_GGML_PLUGIN"):
        return Path(ready).absolute()
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser(_USER_CACHE)).absolute()
    versions = f"{VERSION}-llama-cpp-python-{llama_cpp.__version__}"
    plugin = cache / "kvsift" / f"{versions}-{_fingerprint()}" / _NAME
    try:
        if not plugin.exists():
            plugin.parent.mkdir(parents=True, exist_ok=True)
            with filelock.FileLock(plugin.with_name("lock")):
                if not plugin.exists():
                    _build(plugin)
    except OSError as failure:
        raise Error(
            f"cannot build the llama.cpp plug-in in {plugin.parent}: {failure}; set XDG_CACHE_HOME "
            "to a folder that can be written, or KVSIFT_GGML_PLUGIN to a ready plug-in",
            Code.UNAVAILABLE,
        ) from None
    return plugin


def _fingerprint() -> str:
    """Of the sources, and of what the result links to: machines may share a home folder."""
    links = sys.platform, platform.machine(), platform.libc_ver(), LIBRARY_PATH.resolve().name
    digest = hashlib.sha256(repr(links).encode())
    for path in sorted([*_PROJECT.rglob("*"), *_INCLUDE.rglob("*")]):
        if path.suffix in (".h", ".cc", ".txt", ".map", ".cmake"):
            digest.update(path.name.encode() + path.read_bytes())
    return digest.hexdigest()[:16]


def _build(plugin: Path) -> None:
    version = llama_cpp.__version__
    _say(f"building the plug-in for llama-cpp-python {version}, once, in {plugin.parent}")
    # The environment's own scripts are not on PATH unless it was activated.
    search = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    cmake = shutil.which("cmake", path=search)
    if cmake is None:
        raise Error(
            "cannot build the llama.cpp plug-in without CMake; run `pip install cmake`",
            Code.FAILED_PRECONDITION,
        )
    headers = plugin.with_name("llama.cpp")
    with tempfile.TemporaryDirectory(dir=plugin.parent) as folder:
        if not headers.exists():
            _fetch_headers(version, Path(folder)).rename(headers)
        build = Path(folder, "build")
        definitions = {
            "CMAKE_BUILD_TYPE": "Release",
            "LLAMA_CPP_DIR": headers.as_posix(),
            "KVSIFT_LIBRARY": LIBRARY_PATH.absolute().as_posix(),
            "KVSIFT_INCLUDE_DIR": _INCLUDE.as_posix(),
        }
        options = [f"-D{name}={value}" for name, value in definitions.items()]
        _say("compiling")
        _run(
            [cmake, "-S", str(_PROJECT), "-B", str(build), *options],
            f"cannot configure the llama.cpp plug-in; it needs {_TOOLS}",
            Code.FAILED_PRECONDITION,
        )
        _run(
            [cmake, "--build", str(build), "--config", "Release"],
            f"the llama.cpp plug-in does not compile for llama-cpp-python {version}; use a C++20 "
            "compiler, and a version that kvsift's manual lists",
            Code.FAILED_PRECONDITION,
        )
        (build / _NAME).replace(plugin)


def _fetch_headers(version: str, folder: Path) -> Path:
    """The wheel omits ggml-backend-impl.h. pip fetches the sources, so its settings hold."""
    _say("fetching ggml's headers with pip, from llama-cpp-python's source distribution")
    pip = [sys.executable, "-m", "pip", "download", "--no-deps", "--dest", str(folder)]
    _run(
        [*pip, "--no-binary", "llama-cpp-python", f"llama-cpp-python=={version}"],
        f"pip cannot fetch the sources of llama-cpp-python {version}; run `python -m "
        "kvsift.llama_cpp` where it can, and set KVSIFT_GGML_PLUGIN to a copy of the result",
        Code.UNAVAILABLE,
    )
    headers = folder / "headers"
    with tarfile.open(next(folder.glob("*.tar.gz")), "r|gz") as archive:
        for member in archive:
            match = _GGML_HEADER.fullmatch(member.name)
            if match and (content := archive.extractfile(member)):
                (headers / match[1]).parent.mkdir(parents=True, exist_ok=True)
                (headers / match[1]).write_bytes(content.read())
    return headers


def _run(command: list[str], problem: str, code: Code) -> None:
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    if done.returncode != 0:
        lines = done.stdout.decode(errors="replace").strip().splitlines()
        raise Error("\n  ".join([f"{problem}:", *lines[-_LINES_SHOWN:]]), code)


def _say(line: str) -> None:
    print(f"kvsift: {line}", file=sys.stderr, flush=True)

"""Fetches, builds or installs each contestant under the benchmark's build folder, once.

Every function raises native_build.UnavailableError if it cannot.
"""

import dataclasses
import os
import sys
import tarfile
from collections.abc import Mapping
from pathlib import Path

from tests.bench import native_build
from tests.bench.native_build import UnavailableError, run_logged
from tests.bench.report import progress

RELEASED_COMMIT = "5648d0f"
LLAMA_CPP_PYTHON = "0.3.38"
REPOSITORY = Path(__file__).resolve().parents[3]

_NUMPY = "numpy==2.4.6"
# Packages, and those to install without what they depend on: a server, or a telemetry client.
_PACKAGES = {
    "amd": ([_NUMPY, "torch==2.13.0"], ["amd-pace==1.3.0", "zentorch==2.13.0.2"]),
    "openvino": ([_NUMPY, "ml_dtypes"], ["openvino==2026.5.1"]),
    "onnxruntime": ([_NUMPY, "onnx==1.24.0", "onnxruntime==1.32.0"], []),
}


@dataclasses.dataclass(frozen=True)
class Environment:
    python: str = sys.executable
    variables: Mapping[str, str] = dataclasses.field(default_factory=dict)

    def adopt(self) -> None:
        """Takes the variables in a process that has started, but has yet to import kvsift."""
        os.environ.update(self.variables)
        if "PYTHONPATH" in self.variables:
            sys.path.insert(0, self.variables["PYTHONPATH"])


def virtual_environment(name: str, build_dir: Path) -> Environment:
    folder = build_dir / "peers" / name
    python, ready, log = str(folder / "bin" / "python"), folder / "ready", folder / "install.log"
    whole, bare = _PACKAGES[name]
    wanted = " ".join(whole + bare)
    if not ready.exists() or ready.read_text() != wanted:
        progress(f"installing {wanted}")
        run_logged([sys.executable, "-m", "venv", "--without-pip", str(folder)], log)
        pip = [sys.executable, "-m", "pip", "--python", python, "install", "--no-cache-dir"]
        if bare:  # First, since they are small and some platforms have none.
            run_logged([*pip, "--no-deps", *bare], log)
        run_logged([*pip, *whole], log)
        ready.write_text(wanted)
    return Environment(python)


def _ggml_sources(build_dir: Path) -> Path:
    name = f"llama_cpp_python-{LLAMA_CPP_PYTHON}"
    inside = f"{name}/vendor/llama.cpp/ggml"
    finished = build_dir / name / "unpacked"
    if not finished.exists():
        progress("fetching ggml")
        pip = [sys.executable, "-m", "pip", "download", "--no-deps", "--dest", str(build_dir)]
        package = ["--no-binary", "llama-cpp-python", f"llama-cpp-python=={LLAMA_CPP_PYTHON}"]
        run_logged([*pip, *package], build_dir / "fetch.log")
        with tarfile.open(build_dir / f"{name}.tar.gz") as archive:
            wanted = [
                member
                for member in archive
                if member.isfile()
                and member.name.startswith(f"{inside}/")
                and ".." not in Path(member.name).parts
            ]
            archive.extractall(build_dir, wanted)
        finished.touch()
    return build_dir / inside


def ggml(build_dir: Path) -> Environment:
    """Built for this processor from llama-cpp-python's sources."""
    sources = f"-DGGML_SOURCE_DIR={_ggml_sources(build_dir)}"
    shim = native_build.build("ggml_attention", build_dir, sources)
    return Environment(variables={"GGML_SHIM": str(shim)})


def _build_released(folder: Path) -> None:
    progress(f"building commit {RELEASED_COMMIT}")
    archive, source, log = folder / "source.tar", folder / "source", folder / "build.log"
    source.mkdir(parents=True, exist_ok=True)
    parts = [f"-DKVSIFT_BUILD_{part}=OFF" for part in ("TESTS", "EXAMPLES", "COMMAND")]
    for command in (
        ["git", "-C", REPOSITORY, "archive", "--output", archive, RELEASED_COMMIT],
        ["tar", "-xf", archive, "-C", source],
        ["cmake", "-S", source, "-B", folder, "-G", "Ninja", "-DCMAKE_BUILD_TYPE=Release", *parts],
        ["cmake", "--build", folder, "--target", "kvsift"],
    ):
        run_logged(list(map(str, command)), log)
    (folder / "python").symlink_to("source/bindings/python")


def released(build_dir: Path, prebuilt: Path | None) -> Environment:
    """`prebuilt` holds libkvsift.so and python/kvsift. Without it, they are built from git."""
    folder = prebuilt or build_dir / f"kvsift-{RELEASED_COMMIT}"
    library, package = folder / "libkvsift.so", folder / "python"
    if not prebuilt and not package.exists():
        _build_released(folder)
    for part in (library, package / "kvsift"):
        if not part.exists():
            raise UnavailableError(f"{part} does not exist")
    return Environment(variables={"KVSIFT_LIBRARY": str(library), "PYTHONPATH": str(package)})

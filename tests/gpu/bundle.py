"""Gathers what checks a GPU into a folder that can be moved to another machine."""

import argparse
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
MOST_BYTES = 40e6
PYTHONS = ("3.10", "3.11", "3.12", "3.13", "3.14")


def copy_stripped(source: Path, target: Path) -> None:
    target.parent.mkdir(exist_ok=True)
    subprocess.run(["strip", "-o", target, source], check=True)


def copy_programs(build: Path, backends: Path, folder: Path) -> None:
    found = [path for pattern in ("libkvsift_*.so", "kvsift_probes_*")
             for path in backends.glob(pattern)]  # fmt: skip
    if not found:
        sys.exit(f"{backends} has no backend library: no vendor's toolkit was found")
    for path in found:
        copy_stripped(path, folder / "lib" / path.name)
    for program in (build / "tests/kvsift_api_tests", build / "tests/gpu/kvsift_gpu_bench"):
        copy_stripped(program, folder / "bin" / program.name)
        needed = subprocess.run(["ldd", program], check=True, capture_output=True, text=True).stdout
        for name, path in re.findall(r"(lib(?:kvsift|absl_|hwy|gtest)\S*) => (\S+)", needed):
            copy_stripped(Path(path), folder / "lib" / name)


def copy_sources(folder: Path) -> None:
    unwanted = shutil.ignore_patterns("__pycache__", "probes", "bench", "CMakeLists.txt", "run")
    for name in ("tests/gpu", "tests/python", "tests/data"):
        shutil.copytree(ROOT / name, folder / name, ignore=unwanted)
    # Without this, a package named `tests` that is installed there would be found instead.
    (folder / "tests/__init__.py").touch()
    shutil.copytree(ROOT / "bindings/python/kvsift", folder / "python/kvsift", ignore=unwanted)
    shutil.copy(ROOT / "tests/gpu/check/run", folder)
    shutil.copy(ROOT / "docs/gpu-check.md", folder / "README.md")
    shutil.copy(ROOT / "src/install/THIRD_PARTY.txt", folder)


def download_cffi(pip_python: str, folder: Path) -> None:
    (pinned,) = re.findall(r"^cffi==.*", (ROOT / "tests/requirements.txt").read_text(), re.M)
    for version in PYTHONS:
        options = ["--quiet", "--only-binary=:all:", f"--python-version={version}"]
        options.append(f"--dest={folder / version}")
        command = [pip_python, "-m", "pip", "download", *options, pinned]
        subprocess.run(command, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="it must not exist, or be an earlier bundle")
    parser.add_argument("--build", type=Path, default=Path("build/release"))
    parser.add_argument("--backends", type=Path, default=Path("build/gpu"))
    parser.add_argument("--pip", metavar="PYTHON", help="carry cffi, fetched by this Python's pip")
    parser.add_argument("--archive", type=Path, help="also write this .tar.gz")
    arguments = parser.parse_args()
    folder = arguments.folder
    if (folder / "run").exists() and (folder / "tests/gpu/check").exists():
        shutil.rmtree(folder)
    elif folder.exists():
        parser.error(f"{folder} exists, and is not a bundle")
    folder.mkdir(parents=True)
    copy_sources(folder)
    copy_programs(arguments.build, arguments.backends, folder)
    if arguments.pip:
        download_cffi(arguments.pip, folder / "wheels")
    if arguments.archive:
        arguments.archive.parent.mkdir(parents=True, exist_ok=True)
        with tarfile.open(arguments.archive, "w:gz") as archive:
            archive.add(folder, "kvsift-gpu-check")
        size = arguments.archive.stat().st_size
        print(f"{arguments.archive}: {size / 1e6:.1f} MB")
        if size >= MOST_BYTES:
            sys.exit(f"The bundle must be under {MOST_BYTES / 1e6:.0f} MB.")


if __name__ == "__main__":
    main()

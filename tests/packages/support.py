"""Runs commands as a user would, away from the checkout, and checks what they print."""

import os
import re
import shutil
import subprocess
from pathlib import Path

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
RUNTIMES = {"libc", "libm", "libdl", "librt", "libpthread", "libgcc_s", "libstdc++"}


def attempt(folder, *command, **variables):
    environment = {name: value for name, value in os.environ.items() if name not in LEAKS}
    environment |= {name: str(value) for name, value in variables.items()}
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def run(folder, *command, **variables):
    done = attempt(folder, *command, **variables)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done.stdout


def commit(folder):
    run(folder, "git", "init", "--initial-branch=main")
    run(folder, "git", "add", "--force", ".")
    run(folder, "git", "-c", "user.name=test", "-c", "user.email=", "commit", "-m", "Snapshot")


def built(pattern):
    (path,) = ROOT.glob(f"dist/{pattern}")
    return path


def library_folder(prefix):
    (library,) = prefix.glob("lib*/libkvsift.so")
    return library.parent


def found_in(prefix):
    return {"PKG_CONFIG_PATH": library_folder(prefix) / "pkgconfig"}


def needs(binary):
    """What it loads besides the C and C++ runtimes."""
    return set(re.findall(r"([^\s.]+)\.so\S* =>", run(binary.parent, "ldd", binary))) - RUNTIMES


def assert_quickstart(output):
    assert re.search(r"^2 sequences share [1-9]\d* KiB$", output, re.MULTILINE), output


def build_consumer(folder, *options, **variables):
    shutil.copytree(ROOT / "tests/packages/consumer", folder, dirs_exist_ok=True)
    shutil.copy(EXAMPLES / "quickstart.c", folder)
    run(folder, "cmake", "-B", "build", "-G", "Ninja", *options, **variables)
    run(folder, "cmake", "--build", "build")
    assert_quickstart(run(folder, "build/quickstart"))

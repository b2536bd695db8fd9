"""Builds and loads the C helpers in native/."""

import ctypes
import re
import subprocess
from pathlib import Path

from tests.bench import machine
from tests.bench.report import progress


class UnavailableError(Exception):
    """A peer could not be fetched or built."""


def run_logged(command: list[str], log: Path) -> None:
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("w") as output:
        try:
            subprocess.run(command, stdout=output, stderr=subprocess.STDOUT, check=True)
        except (OSError, subprocess.CalledProcessError) as failure:
            raise UnavailableError(f"{Path(command[0]).name} failed; see {log}") from failure


def build(target: str, build_dir: Path, *definitions: str) -> Path:
    """The code is tuned for the processor, so each kind of processor has its own folder."""
    folder = build_dir / re.sub(r"\W+", "-", machine.processor_name()).strip("-") / target
    source = Path(__file__).with_name("native")
    progress(f"building {target}")
    configure = ["cmake", "-S", str(source), "-B", str(folder), "-DCMAKE_BUILD_TYPE=Release"]
    run_logged([*configure, *definitions], folder / "configure.log")
    run_logged(["cmake", "--build", str(folder), "--target", target, "-j2"], folder / "build.log")
    return folder / f"lib{target}.so"


def load(target: str, build_dir: Path) -> ctypes.CDLL:
    return ctypes.CDLL(str(build(target, build_dir)))

"""The sizes of the library that is loaded, and of the wheel that `make dist` built."""

import re
import zipfile
from collections.abc import Iterator
from pathlib import Path

import kvsift
from tests.bench.report import Table, Target
from tests.bench.workload import Bench


def _requirements(wheel: Path) -> set[str]:
    with zipfile.ZipFile(wheel) as archive:
        (name,) = (name for name in archive.namelist() if name.endswith("/METADATA"))
        metadata = archive.read(name).decode()
    return set(re.findall(r"^Requires-Dist: ([\w-]+)(?!.*extra ==)", metadata, re.MULTILINE))


def run(bench: Bench) -> Iterator[Table]:
    table = Table("Sizes", [])

    def add(name: str, path: Path, limit: float) -> None:
        megabytes = path.stat().st_size / 1e6
        table.rows.append({"file": path.name, "MB": megabytes})
        table.targets.append(Target(f"{name}, MB", megabytes, "at most", limit))

    add("the library", kvsift.LIBRARY_PATH, 8)
    wheels = sorted(Path(__file__).parents[3].glob("dist/kvsift-*.whl"))
    for wheel in wheels:
        add("the wheel", wheel, 10)
        others = len(_requirements(wheel) - {"numpy", "cffi"})
        table.targets.append(
            Target("the wheel's needs beyond NumPy and cffi", others, "at most", 0)
        )
    if not wheels:
        table.notes.append("The wheel was not measured; `make dist` builds it.")
    yield table

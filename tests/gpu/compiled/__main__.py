"""Checks a build's backend libraries, and writes their kernels' resources to kernels.tsv there."""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tests.gpu.compiled import code, counts, mocks, rules
from tests.gpu.compiled.code import Kernel

MOST_BYTES = 30e6
CLEAR_CAUSES = r"no \w+ driver is|shows no device|driver is too old|may not open|toolkit's stub"


def library_breaches(library: Path) -> Iterator[str]:
    size = library.stat().st_size
    print(f"{library}: {size / 1e6:.1f} MB")
    if size >= MOST_BYTES:
        yield f"it is not under {MOST_BYTES / 1e6:.0f} MB"
    exports = code.output("nm", "--dynamic", "--defined-only", "--format=just-symbols", library)
    if exports.split() != ["kvs_open_driver"]:
        yield f"it exports {exports.split()}"
    if linked := re.findall(r"\[(lib(?:cuda|absl|hwy).*)\]", code.output("readelf", "-d", library)):
        yield f"it needs {linked}"


def refusal_breaches(build: Path, libkvsift: Path, vendor: str) -> Iterator[str]:
    hidden = {"CUDA_VISIBLE_DEVICES": "-1", "HIP_VISIBLE_DEVICES": "-1"}
    includes = code.setting(build, "KVSIFT_HIP_INCLUDE_DIR") if vendor == "hip" else ""
    script = Path(__file__).with_name("no_device.py")
    with tempfile.TemporaryDirectory() as folder:
        cases = [(vendor, hidden, CLEAR_CAUSES), *mocks.refusals(vendor, includes, Path(folder))]
        for device, variables, message in cases:
            variables = {**os.environ, **variables, "KVSIFT_BACKEND_PATH": str(build.absolute())}
            command = [sys.executable, "-I", str(script), str(libkvsift.absolute()), device]
            done = subprocess.run(command, env=variables, capture_output=True, text=True)
            if done.returncode != 0 or done.stderr or not re.search(message, done.stdout):
                said = f"{done.stdout}{done.stderr}".strip()
                yield f"in place of `{message}`, with status {done.returncode}: {said}"


def code_breaches(kernels: list[Kernel]) -> Iterator[str]:
    if not kernels:
        yield "it has no machine code"
    for architecture in sorted({kernel.architecture for kernel in kernels}):
        own = [kernel for kernel in kernels if kernel.architecture == architecture]
        on_matrix_units = sum(rules.has(kernel, rules.MATRIX_INSTRUCTION) for kernel in own)
        print(
            f"  {architecture}: {len(own)} kernels; {on_matrix_units} use matrix instructions, "
            f"{sum(kernel.spilled_bytes > 0 for kernel in own)} spill, "
            f"{sum(kernel.stack_bytes > 0 for kernel in own)} have a stack"
        )
        yield from (f"{architecture}: {breach}" for breach in rules.breaches(own, architecture))
        yield from (f"{architecture}: {breach}" for breach in counts.breaches(own, architecture))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--library", type=Path, default=Path("build/release/libkvsift.so"))
    arguments = parser.parse_args()
    libraries = sorted(arguments.build.glob("libkvsift_*.so"))
    breaches = [] if libraries else [f"{arguments.build} has no backend: no toolkit was found"]
    rows = ["architecture\tkernel\tregisters\tspilled bytes\tstack bytes"]
    for library in libraries:
        vendor = library.stem.removeprefix("libkvsift_")
        found = [
            *library_breaches(library),
            *refusal_breaches(arguments.build, arguments.library, vendor),
        ]
        if vendor == "cuda" and not (shutil.which("cuobjdump") and shutil.which("nvdisasm")):
            print("  its code is skipped: cuobjdump and nvdisasm are not both on PATH")
        elif vendor == "cuda" and not code.has_cuda_machine_code(library):
            print("  its code is skipped: it has only PTX")
        else:
            kernels = code.read_kernels(arguments.build, library)
            found += code_breaches(kernels)
            rows += [
                f"{k.architecture}\t{k.name}\t{k.registers}\t{k.spilled_bytes}\t{k.stack_bytes}"
                for k in kernels
            ]
        breaches += [f"{library.name}: {breach}" for breach in dict.fromkeys(found)]
    if libraries:
        (arguments.build / "kernels.tsv").write_text("\n".join(rows) + "\n")
    for breach in breaches:
        print(breach, file=sys.stderr)
    return 1 if breaches else 0


if __name__ == "__main__":
    sys.exit(main())

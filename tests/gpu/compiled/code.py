"""Reads the kernels out of a backend library, with what the compilers said of each."""

import re
import struct
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

BUNDLE_MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"


@dataclass
class Kernel:
    architecture: str
    name: str
    registers: int
    spilled_bytes: int
    stack_bytes: int  # Spills, arrays that are not in registers, and calls.
    instructions: set[str]
    listing: str


def output(*command: str | Path, given: str | None = None) -> str:
    return subprocess.run(command, input=given, check=True, capture_output=True, text=True).stdout


def sections(heading: str, text: str) -> Iterator[tuple[str, str]]:
    """Cuts at a pattern with one group, and gives that group with the text that follows."""
    parts = re.split(heading, text, flags=re.MULTILINE)
    return zip(parts[1::2], parts[2::2], strict=True)


def number(pattern: str, text: str) -> int:
    found = re.search(pattern, text)
    if found is None:
        raise ValueError(f"a compiler's report has nothing like {pattern}:\n{text}")
    return int(found[1])


def with_plain_names(kernels: list[Kernel]) -> list[Kernel]:
    """Such as `TiledGemvKernel<1>`."""
    names = output("c++filt", given="\n".join(kernel.name for kernel in kernels)).splitlines()
    for kernel, name in zip(kernels, names, strict=True):
        name = re.sub(r"\(anonymous namespace\)::|\([\w:]+\)(?=\d)|\w+::", "", name)
        kernel.name = re.sub(r"^void Entry<(.*?) ?>\(.*", r"\1", name)
    return kernels


def has_cuda_machine_code(library: Path) -> bool:
    listed = subprocess.run(["cuobjdump", "-lelf", library], capture_output=True, check=False)
    return b".cubin" in listed.stdout or ".ptx" not in output("cuobjdump", "-lptx", library)


def cuda_kernels(library: Path, reports: Path) -> list[Kernel]:
    resources = {}
    for path in sorted(reports.glob("*.report"), key=lambda path: path.stat().st_mtime):
        for heading, text in sections(r"Compiling entry function (.*)", path.read_text()):
            name, architecture = re.findall(r"'(.*?)'", heading)
            resources[architecture, name] = (
                number(r"Used (\d+) registers", text),
                number(r"(\d+) bytes spill stores", text),
                number(r"(\d+) bytes stack frame", text),
            )
    kernels = []
    for architecture, code in sections(
        r"^\s*code for (\w+)", output("cuobjdump", "-sass", library)
    ):
        for name, text in sections(r"^\s*Function : (\S+)", code):
            instructions = set(re.findall(r"\*/ +(?:@\S+ +)?([A-Z][\w.]+)", text))
            kernels.append(
                Kernel(architecture, name, *resources[architecture, name], instructions, text)
            )
    return with_plain_names(kernels)


def code_objects(library: Path) -> Iterator[tuple[str, bytes]]:
    data = library.read_bytes()
    for bundle in re.finditer(BUNDLE_MAGIC, data):
        (count,), at = struct.unpack_from("<Q", data, bundle.end()), bundle.end() + 8
        for _ in range(count):
            offset, size, name_size = struct.unpack_from("<3Q", data, at)
            name = data[at + 24 : at + 24 + name_size].decode()
            at += 24 + name_size
            if "gfx" in name:
                first = bundle.start() + offset
                yield name[name.index("gfx") :], data[first : first + size]


def hip_kernels(library: Path, compiler: Path) -> list[Kernel]:
    tools = Path(output(compiler, "-print-prog-name=llvm-objdump").strip()).resolve().parent
    kernels = []
    for architecture, code in code_objects(library):
        with tempfile.NamedTemporaryFile() as file:
            Path(file.name).write_bytes(code)
            notes = output(tools / "llvm-readelf", "--notes", file.name)
            listing = output(tools / "llvm-objdump", "-d", f"--mcpu={architecture}", file.name)
        functions = dict(sections(r"^\w+ <(\S+)>:", listing))
        # The fields are in alphabetical order, and those wanted here follow the name.
        for name, text in sections(r"^ {4}\.name: +(\S+)", notes):
            kernels.append(
                Kernel(
                    architecture,
                    name,
                    registers=number(r"\.vgpr_count: +(\d+)", text),
                    spilled_bytes=4 * number(r"\.vgpr_spill_count: +(\d+)", text),
                    stack_bytes=number(r"\.private_segment_fixed_size: +(\d+)", text),
                    instructions=set(re.findall(r"^\t(\w+)", functions[name], re.MULTILINE)),
                    listing=functions[name],
                )
            )
    return with_plain_names(kernels)


def setting(build: Path, name: str) -> str:
    cache = (build / "CMakeCache.txt").read_text()
    return str(re.findall(rf"^{name}:\w+=(.*)", cache, re.MULTILINE)[0])


def read_kernels(build: Path, library: Path) -> list[Kernel]:
    if library.stem == "libkvsift_hip":
        return hip_kernels(library, Path(setting(build, "KVSIFT_HIP_COMPILER")))
    return cuda_kernels(library, build / "lib/gpu/target/kvsift_cuda")

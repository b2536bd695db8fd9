"""Runs clang-tidy over a build's sources: `tidy.py BUILD_DIR JOBS`.

clang-tidy spends nearly all its time in the standard library's and Abseil's headers, so the
sources that share a layer and flags are checked as one file, and their private names must differ.
Of the kernels' builds, only some are checked.
"""

import json
import shlex
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
API_TESTS = ROOT / "tests/api"
SKIPPED_KERNELS = {"-DKVS_ISA=avx512", "-DKVS_ISA=ssse3"}
# A GPU's offsets within a row or shared memory are 32-bit on purpose: wider ones cost registers.
GPU_KERNEL_CHECKS = "--checks=-bugprone-implicit-widening-of-multiplication-result"


def layer_of(source: Path) -> Path:
    """A folder such as lib/cpu or tests/api, with the features inside it."""
    depth = 2 if source.is_relative_to(ROOT / "lib") or source.is_relative_to(API_TESTS) else None
    return Path(*source.parent.relative_to(ROOT).parts[:depth])


def groups(build: Path) -> dict[tuple[Path, tuple[str, ...]], list[Path]]:
    found = defaultdict(list)
    for entry in json.loads((build / "compile_commands.json").read_text()):
        words = shlex.split(entry["command"])
        flags = tuple(word for word in words[1 : words.index("-o")] if not word.startswith("-W"))
        source = Path(entry["file"])
        if SKIPPED_KERNELS.isdisjoint(flags) and not source.is_relative_to(build):
            # Each C file is a program of its own.
            found[layer_of(source) if source.suffix == ".cc" else source, flags].append(source)
    return found


def check(joined: Path, sources: list[Path], flags: tuple[str, ...]) -> bool:
    lines = [f'#include "{path}"  // NOLINT(bugprone-suspicious-include)\n' for path in sources]
    joined.write_text("".join(lines))
    command = ["clang-tidy", "--quiet", f"--config-file={ROOT / '.clang-tidy'}", str(joined)]
    if sources[0].match("lib/gpu/*/kernels/*"):
        command.append(GPU_KERNEL_CHECKS)
    result = subprocess.run([*command, "--", *flags], capture_output=True, text=True, check=False)
    print(f"clang-tidy: {layer_of(sources[0])}, {len(sources)} files", flush=True)
    if result.returncode != 0:
        print(result.stdout, result.stderr, flush=True)
    return result.returncode == 0


def main() -> int:
    build = Path(sys.argv[1]).resolve()
    largest_first = sorted(groups(build).items(), key=lambda group: -len(group[1]))
    with ThreadPoolExecutor(int(sys.argv[2])) as pool:
        checks = [
            pool.submit(check, build / f"joined{number}{sources[0].suffix}", sources, flags)
            for number, ((_, flags), sources) in enumerate(largest_first)
        ]
    return 0 if all(done.result() for done in checks) else 1


if __name__ == "__main__":
    sys.exit(main())

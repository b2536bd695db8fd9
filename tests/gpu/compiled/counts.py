"""Counts the instructions of the loops that must keep up with memory.

`python3 -m tests.gpu.compiled.counts BUILD --list` also prints the instructions that it counted.
"""

import argparse
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tests.gpu.compiled import code, loops
from tests.gpu.compiled.code import Kernel

# At 3 TB/s and 1.7 GHz, each of an H100's 132 multiprocessors issues 4 instructions a cycle.
H100_INSTRUCTIONS_PER_BYTE = 4 * 1.7e9 * 132 / 3e12
# A fib1 token has 16 bytes of codes, 2 of scale and 4 of its page's mean; its estimates take 4.
SCANNED_BYTES = 128 * (16 + 2 + 4 + 4)
LEAST_STAGES = 2


@dataclass(frozen=True)
class Loop:
    what: str
    architectures: str
    kernel: str
    work: dict[str, int]  # What one turn must have, which tells the loop from the others.
    most: int  # Instructions for each tile.
    tiles: int = 1  # In a turn.
    pipelined: bool = False


DECODE = "a clear fib4 tile of 32 tokens, for 4 query heads"
LOOPS = (
    Loop(
        DECODE,
        "sm_80|sm_90a",
        "WarpDecodeKernel<128>",
        {"IDP": 128, "HMMA": 32, "LDGSTS": 9, "MUFU.EX2": 4},
        most=520,
        pipelined=True,
    ),
    Loop(
        DECODE,
        "gfx942",
        "WarpDecodeKernel<128>",
        {"v_dot4": 3 * 64, "global_load": 3 * 12},
        most=520,
        tiles=3,
        pipelined=True,
    ),
    Loop(
        "a warp's scan of 128 fib1 tokens, for 4 query heads",
        "sm_90a",
        "ScanCandidatesKernel<4u>",
        {"IDP": 128, "MUFU.EX2": 16, "LDG.E.128": 1, "STG.E.128": 1, "BAR": 2},
        most=int(H100_INSTRUCTIONS_PER_BYTE * SCANNED_BYTES),
    ),
)


def stages_in_flight(turn: list[loops.Instruction], tiles: int) -> int:
    """How many later tiles are on their way while the products of one are made."""
    text = "\n".join(instruction.text for instruction in turn)
    if groups := re.findall(r"DEPBAR.LE SB0, 0x(\w+)", text):
        # A tile is one group of copies, and the next group starts after the wait.
        return min(int(pending, 16) for pending in groups) + 1
    loads = len(loops.matching(turn, "global_load")) // tiles
    return min(map(int, re.findall(r"vmcnt\((\d+)\)", text)), default=0) // loads


def breaches(kernels: list[Kernel], architecture: str, listed: bool = False) -> Iterator[str]:
    """Of one architecture's kernels. It prints the counts."""
    listings = {kernel.name: kernel.listing for kernel in kernels}
    for loop in LOOPS:
        if not re.fullmatch(loop.architectures, architecture):
            continue
        turn = loops.shortest_turn(loops.parse(listings.get(loop.kernel, "")), loop.work)
        if not turn:
            yield f"{loop.kernel} has no loop for {loop.what}"
            continue
        count = round(len(turn) / loop.tiles)
        print(f"  {architecture}: {count} instructions for {loop.what}")
        if listed:
            print(*(f"    {one.address:6x}  {one.text}" for one in turn), sep="\n")
        if count > loop.most:
            yield f"{loop.what} takes {count} instructions, which is above {loop.most}"
        if loop.pipelined and (stages := stages_in_flight(turn, loop.tiles)) < LEAST_STAGES:
            yield f"{loop.kernel} has {stages} stages in flight, not {LEAST_STAGES}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--list", action="store_true")
    arguments = parser.parse_args()
    libraries = sorted(arguments.build.glob("libkvsift_*.so"))
    kernels = [
        kernel for library in libraries for kernel in code.read_kernels(arguments.build, library)
    ]
    found = [] if kernels else [f"{arguments.build} has no backend with machine code"]
    for architecture in sorted({kernel.architecture for kernel in kernels}):
        own = [kernel for kernel in kernels if kernel.architecture == architecture]
        found += [f"{architecture}: {one}" for one in breaches(own, architecture, arguments.list)]
    for breach in found:
        print(breach, file=sys.stderr)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())

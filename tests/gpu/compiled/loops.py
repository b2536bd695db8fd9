"""Finds the shortest turn of a loop that does some given work, in a kernel's machine code."""

import heapq
import re
from collections.abc import Mapping
from dataclasses import dataclass

# As cuobjdump and llvm-objdump print them.
SASS_LINE = r"^\s*/\*(?P<address>[0-9a-f]{4,})\*/\s+(?P<text>.*?)\s*;"
AMD_LINE = r"^\t(?P<text>.*?)\s*// (?P<address>[0-9A-F]+):"
LONGEST_TURN = 2000

Place = tuple[int, tuple[int, ...]]


@dataclass(frozen=True)
class Instruction:
    address: int
    text: str

    def successors(self, following: int | None) -> list[int | None]:
        """The addresses that may come next. Calls count as one instruction."""
        if found := re.match(r"(@\S+ )?BRA(\S*) (.*)0x([0-9a-f]+)$", self.text):
            predicate, suffix, condition, target = found.groups()
            always = not predicate and not condition and ".DIV" not in suffix
            return [int(target, 16)] if always else [following, int(target, 16)]
        if found := re.match(r"s_(c?)branch\S* (\d+)", self.text):
            words = (int(found[2]) ^ 0x8000) - 0x8000
            return [*([following] if found[1] else []), self.address + 4 + 4 * words]
        ends = re.match(r"EXIT|RET|BRX|BPT|s_endpgm|s_setpc|s_trap", self.text)
        return [] if ends else [following]


def parse(listing: str) -> list[Instruction]:
    return [
        Instruction(int(found["address"], 16), found["text"])
        for line in (SASS_LINE, AMD_LINE)
        for found in re.finditer(line, listing, re.MULTILINE)
    ]


def basic_blocks(code: list[Instruction]) -> dict[int, tuple[list[Instruction], list[int]]]:
    """By first address: the instructions, and the blocks that may follow."""
    following = [*(instruction.address for instruction in code[1:]), None]
    exits = [one.successors(after) for one, after in zip(code, following, strict=True)]
    starts = {
        to
        for tos, after in zip(exits, following, strict=True)
        if tos != [after]
        for to in (*tos, after)
    }
    blocks = {}
    first = 0
    for index, after in enumerate(following):
        if after is None or after in starts:
            tos = [to for to in exits[index] if to is not None]
            blocks[code[first].address] = (code[first : index + 1], tos)
            first = index + 1
    return blocks


def matching(code: list[Instruction], pattern: str) -> list[Instruction]:
    return [one for one in code if re.match(rf"(?:@\S+ )?(?:{pattern})", one.text)]


def shortest_turn(code: list[Instruction], work: Mapping[str, int]) -> list[Instruction]:
    """The shortest cycle that has at least that many instructions like each pattern; [] if none.

    It takes whichever side of a branch is shorter, so it skips all work that is optional.
    """
    blocks = basic_blocks(code)
    counts = {
        address: [len(matching(body, pattern)) for pattern in work]
        for address, (body, _) in blocks.items()
    }
    best: list[Instruction] = []
    for start in [address for address in blocks if counts[address][0] > 0]:
        # Dijkstra's search, over pairs of a block and the work that is left.
        frontier: list[tuple[int, Place, Place | None]] = [(0, (start, (*work.values(),)), None)]
        came_from: dict[Place, Place | None] = {}
        while frontier and frontier[0][0] < (len(best) or LONGEST_TURN):
            length, place, before = heapq.heappop(frontier)
            address, left = place
            if address == start and not any(left):
                best = []
                while before is not None:
                    best[:0], before = blocks[before[0]][0], came_from[before]
            elif address in blocks and place not in came_from:
                came_from[place] = before
                body, tos = blocks[address]
                left = tuple(max(a - b, 0) for a, b in zip(left, counts[address], strict=True))
                for to in tos:
                    heapq.heappush(frontier, (length + len(body), (to, left), place))
        del blocks[start]  # Every cycle through it has been tried.
    return best

"""The tests of tests/api that run on a GPU, as cases/*.txt lists them.

A line is a GoogleTest pattern, and `#` starts a comment. Within its own list, a line that starts
with `-` takes tests out, and one that starts with `+` names tests that are too slow for CI.
"""

import re
from collections.abc import Collection
from pathlib import Path

FOLDER = Path(__file__).with_name("cases")


def list_names() -> list[str]:
    return sorted(path.stem for path in FOLDER.glob("*.txt"))


def matching(pattern: str, tests: Collection[str]) -> set[str]:
    expression = re.compile(re.escape(pattern).replace(r"\*", ".*").replace(r"\?", "."))
    return set(filter(expression.fullmatch, tests))


def select(path: Path, tests: Collection[str], *, everything: bool) -> set[str]:
    """The list's tests. A pattern that matches none of `tests` is an error."""
    found: dict[str, set[str]] = {"": set(), "+": set(), "-": set()}
    stale = []
    for number, line in enumerate(path.read_text().splitlines(), 1):
        line = line.partition("#")[0].strip()
        sign = line[0] if line.startswith(("+", "-")) else ""
        for pattern in filter(None, line.removeprefix(sign).strip().split(":")):
            matches = matching(pattern, tests)
            found[sign] |= matches
            if not matches:
                stale.append(f"{path}:{number}: no test matches {pattern}")
    if stale:
        raise ValueError("\n".join(stale))
    return (found[""] | found["+"] if everything else found[""] - found["+"]) - found["-"]


def select_lists(
    names: Collection[str], tests: Collection[str], *, everything: bool
) -> dict[str, set[str]]:
    return {name: select(FOLDER / f"{name}.txt", tests, everything=everything) for name in names}

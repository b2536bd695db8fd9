"""Results, as text and as JSON."""

import dataclasses
import sys
from typing import Literal, TypeAlias

Row: TypeAlias = dict[str, str | int | float]


@dataclasses.dataclass(frozen=True)
class Target:
    name: str
    measured: float
    rule: Literal["at least", "at most"]
    bound: float

    @property
    def met(self) -> bool:
        if self.rule == "at least":
            return self.measured >= self.bound
        return self.measured <= self.bound


@dataclasses.dataclass
class Table:
    title: str
    rows: list[Row]
    targets: list[Target] = dataclasses.field(default_factory=list)
    notes: list[str] = dataclasses.field(default_factory=list)
    # The rates behind its floors, measured in turn with its kernels. A multiply-add is 2 ops.
    limits: dict[str, float] = dataclasses.field(default_factory=dict)

    def to_json(self) -> dict[str, object]:
        targets = [{**dataclasses.asdict(target), "met": target.met} for target in self.targets]
        return {**dataclasses.asdict(self), "targets": targets}


def progress(message: str) -> None:
    """Overwrites one line of a terminal, and writes whole lines to a log."""
    if sys.stderr.isatty():
        print(f"\033[K{message}", end="\r", file=sys.stderr, flush=True)
    elif message:
        print(f"... {message}", file=sys.stderr, flush=True)


def _cell(value: str | int | float) -> str:
    if isinstance(value, float):
        return f"{value:,.2f}"
    return f"{value:,}" if isinstance(value, int) else value


def _format_rows(rows: list[Row]) -> list[str]:
    """Aligns text to the left and numbers to the right. A row may leave out columns."""
    columns = []
    for heading in dict.fromkeys(heading for row in rows for heading in row):
        cells = [heading, *(_cell(row.get(heading, "")) for row in rows)]
        is_text = all(isinstance(row.get(heading, ""), str) for row in rows)
        align = str.ljust if is_text else str.rjust
        columns.append([align(cell, max(map(len, cells))) for cell in cells])
    return ["  " + "  ".join(line).rstrip() for line in zip(*columns, strict=True)]


def format_table(table: Table) -> str:
    progress("")
    limits = ", ".join(f"{name} {rate:,.1f}" for name, rate in table.limits.items())
    notes = [*table.notes, f"Limits: {limits}."] if limits else table.notes
    return "\n".join([table.title, *_format_rows(table.rows), *(f"  {note}" for note in notes)])


def format_targets(targets: list[Target]) -> str:
    rows: list[Row] = [
        {
            "target": target.name,
            "measured": target.measured,
            "goal": f"{target.rule} {target.bound:g}",
            "result": "met" if target.met else "MISSED",
        }
        for target in targets
    ]
    met = sum(target.met for target in targets)
    return format_table(Table(f"Targets: {met} of {len(targets)} met", rows))

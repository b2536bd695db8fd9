"""Runs GoogleTest programs that may crash, hang or spoil their device."""

import contextlib
import json
import os
import re
import select
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

State = Literal["passed", "failed", "skipped"]

STATES: dict[str, State] = {"OK": "passed", "FAILED": "failed", "SKIPPED": "skipped"}
MARK = re.compile(r"\[ +(RUN|OK|FAILED|SKIPPED) +\] ([^\s,]+)")
# What compute-sanitizer prints for a finding, as against its banner and its summary.
FINDING = re.compile(r"========= (?!COMPUTE-SANITIZER|ERROR SUMMARY|RACECHECK SUMMARY)\S")
OUT_OF_TIME = "the time ran out"


@dataclass
class Outcome:
    name: str
    state: State
    detail: str = ""
    seconds: float = 0


class Process:
    """A child whose output is read with a deadline. Leaving the scope ends it and its children."""

    def __init__(self, command: Sequence[str | Path], variables: Mapping[str, str]) -> None:
        self._child = subprocess.Popen(
            command,
            env={**os.environ, **variables},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        self.deadline = float("inf")  # By time.monotonic().
        self.timed_out = False

    def __enter__(self) -> "Process":
        return self

    def __exit__(self, *_: object) -> None:
        if self._child.returncode is None:
            os.killpg(self._child.pid, signal.SIGKILL)
        # One that is stuck in the driver cannot be ended.
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._child.wait(5)
        assert self._child.stdout is not None
        self._child.stdout.close()

    def lines(self) -> Iterator[str]:
        assert self._child.stdout is not None
        pipe, rest = self._child.stdout.fileno(), b""
        while (left := self.deadline - time.monotonic()) > 0:
            if not select.select([pipe], [], [], min(left, 60))[0]:
                continue
            read = os.read(pipe, 1 << 16)
            *whole, rest = (rest + (read or b"\n")).split(b"\n")
            yield from (line.decode(errors="replace") for line in whole)
            if not read:
                return
        self.timed_out = True

    def ending(self) -> str:
        """After the last line: what went wrong with the process, or nothing."""
        if self.timed_out:
            return "it did not finish in time"
        try:
            status = self._child.wait(10)
        except subprocess.TimeoutExpired:
            return "it did not exit"
        if status < 0:
            return f"it ended with {signal.Signals(-status).name}"
        return f"it exited with status {status}" if status else ""


def output_of(
    command: Sequence[str | Path], variables: Mapping[str, str], deadline: float
) -> tuple[list[str], str]:
    """The lines that a command prints, and what went wrong with it."""
    with Process(command, variables) as process:
        process.deadline = deadline
        return [line for line in process.lines() if line], process.ending()


@dataclass
class Program:
    path: Path
    variables: Mapping[str, str] = field(default_factory=dict)
    wrapper: Sequence[str] = ()
    patience: float = 300  # Seconds for one test, after which it has hung.

    def tests(self) -> dict[str, str]:
        """Each test's name, with the name of its source file."""
        with tempfile.NamedTemporaryFile() as listing:
            command = [str(self.path), "--gtest_list_tests", f"--gtest_output=json:{listing.name}"]
            lines, trouble = output_of(command, self.variables, time.monotonic() + self.patience)
            if trouble:
                raise OSError("\n".join([f"{self.path} lists no tests: {trouble}", *lines[-5:]]))
            suites = json.loads(Path(listing.name).read_text(errors="replace"))["testsuites"]
        return {
            f"{suite['name']}.{test['name']}": Path(test["file"]).name
            for suite in suites
            for test in suite["testsuite"]
        }

    def run(self, names: Sequence[str], deadline: float = float("inf")) -> list[Outcome]:
        """Uses one process, and another after each failure, since a device's fault lasts."""
        outcomes: list[Outcome] = []
        left = list(names)
        while left and time.monotonic() < deadline:
            outcomes += self._run_until_failure(left, deadline)
            done = {outcome.name for outcome in outcomes}
            left = [name for name in left if name not in done]
        return outcomes + [Outcome(name, "skipped", OUT_OF_TIME) for name in left]

    def _run_until_failure(self, names: list[str], deadline: float) -> list[Outcome]:
        with tempfile.NamedTemporaryFile("w") as flags:
            # A shuffled run that is cut short has still seen some of everything.
            order = "--gtest_shuffle\n--gtest_random_seed=1\n" if self.wrapper else ""
            flags.write(f"--gtest_color=no\n{order}--gtest_filter={':'.join(names)}\n")
            flags.flush()
            command = [*self.wrapper, str(self.path), f"--gtest_flagfile={flags.name}"]
            with Process(command, self.variables) as process:
                return self._follow(process, names, deadline)

    def _follow(self, process: Process, names: list[str], deadline: float) -> list[Outcome]:
        outcomes: list[Outcome] = []
        running, said, start = "", list[str](), time.monotonic()
        process.deadline = min(deadline, start + self.patience)
        for line in process.lines():
            mark = MARK.search(line)
            if mark and mark[1] == "RUN":
                running, start = mark[2], time.monotonic()
                said = [line for line in said if FINDING.match(line)]
                process.deadline = min(deadline, start + self.patience)
            elif mark and mark[2] == running:
                state = "failed" if any(map(FINDING.match, said)) else STATES[mark[1]]
                if state == "skipped":
                    said = [line for line in said if not line.endswith(": Skipped")]
                detail = "\n".join(said).strip() if state != "passed" else ""
                outcomes.append(Outcome(running, state, detail, time.monotonic() - start))
                if state == "failed":
                    return outcomes
                running, said = "", []
            else:
                said.append(line)
        if process.timed_out and process.deadline == deadline and not any(map(FINDING.match, said)):
            return outcomes
        trouble = process.ending()
        detail = "\n".join([trouble or "the program ended early", *said]).strip()
        if running:
            return [*outcomes, Outcome(running, "failed", detail, time.monotonic() - start)]
        if not outcomes:
            return [Outcome(name, "failed", detail) for name in names]
        if trouble:  # Such as a leak, which is found at the exit.
            outcomes.append(Outcome(f"the process, after {outcomes[-1].name}", "failed", detail))
        return outcomes


def tally(outcomes: Sequence[Outcome]) -> str:
    states = [outcome.state for outcome in outcomes]
    return ", ".join(f"{states.count(state)} {state}" for state in STATES.values())

"""Checks and times kvsift on this machine's GPU, and writes a report.

The exit status is 0 if nothing failed, 1 if something did, and 2 if no device opened. A missed
speed target is in the report, but is no failure.
"""

import argparse
import json
import re
import sys
import time
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path

from tests.gpu.check import report, suites
from tests.gpu.check.benchmark import Benchmark
from tests.gpu.check.python_tests import python_tests
from tests.gpu.check.report import Step
from tests.gpu.check.setting import BUNDLE, VENDORS, CannotRunError, Setting
from tests.gpu.programs import OUT_OF_TIME, Outcome

Run = Callable[[float], list[Outcome]]

# In order, each with its share of the time. What a step does not use goes to the later ones.
SHARES = {
    "probes": 20,
    "self-check": 1,
    "graphs": 25,
    "benchmark": 80,
    "peers": 60,
    "cases": 130,
    "python": 55,
    "sanitizer": 50,
    "hopper": 50,
}
CLOSING_SECONDS = 15


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="run", description=__doc__)
    parser.add_argument("--device", help="such as cuda:1 or hip; by default, the first that opens")
    parser.add_argument("--output", type=Path, default=Path("gpu-report"), help="a folder")
    parser.add_argument("--minutes", type=float, default=8, help="the time limit; 8 by default")
    parser.add_argument("--only", nargs="+", choices=SHARES, default=list(SHARES), metavar="STEP",
                        help=f"some of {', '.join(SHARES)}")  # fmt: skip
    parser.add_argument("--hopper", action="store_true", help="run FlashAttention-3 too")
    parser.add_argument("--emulator", type=Path, metavar="FOLDER",
                        help="rehearse on the emulator in this folder of a build")  # fmt: skip
    arguments = parser.parse_args()
    if arguments.device and not re.fullmatch(r"(cuda|hip)(:\d+)?", arguments.device):
        parser.error(f"--device is {arguments.device}, not cuda or hip with an optional :number")
    if not arguments.minutes > 0:
        parser.error("--minutes must be above 0")
    try:
        arguments.output.mkdir(parents=True, exist_ok=True)
        (arguments.output / "probes.txt").write_text("")
    except OSError as error:
        parser.error(f"cannot write to --output: {error}")
    return arguments


def open_device(arguments: argparse.Namespace) -> Setting:
    emulator = arguments.emulator and arguments.emulator.resolve()
    folder = emulator or BUNDLE / "lib"
    built = [vendor for vendor in VENDORS if (folder / f"libkvsift_{vendor}.so").exists()]
    tried = []
    for device in [arguments.device] if arguments.device else built or VENDORS:
        tried.append(Setting(device, arguments.output.resolve(), emulator, arguments.hopper).open())
        if not tried[-1].trouble:
            return tried[-1]
    tried[0].trouble = "; ".join(setting.trouble for setting in tried)
    return tried[0]


def steps_of(setting: Setting, benchmark: Benchmark) -> dict[str, Run]:
    def hopper(deadline: float) -> list[Outcome]:
        outcomes = suites.hopper(setting, deadline - (deadline - time.monotonic()) / 4)
        if any(outcome.state == "failed" for outcome in outcomes):
            return [*outcomes, Outcome("the timing", "skipped", "a test failed")]
        return outcomes + benchmark.time_hopper(deadline)

    return {
        "probes": partial(suites.probes, setting),
        "self-check": lambda _: report.self_check(setting),
        "graphs": partial(suites.graphs, setting),
        "benchmark": benchmark.time_kvsift,
        "peers": benchmark.time_peers,
        "cases": partial(suites.cases, setting),
        "python": partial(python_tests, setting),
        "sanitizer": partial(suites.sanitizer, setting),
        "hopper": hopper,
    }


def run_step(step: Step, run: Run, seconds: float) -> None:
    start = time.monotonic()
    try:
        if seconds <= 0:
            raise CannotRunError(OUT_OF_TIME)
        step.outcomes = run(start + seconds) or [Outcome(step.name, "failed", "it found no tests")]
        step.skipped = ""
    except CannotRunError as reason:
        step.skipped = str(reason)
    except (OSError, ValueError) as error:
        step.outcomes, step.skipped = [Outcome(step.name, "failed", str(error))], ""
    step.seconds = time.monotonic() - start


def write(steps: list[Step], benchmark: Benchmark) -> None:
    setting = benchmark.setting
    text = "\n".join(report.whole(steps, benchmark)) + "\n"
    (setting.output / "report.md").write_text(text, encoding="utf-8")
    everything = {
        "device": setting.facts,
        "emulated": bool(setting.emulator),
        "steps": [asdict(step) for step in steps],
        "timings": [
            {**asdict(benchmark.sized(work)), **asdict(ours), "peers": benchmark.theirs[work.peer]}
            for work, ours in benchmark.ours.items()
        ],
    }
    (setting.output / "report.json").write_text(json.dumps(everything, indent=1))


def main() -> int:
    arguments = parse_arguments()
    end = time.monotonic() + max(60 * arguments.minutes - CLOSING_SECONDS, 30 * arguments.minutes)
    setting = open_device(arguments)
    benchmark = Benchmark(setting)
    runs = steps_of(setting, benchmark)
    shares = {name: share for name, share in SHARES.items() if name in arguments.only}
    if "hopper" in shares and not arguments.hopper:
        shares["hopper"] = 1
    steps = [
        Step(name, skipped="the run was cut off" if name in shares else "--only leaves it out")
        for name in SHARES
    ]
    for step in filter(lambda step: step.name in shares, steps):
        write(steps, benchmark)  # A hang of the machine leaves what came before.
        part = shares[step.name] / sum(shares.values())
        run_step(step, runs[step.name], part * (end - time.monotonic()))
        del shares[step.name]
        print(f"{step.name}: {step.summary} ({step.seconds:.0f} s)", flush=True)
    write(steps, benchmark)
    print("", *report.overview(steps, benchmark), sep="\n")
    print(f"\nThe whole report is {setting.output / 'report.md'}")
    if any(step.failures for step in steps):
        return 1
    return 2 if setting.trouble else 0


if __name__ == "__main__":
    sys.exit(main())

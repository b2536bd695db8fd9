"""Runs the case lists on the emulator: `python3 -m tests.gpu.emulated`, after building."""

import argparse
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.gpu import case_lists
from tests.gpu.programs import Program, tally

LAYOUTS = {"mma": "cuda", "mfma": "hip", "wmma": "hip"}
# The mocks put the vendors' real drivers between libkvsift and the emulator.
DEVICES = LAYOUTS | {"mock-cuda": "cuda", "mock-hip": "hip"}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build/release"))
    parser.add_argument("--layouts", nargs="+", choices=DEVICES, default=list(LAYOUTS))
    lists = case_lists.list_names()
    parser.add_argument("--lists", nargs="+", choices=lists, default=lists)
    parser.add_argument("--all", action="store_true", help="the slow cases too")
    parser.add_argument("--sanitized", action="store_true", help="with build/asan's libraries")
    parser.add_argument("--jobs", type=int, default=1, help="layouts at a time")
    parser.add_argument("--slowest", type=int, default=0, metavar="N", help="name the N slowest")
    return parser.parse_args()


def run_layout(layout: str, arguments: argparse.Namespace) -> bool:
    build = arguments.build.resolve()
    libraries = build.with_name("asan") if arguments.sanitized else build
    variables = {
        "KVSIFT_TEST_DEVICE": DEVICES[layout],
        "KVSIFT_BACKEND_PATH": str(libraries / "emulator" / layout),
    }
    wrapper = [".ci/sanitized", "asan"] if arguments.sanitized else []
    program = Program(build / "tests/kvsift_api_tests", variables, wrapper, patience=900)
    lists = case_lists.select_lists(arguments.lists, program.tests(), everything=arguments.all)
    outcomes = program.run(sorted(set().union(*lists.values())))

    lines = [
        f"{layout}: {outcome.state}: {outcome.name}\n{outcome.detail}".strip()
        for outcome in outcomes
        if outcome.state == "failed"
    ]
    for name, tests in lists.items():
        own = [outcome for outcome in outcomes if outcome.name in tests]
        lines.append(f"{layout}: {name}: {tally(own)}; {sum(o.seconds for o in own):.1f} s")
    slowest = sorted(outcomes, key=lambda outcome: -outcome.seconds)[: arguments.slowest]
    lines += [f"{layout}: {outcome.seconds:5.1f} s {outcome.name}" for outcome in slowest]
    print("\n".join([*lines, f"{layout}: in all: {tally(outcomes)}"]), flush=True)
    return bool(outcomes) and all(outcome.state != "failed" for outcome in outcomes)


def main() -> int:
    arguments = parse_arguments()
    try:
        with ThreadPoolExecutor(arguments.jobs) as pool:
            passed = list(pool.map(lambda name: run_layout(name, arguments), arguments.layouts))
    except (OSError, ValueError) as error:
        print(error, file=sys.stderr)
        return 2
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())

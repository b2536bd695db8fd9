"""The runner behind `make test-emulated` and `make gpu-check` loses no failure."""

import sys
import time
from pathlib import Path

import pytest

from tests.gpu import case_lists
from tests.gpu.check import report, suites
from tests.gpu.check.benchmark import Benchmark, Measurement
from tests.gpu.check.setting import Setting
from tests.gpu.check.workloads import COPY, WORKLOADS
from tests.gpu.programs import OUT_OF_TIME, Outcome, Program

# Speaks as GoogleTest does, and each test does what its name says.
FAKE = """
import os, sys, time
flags = open(sys.argv[1].partition("=")[2]).read()
names = flags.partition("--gtest_filter=")[2].split()[0].split(":")
spoiled = False
for name in names:
    print("[ RUN      ]", name, flush=True)
    kind = name.partition(".")[2]
    spoiled |= kind == "fails"
    if kind == "crashes": os.kill(os.getpid(), 9)
    if kind == "hangs": time.sleep(60)
    if kind == "races": print("========= Error: Race reported")
    if kind == "skips": print("no such card")
    mark = "FAILED" if spoiled else "SKIPPED" if kind == "skips" else "OK"
    print(f"[ {mark} ] {name}, where GetParam() = gpu (0 ms)", flush=True)
sys.exit("A.leaks" in names)
"""


@pytest.fixture
def program(tmp_path):
    path = tmp_path / "fake"
    path.write_text(f"#!{sys.executable} -IS\n{FAKE}")
    path.chmod(0o755)
    return Program(path)


def results(outcomes):
    return [(outcome.name, outcome.state, outcome.detail) for outcome in outcomes]


def test_a_failure_does_not_spoil_later_tests(program):
    names = ["A.fails", "A.passes", "A.crashes", "A.skips", "A.races", "A.leaks"]
    assert results(program.run(names)) == [
        ("A.fails", "failed", ""),
        ("A.passes", "passed", ""),
        ("A.crashes", "failed", "it ended with SIGKILL"),
        ("A.skips", "skipped", "no such card"),
        ("A.races", "failed", "========= Error: Race reported"),
        ("A.leaks", "passed", ""),
        ("the process, after A.leaks", "failed", "it exited with status 1"),
    ]


def test_a_hang_fails_but_the_end_of_the_time_only_skips(program):
    assert results(program.run(["A.hangs", "A.passes"], time.monotonic() + 0.3)) == [
        ("A.hangs", "skipped", OUT_OF_TIME),
        ("A.passes", "skipped", OUT_OF_TIME),
    ]
    program.patience = 0.5
    assert results(program.run(["A.hangs"])) == [("A.hangs", "failed", "it did not finish in time")]


def test_lists_choose_tests_and_refuse_a_stale_pattern(tmp_path):
    tests = ["A.quick/gpu", "A.slow/gpu", "A.cpu/gpu", "B.slow", "C.other"]
    path = tmp_path / "list.txt"
    path.write_text("A.*\n\n+A.slow/*:B.slo?\n-*.cpu*  # About threads.\n")
    assert case_lists.select(path, tests, everything=False) == {"A.quick/gpu"}
    assert case_lists.select(path, tests, everything=True) == {*tests[:2], "B.slow"}
    path.write_text("A.*\n-A.quick\n")
    with pytest.raises(ValueError, match=r"list\.txt:2: no test matches A\.quick"):
        case_lists.select(path, tests, everything=True)


def test_cases_that_measure_or_fill_the_devices_memory_run_alone(monkeypatch):
    names = ["A.one", "GpuMemoryUse.Exhaustion", "A.two"]
    runs = []

    def run(_, tests, deadline):
        runs.append(tests)
        return [Outcome(name, "passed") for name in tests]

    monkeypatch.setattr(Program, "tests", lambda _: dict.fromkeys(names, "any_test.cc"))
    monkeypatch.setattr(Program, "run", run)
    monkeypatch.setattr(suites, "listed_cases", lambda tests, everything: list(tests))
    outcomes = suites.cases(Setting("cuda", Path(), None, False), time.monotonic() + 60)
    assert runs[0] == ["GpuMemoryUse.Exhaustion"]
    assert sorted(outcome.name for outcome in outcomes) == sorted(names)


@pytest.mark.parametrize(
    ("name", "emulator", "verdicts"),
    [
        ("NVIDIA H100", None, ["met", "**missed**"]),
        ("NVIDIA A100", None, ["not judged: this is no H100"] * 2),
        ("NVIDIA H100", Path("mma"), ["not judged: this is no H100"] * 2),
    ],
)
def test_targets_are_judged_only_on_an_h100_and_only_if_measured(name, emulator, verdicts):
    benchmark = Benchmark(Setting("cuda", Path(), emulator, False, {"name": name}))
    _, dense, fib4, prefill, *_ = WORKLOADS
    for workload, seconds, moved in [(COPY, 1, 100), (dense, 1, 86), (fib4, 0.5, 23)]:
        benchmark.ours[workload] = Measurement(seconds, 0, moved, 0, "")
    benchmark.ours[prefill] = Measurement(1, 0, 0, 1, "")
    benchmark.theirs[fib4.peer] = {"flash": 3, "cuDNN, the group as queries": 0.9}
    benchmark.theirs[prefill.peer] = {"cuDNN": 2}
    rows = [line.strip("| ").split(" | ") for line in report.targets(benchmark)[5:]]
    assert [row[3] for row in rows[:2]] == verdicts
    assert [row[2].split()[0] for row in rows[:2]] == ["86%", "1.80"]
    assert all(row[3].startswith("skipped") for row in rows[2:])

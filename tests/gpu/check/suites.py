"""The steps that pass or fail. Each runs until a deadline, by time.monotonic()."""

import os
import shutil
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from tests.gpu import case_lists
from tests.gpu.check.setting import BUNDLE, CannotRunError, Setting
from tests.gpu.programs import Outcome, Program

HOPPER_LIST = "hopper"
GRAPH_SOURCE = "gpu_step_test.cc"
# These measure the device's free memory or take all of it, so no other process may be using it.
LONE_SUITE = "GpuMemoryUse."
SANITIZER_TOOLS = ("memcheck", "racecheck", "synccheck")
PATIENCE = 60


def api_tests(setting: Setting) -> Program:
    return Program(BUNDLE / "bin/kvsift_api_tests", setting.variables, patience=PATIENCE)


def listed_cases(tests: Collection[str], *, everything: bool) -> list[str]:
    """Without FlashAttention-3's, which have a step of their own."""
    lists = case_lists.select_lists(case_lists.list_names(), tests, everything=everything)
    apart = lists.pop(HOPPER_LIST, set())
    return sorted(set().union(*lists.values()) - apart)


def in_parallel(run: Callable[[int], list[Outcome]], count: int) -> list[Outcome]:
    with ThreadPoolExecutor(count) as pool:
        return [outcome for part in pool.map(run, range(count)) for outcome in part]


def run_probes(setting: Setting, deadline: float, *, hopper: bool) -> list[Outcome]:
    path = setting.backend_folder / f"kvsift_probes_{setting.vendor}"
    if not path.exists():
        raise CannotRunError(f"there is no {path}")
    variables = {
        "KVSIFT_PROBES_DEVICE": setting.device.partition(":")[2] or "0",
        "KVSIFT_PROBES_SAVE": str(setting.output / "probes.txt"),
    }
    program = Program(path, variables, patience=20)
    tests = program.tests()
    return program.run([t for t in tests if tests[t].startswith("hopper") == hopper], deadline)


def probes(setting: Setting, deadline: float) -> list[Outcome]:
    """They need nothing of libkvsift, so they run even if no context can be made."""
    return run_probes(setting, deadline, hopper=False)


def graphs(setting: Setting, deadline: float) -> list[Outcome]:
    setting.require_device()
    program = api_tests(setting)
    tests = program.tests()
    names = listed_cases(tests, everything=not setting.emulator)
    return program.run([name for name in names if tests[name] == GRAPH_SOURCE], deadline)


def cases(setting: Setting, deadline: float) -> list[Outcome]:
    setting.require_device()
    program = api_tests(setting)
    tests = program.tests()
    names = listed_cases(tests, everything=not setting.emulator)
    names = [name for name in names if tests[name] != GRAPH_SOURCE]
    outcomes = program.run([name for name in names if name.startswith(LONE_SUITE)], deadline)
    names = [name for name in names if not name.startswith(LONE_SUITE)]
    # The host's reference takes most of the time, so several processes share the device.
    count = min(max(len(os.sched_getaffinity(0)) // 2, 1), 8)
    return outcomes + in_parallel(lambda part: program.run(names[part::count], deadline), count)


def sanitizer(setting: Setting, deadline: float) -> list[Outcome]:
    setting.require_device()
    if setting.emulator or setting.vendor != "cuda":
        raise CannotRunError("compute-sanitizer needs an NVIDIA GPU")
    folders = os.pathsep.join([*os.get_exec_path(), "/usr/local/cuda/bin"])
    if not (tool := shutil.which("compute-sanitizer", path=folders)):
        raise CannotRunError("compute-sanitizer is not on PATH or in /usr/local/cuda/bin")
    program = api_tests(setting)
    names = listed_cases(program.tests(), everything=False)
    names = [name for name in names if not name.startswith(LONE_SUITE)]

    def run(index: int) -> list[Outcome]:
        kind = SANITIZER_TOOLS[index]
        # Tests provoke the runtime's errors on purpose.
        wrapper = [tool, f"--tool={kind}", "--report-api-errors=no", "--error-exitcode=9"]
        outcomes = replace(program, wrapper=wrapper, patience=1e9).run(names, deadline)
        if any("Device not supported" in outcome.detail for outcome in outcomes):
            raise CannotRunError("compute-sanitizer does not support this device or sandbox")
        return [replace(outcome, name=f"{kind}: {outcome.name}") for outcome in outcomes]

    return in_parallel(run, len(SANITIZER_TOOLS))


def hopper(setting: Setting, deadline: float) -> list[Outcome]:
    """FlashAttention-3's probes, and only if they pass, its cases."""
    setting.require_hopper()
    outcomes = run_probes(setting, deadline, hopper=True)
    if any(outcome.state == "failed" for outcome in outcomes):
        return [*outcomes, Outcome("the cases", "skipped", "a probe failed")]
    program = api_tests(setting)
    lists = case_lists.select_lists([HOPPER_LIST], program.tests(), everything=not setting.emulator)
    return outcomes + program.run(sorted(lists[HOPPER_LIST]), deadline)

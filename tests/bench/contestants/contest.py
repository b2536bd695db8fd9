"""Who the contestants are, and one problem timed on some of them in turn."""

import contextlib
import dataclasses
import functools
import math
import tempfile
from collections.abc import Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from tests.bench.contestants import installs
from tests.bench.contestants.problem import Problem
from tests.bench.contestants.process import Process
from tests.bench.native_build import UnavailableError
from tests.bench.report import Row, progress
from tests.bench.timing import Contestant, median_milliseconds
from tests.bench.workload import Bench, Inputs

# Each library's module, and the environment that it runs in.
_LIBRARIES = {
    "kvsift": ("kvsift", "own"),
    "released": ("kvsift", "released"),
    "torch": ("pytorch", "own"),
    "ggml": ("ggml", "ggml"),
    "PACE": ("pace", "amd"),
    "zentorch": ("zentorch", "amd"),
    "OpenVINO": ("openvino", "openvino"),
    "ORT": ("onnx_runtime", "onnxruntime"),
}


def _named(**variants: str) -> tuple[str, ...]:
    return tuple(f"{library} {one}" for library, own in variants.items() for one in own.split())


# A contestant's name is its library's, a space, and its variant.
PREFILL_PEERS = _named(
    torch="f32 bf16", PACE="bf16", zentorch="f32 bf16", OpenVINO="f32 bf16 u8", ORT="f32 int8"
)
DECODE_PEERS = tuple(
    sorted(
        PREFILL_PEERS
        + _named(torch="f16", ggml="f16 q8_0 q4_0", OpenVINO="f16 u4", ORT="f16 int4"),
        key=str.lower,
    )
)
# A peer that errs by more did other work. Four bits cost about 15%.
_MOST_PERCENT_ERROR = 30


@functools.cache
def _environment(name: str, build_dir: Path, released: Path | None) -> installs.Environment | str:
    """Or why there is none."""
    try:
        if name == "own":
            return installs.Environment()
        if name == "released":
            return installs.released(build_dir, released)
        if name == "ggml":
            return installs.ggml(build_dir)
        return installs.virtual_environment(name, build_dir)
    except UnavailableError as failure:
        return str(failure)


@dataclasses.dataclass
class Results:
    times: dict[str, float]  # Milliseconds.
    errors: dict[str, float]  # Percent, against float64.
    failures: dict[str, str]
    peers: list[str]  # Those that ran, fastest first.

    def finalists(self, within: float = 1.5) -> list[str]:
        """The peers that are worth timing on a longer problem."""
        return [n for n in self.peers if self.times[n] <= within * self.times[self.peers[0]]]

    def speedup(self, name: str, over: str) -> float:
        """NaN if either did not run, which meets no target."""
        return self.times.get(over, math.nan) / self.times.get(name, math.nan)

    def over_best_peer(self, name: str) -> float:
        return self.speedup(name, self.peers[0]) if self.peers else math.nan

    def over_released(self, name: str) -> float:
        """The released commit has no `precision`, so it runs the same call without."""
        return self.speedup(name, released_name(name))

    def row(self, name: str) -> Row:
        row: Row = {"kernel": name, "ms": self.times[name]}
        row["x best peer"] = self.over_best_peer(name)
        if name.startswith("kvsift ") and released_name(name) in self.times:
            row["x released"] = self.over_released(name)
        return row | {"error %": self.errors[name]}

    def notes(self) -> list[str]:
        best = [f"The best peer is {peer}." for peer in self.peers[:1]]
        return best + [f"{name} CANNOT RUN: {why}." for name, why in self.failures.items()]


def released_name(name: str) -> str:
    return name.replace("kvsift", "released", 1).partition(" in ")[0]


def with_released(ours: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(name for own in ours for name in (released_name(own), own)))


def _start(
    bench: Bench, problem: Problem, names: Collection[str], stack: contextlib.ExitStack
) -> tuple[dict[str, Process], dict[str, str]]:
    """The prepared processes, and why the other contestants have none."""
    starts, failures = {}, {}
    for name in names:
        library, _, variant = name.partition(" ")
        module, home = _LIBRARIES[library]
        environment = _environment(home, bench.build_dir, bench.released)
        if isinstance(environment, str):
            failures[name] = environment
        else:
            starts[name] = (environment, module, variant, problem)

    def start(name: str) -> Process:
        progress(f"preparing {name}")
        process = stack.enter_context(contextlib.closing(Process(*starts[name])))
        process.ask("ready")
        return process

    with ThreadPoolExecutor(problem.threads) as pool:
        return dict(zip(starts, pool.map(start, starts), strict=True)), failures


def contest(
    bench: Bench,
    title: str,
    inputs: Inputs,
    peers: Collection[str],
    ours: Collection[str],
    probes: Mapping[str, Contestant] | None = None,
) -> Results:
    """`probes` of the machine's limits take turns with them, in this process."""
    bench.build_dir.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=bench.build_dir)))
        for name in "qkv":
            np.save(folder / name, getattr(inputs, name).numpy())
        problem = Problem(folder, bench.context.threads)
        processes, failures = _start(bench, problem, [*peers, *ours], stack)
        rivals = [name for name in peers if name in processes]
        times = median_milliseconds(title, {**processes, **(probes or {})}, bench.rounds, rivals)
        outputs = {name: process.ask("output") for name, process in processes.items()}
        failures |= {name: own.failure for name, own in processes.items() if own.failure}
        exact = problem.exact()

    errors = {
        name: 100 * float(np.linalg.norm(output - exact) / np.linalg.norm(exact))
        for name, output in outputs.items()
        if name not in failures
    }
    for name in peers:
        if name in errors and not errors[name] <= _MOST_PERCENT_ERROR:
            failures[name] = f"its output is wrong by {errors.pop(name):.0f}%"
    times = {name: time for name, time in times.items() if name not in failures}
    return Results(times, errors, failures, sorted(set(peers) & set(times), key=times.__getitem__))

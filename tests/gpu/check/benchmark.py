"""The steps that time kvsift and PyTorch, and how the timings stand against the targets."""

import json
import sys
import time
from collections import defaultdict
from dataclasses import dataclass, field

from tests.gpu.check.python_tests import require
from tests.gpu.check.setting import BUNDLE, CannotRunError, Setting, facts_of
from tests.gpu.check.workloads import COPY, WITH_PEERS, WORKLOADS, Target, Workload, most_difference
from tests.gpu.programs import OUT_OF_TIME, Outcome, output_of

SAMPLE_SECONDS = 0.03
PATIENCE = 40


@dataclass
class Measurement:
    seconds: float
    spread: float  # The slowest sample less the fastest, over the median.
    bytes: float
    operations: float
    kernel: str


@dataclass
class Benchmark:
    setting: Setting
    ours: dict[Workload, Measurement] = field(default_factory=dict)
    # By Workload.peer, then by the peer's name.
    theirs: dict[Workload, dict[str, float]] = field(default_factory=lambda: defaultdict(dict))

    def sized(self, workload: Workload) -> Workload:
        return workload.tiny() if self.setting.emulator else workload

    @property
    def sample_seconds(self) -> str:
        return "0" if self.setting.emulator else str(SAMPLE_SECONDS)

    def time_kvsift(self, deadline: float) -> list[Outcome]:
        self.setting.require_device()
        return [self._time(w, deadline) for w in WORKLOADS if w.kind != "hopper"]

    def time_hopper(self, deadline: float) -> list[Outcome]:
        return [self._time(w, deadline) for w in WORKLOADS if w.kind == "hopper"]

    def _time(self, workload: Workload, deadline: float) -> Outcome:
        """Each has a process of its own, so that one fault or hang loses one figure."""
        size, start = self.sized(workload), time.monotonic()
        numbers = [str(size.rows), str(size.length), str(size.copies), self.sample_seconds]
        program = str(BUNDLE / "bin/kvsift_gpu_bench")
        command = [program, self.setting.device, size.kind, size.format, *numbers]
        lines, trouble = output_of(command, self.setting.variables, min(deadline, start + PATIENCE))
        if trouble and time.monotonic() >= deadline:
            return Outcome(size.title, "skipped", OUT_OF_TIME)
        if trouble and any("out of memory" in line.lower() for line in lines):
            return Outcome(size.title, "skipped", lines[-1])
        if trouble:
            return Outcome(size.title, "failed", "\n".join([trouble, *lines]))
        facts = facts_of(lines)
        if (difference := float(facts.get("difference", 0))) > most_difference(size):
            return Outcome(size.title, "failed", f"it differs from the reference by {difference}")
        if size.kind == "hopper" and "hopper" not in facts["kernel"]:
            return Outcome(size.title, "failed", f"the plan chose {facts['kernel']} instead")
        seconds = float(facts["seconds"])
        spread = (float(facts["most"]) - float(facts["least"])) / seconds
        self.ours[workload] = Measurement(
            seconds, spread, float(facts["bytes"]), float(facts["operations"]), facts["kernel"]
        )
        return Outcome(size.title, "passed", seconds=time.monotonic() - start)

    def time_peers(self, deadline: float) -> list[Outcome]:
        self.setting.require_device()
        require("torch")
        asked: dict[str, list[Workload]] = defaultdict(list)
        for peer in dict.fromkeys(w.peer for w in WORKLOADS if w.peer.kind in WITH_PEERS):
            size = self.sized(peer)
            asked[f"{size.kind}:{size.rows}:{size.length}:{size.copies}"].append(peer)
        # PyTorch calls AMD's devices "cuda" too, and cannot run on the emulator.
        number = self.setting.device.partition(":")[2] or "0"
        device = "cpu" if self.setting.emulator else f"cuda:{number}"
        command = [sys.executable, "-m", "tests.gpu.check.peers", device, self.sample_seconds]
        lines, trouble = output_of([*command, *asked], {"PYTHONPATH": str(BUNDLE)}, deadline)
        results = [json.loads(line) for line in lines if line.startswith('{"')]
        reason = OUT_OF_TIME if time.monotonic() >= deadline else " ".join([*lines[-1:], trouble])
        if not results:
            raise CannotRunError(reason)
        self.setting.facts["PyTorch"] = results.pop(0)["version"]
        outcomes = []
        for result in results:
            peers = asked[result["workload"]]
            name = f"{self.sized(peers[0]).title}: {result['peer']}"
            if "skipped" in result:
                outcomes.append(Outcome(name, "skipped", result["skipped"]))
                continue
            outcomes.append(Outcome(name, "passed"))
            for peer in peers:
                self.theirs[peer][result["peer"]] = result["seconds"]
        return [*outcomes, Outcome("the rest", "skipped", reason)] if trouble else outcomes

    def figure(self, workload: Workload, target: Target) -> float | None:
        """What the target bounds, if all that it needs was measured."""
        ours, copy = self.ours.get(workload), self.ours.get(COPY)
        if ours is None:
            return None
        if target.measure == "rate":
            return ours.operations / ours.seconds / 1e12
        if target.measure == "bandwidth":
            return ours.bytes / ours.seconds / (copy.bytes / copy.seconds) if copy else None
        peers = self.theirs[workload.peer]
        named = [peers[name] for name in peers if target.measure in ("best", name.split(",")[0])]
        return min(named) / ours.seconds if named else None

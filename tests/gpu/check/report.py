"""Writes the results as Markdown."""

from collections import Counter
from dataclasses import dataclass, field

from tests.gpu.check.benchmark import Benchmark
from tests.gpu.check.setting import Setting
from tests.gpu.check.workloads import WORKLOADS, Target
from tests.gpu.programs import Outcome, tally

FAMILIES = ("prefill", "decode", "hopper", "scan", "indexer", "latent", "gemv")
MOST_FAILURES_SHOWN = 20
MOST_LINES_SHOWN = 30
REHEARSAL = (
    "**A rehearsal on the emulator, at tiny sizes, with PyTorch on the CPU. Its timings mean "
    "nothing, and it verifies no hardware.**"
)


@dataclass
class Step:
    name: str
    outcomes: list[Outcome] = field(default_factory=list)
    skipped: str = ""  # Why none of it ran.
    seconds: float = 0

    @property
    def failures(self) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if outcome.state == "failed"]

    @property
    def summary(self) -> str:
        return f"skipped: {self.skipped}" if self.skipped else tally(self.outcomes)


def self_check(setting: Setting) -> list[Outcome]:
    setting.require_device()
    bits = int(setting.facts["failed_kernels"])
    failed = [family for bit, family in enumerate(FAMILIES) if bits >> bit & 1]
    if failed:
        return [Outcome("self-check", "failed", f"switched off: {', '.join(failed)}")]
    return [Outcome("self-check", "passed")]


def table(head: list[str], rows: list[list[str]]) -> list[str]:
    lines = [head, ["---"] * len(head), *rows]
    return ["", *("| " + " | ".join(c.replace("|", "/") for c in line) + " |" for line in lines)]


def describe(target: Target, figure: float) -> str:
    if target.measure == "bandwidth":
        return f"{figure:.0%} of the copy's bandwidth"
    if target.measure == "rate":
        return f"{figure:.0f} TFLOP/s"
    peer = "the best bf16 peer" if target.measure == "best" else target.measure
    return f"{figure:.2f} times the speed of {peer}"


def targets(benchmark: Benchmark) -> list[str]:
    setting = benchmark.setting
    judged = not setting.emulator and "H100" in setting.facts.get("name", "")
    rows = []
    for workload, target in WORKLOADS.items():
        if target is None:
            continue
        figure = benchmark.figure(workload, target)
        if figure is None:
            measured, result = "", "skipped: it or its peer was not timed"
        else:
            measured, result = describe(target, figure), "not judged: this is no H100"
            if judged:
                result = "met" if figure >= target.least else "**missed**"
        title = benchmark.sized(workload).title
        rows.append([title, describe(target, target.least), measured, result])
    return ["", "## Targets for an H100", *table(["Work", "Target", "Measured", "Result"], rows)]


def timings(benchmark: Benchmark) -> list[str]:
    rows = []
    for workload, ours in benchmark.ours.items():
        peers = sorted(benchmark.theirs[workload.peer].items(), key=lambda peer: peer[1])
        rows.append(
            [
                benchmark.sized(workload).title,
                f"{ours.seconds * 1e6:,.1f}",
                f"{ours.spread:.0%}",
                f"{ours.bytes / ours.seconds / 1e9:,.0f}" if ours.bytes else "",
                f"{ours.operations / ours.seconds / 1e12:,.1f}" if ours.operations else "",
                "; ".join(f"{name} {seconds * 1e6:,.1f}" for name, seconds in peers),
                ours.kernel,
            ]
        )
    head = ["Work", "Microseconds", "Spread", "GB/s", "TFLOP/s", "PyTorch in bf16", "Kernel"]
    return ["", "## Timings", *table(head, rows)] if rows else []


def skips(steps: list[Step]) -> list[str]:
    rows = []
    for step in steps:
        skipped = [outcome for outcome in step.outcomes if outcome.state == "skipped"]
        examples = {outcome.detail: outcome.name for outcome in reversed(skipped)}
        for reason, count in Counter(outcome.detail for outcome in skipped).items():
            what = examples[reason] + (f" and {count - 1} more" if count > 1 else "")
            rows.append([step.name, what, " ".join(reason.split())[:300] or "no reason was given"])
    return ["", "## Skipped", *table(["Step", "What", "Reason"], rows)] if rows else []


def failures(steps: list[Step]) -> list[str]:
    lines = []
    for step in steps:
        for failure in step.failures[:MOST_FAILURES_SHOWN]:
            said = failure.detail.splitlines()[:MOST_LINES_SHOWN]
            lines += ["", f"### {step.name}: {failure.name}", "", "```", *said, "```"]
        if (more := len(step.failures) - MOST_FAILURES_SHOWN) > 0:
            lines += ["", f"{step.name} has {more} more; see report.json."]
    return ["", "## Failures", *lines] if lines else []


def heading(setting: Setting) -> list[str]:
    if setting.trouble:
        return ["# kvsift on a GPU", "", f"**No device opened:** {setting.trouble}"]
    facts = setting.facts
    about = (
        f"{facts['name']} ({facts['architecture']}, {facts['processors']} processors, "
        f"{int(facts['memory']) / 2**30:.0f} GiB) as {setting.device}; kvsift {facts['version']}"
    )
    about += f"; PyTorch {facts['PyTorch']}." if "PyTorch" in facts else "."
    return ["# kvsift on a GPU", "", *([REHEARSAL, ""] if setting.emulator else []), about]


def overview(steps: list[Step], benchmark: Benchmark) -> list[str]:
    rows = [[step.name, step.summary, f"{step.seconds:.0f}"] for step in steps]
    steps_table = table(["Step", "Result", "Seconds"], rows)
    return heading(benchmark.setting) + steps_table + targets(benchmark) + timings(benchmark)


def whole(steps: list[Step], benchmark: Benchmark) -> list[str]:
    return overview(steps, benchmark) + skips(steps) + failures(steps)

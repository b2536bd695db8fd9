"""Measures what each cache format does to a real model's predictions. See docs/quality.md.

The exit status is 1 if a threshold is missed.
"""

import argparse
import json
import re
from pathlib import Path

import transformers

from tests.quality import plot, released, report, retrieval
from tests.quality.checkpoints import Checkpoints
from tests.quality.curve import points
from tests.quality.measure import Measurement, Runs
from tests.quality.plan import rows_for
from tests.quality.workloads import TEXTS, WORKLOADS


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m tests.quality", description=__doc__)
    parser.add_argument("--json", type=Path, default=Path("build/quality.json"), metavar="FILE")
    parser.add_argument("--seeds", type=int, help="rotations and draws for every row")
    for option in ("--rows", "--workloads"):
        parser.add_argument(
            option, type=re.compile, default="", metavar="REGEX", help="only those that match"
        )
    parser.add_argument("--curve", action="store_true", help="also redraws the manual's plots")
    parser.add_argument("--resume", type=Path, metavar="FOLDER", help="keeps finished steps (4 GB)")
    parser.add_argument("--seconds", type=float, help="starts no step after this long")
    arguments = parser.parse_args()
    if arguments.seeds is not None and arguments.seeds < 1:
        parser.error("--seeds must be at least 1")
    if arguments.seconds is not None and arguments.resume is None:
        parser.error("--seconds needs --resume")
    if arguments.curve and (arguments.rows.pattern or arguments.workloads.pattern):
        parser.error("--curve needs every row and workload")
    return arguments


def measure(arguments: argparse.Namespace, checkpoints: Checkpoints) -> Runs:
    runs: Runs = {}
    for workload in WORKLOADS:
        measurement = Measurement(workload, checkpoints)
        for method, seeds in rows_for(workload, arguments.curve).items():
            if arguments.workloads.search(workload.name) and arguments.rows.search(method.name):
                row = measurement.runs(method, arguments.seeds or seeds)
                runs.setdefault(workload.name, {})[method.name] = row
    return runs


def main() -> int:
    arguments = parse_arguments()
    transformers.logging.disable_progress_bar()
    checkpoints = Checkpoints(arguments.resume, arguments.seconds)
    runs = measure(arguments, checkpoints)
    retrieves = arguments.workloads.search(retrieval.NAME) and not arguments.rows.pattern
    recalled = retrieval.measure(checkpoints) if retrieves else {}
    if not runs and not recalled:
        raise SystemExit("no row matches --rows and --workloads")
    machine, verdicts = report.describe_machine(), report.judge(runs, released.recorded())
    print(", ".join(f"{name} {value}" for name, value in machine.items()), end="\n\n")
    print(report.format_tables(runs, verdicts))
    if recalled:
        print("\n" + retrieval.format_table(recalled))
    # The plots compare rows over the seeds that all of them have.
    texts = {text.name: runs[text.name] for text in TEXTS if text.name in runs}
    results = report.means(texts, arguments.seeds or 1)
    record = {**machine, "results": results, "runs": runs, "thresholds": verdicts}
    record["retrieval"] = recalled
    arguments.json.parent.mkdir(parents=True, exist_ok=True)
    arguments.json.write_text(json.dumps(record, indent=2) + "\n")
    if arguments.curve:
        plot.draw(results)
        print("\n" + points.time_and_draw(points.from_results(results), points.DATA))
    met = all(verdict["met"] for verdict in verdicts)
    return 0 if met and (not recalled or retrieval.is_met(recalled)) else 1


if __name__ == "__main__":
    raise SystemExit(main())

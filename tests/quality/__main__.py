"""Measures what each cache format does to a real model's predictions. See docs/quality.md.

The exit status is 1 if a threshold is missed.
"""

import argparse
import importlib.util
import json
from pathlib import Path

import transformers

from tests.quality import report
from tests.quality.checkpoints import Checkpoints
from tests.quality.measure import Measurement
from tests.quality.methods import Uncompressed
from tests.quality.plan import methods_for
from tests.quality.workloads import WORKLOADS


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m tests.quality", description=__doc__)
    parser.add_argument("--json", type=Path, default=Path("build/quality.json"), metavar="FILE")
    parser.add_argument("--seeds", type=int, default=1, help="rotations and draws to average over")
    parser.add_argument("--curve", action="store_true", help="also redraws the manual's plots")
    parser.add_argument("--resume", type=Path, metavar="FOLDER", help="keeps finished steps (1 GB)")
    parser.add_argument("--seconds", type=float, help="starts no step after this long")
    arguments = parser.parse_args()
    if arguments.seeds < 1:
        parser.error("--seeds must be at least 1")
    if arguments.seconds is not None and arguments.resume is None:
        parser.error("--seconds needs --resume")
    if arguments.curve and importlib.util.find_spec("matplotlib") is None:
        parser.error("--curve needs matplotlib: pip install '.[plot]'")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    transformers.logging.disable_progress_bar()
    checkpoints = Checkpoints(arguments.resume, arguments.seconds)
    results: report.Results = {}
    for workload in WORKLOADS:
        measurement = Measurement(workload, checkpoints)
        results[workload.name] = {Uncompressed.name: measurement.scores(Uncompressed(), 1)}
        for method in methods_for(workload, arguments.curve):
            results[workload.name][method.name] = measurement.scores(method, arguments.seeds)

    machine, verdicts = report.describe_machine(), report.judge(results)
    print(", ".join(f"{name} {value}" for name, value in machine.items()), end="\n\n")
    print(report.format_tables(results, verdicts))
    record = {**machine, "seeds": arguments.seeds, "results": results, "thresholds": verdicts}
    arguments.json.parent.mkdir(parents=True, exist_ok=True)
    arguments.json.write_text(json.dumps(record, indent=2) + "\n")
    if arguments.curve:
        from tests.quality import plot  # Nothing else needs matplotlib.
        from tests.quality.curve import points

        plot.draw(results)
        print("\n" + points.time_and_draw(points.from_results(results), points.DATA))
    return 0 if all(verdict["met"] for verdict in verdicts) else 1


if __name__ == "__main__":
    raise SystemExit(main())

"""The first release's KL divergences, which some thresholds take as their baseline.

Run as a program, it measures and records them. KVSIFT_LIBRARY and PYTHONPATH must then name that
release's library and Python package.
"""

import argparse
import json
from pathlib import Path

import transformers

from tests.quality import report
from tests.quality.checkpoints import Checkpoints
from tests.quality.measure import Measurement, Runs
from tests.quality.plan import THRESHOLDS
from tests.quality.workloads import WORKLOADS

DATA = Path(__file__).parent / "data/released.json"


def recorded() -> Runs:
    """Leaves out a workload whose text is not the one measured, such as another Python's code."""
    measured = json.loads(DATA.read_text())["workloads"]
    return {
        workload.name: {
            method: [{"kl": kl} for kl in by_seed]
            for method, by_seed in measured[workload.identity].items()
        }
        for workload in WORKLOADS
        if workload.identity in measured
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tests.quality.released", description=__doc__)
    parser.add_argument("--resume", type=Path, metavar="FOLDER", help="keeps finished steps")
    checkpoints = Checkpoints(parser.parse_args().resume, None)
    transformers.logging.disable_progress_bar()
    measured = {}
    for workload in WORKLOADS:
        measurement = Measurement(workload, checkpoints)
        measured[workload.identity] = {
            row.method.name: [run["kl"] for run in measurement.runs(row.method, row.seeds)]
            for row in THRESHOLDS
            if row.baseline is None and workload in row.workloads
        }
    record = {"measured_on": report.describe_machine(), "workloads": measured}
    DATA.write_text(json.dumps(record, indent=2) + "\n")


if __name__ == "__main__":
    main()

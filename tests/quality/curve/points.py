"""The curve's data: one point for dense attention, and one for each index format and budget."""

import json
import statistics
from pathlib import Path

from tests.figures import DOCS
from tests.quality import report
from tests.quality.curve import plot, speed
from tests.quality.plan import CURVE, CURVE_DENSE

DATA = DOCS / "sparse_curve.json"


def from_results(results: report.Results) -> list[dict]:
    """KL is in nats, and its mean is geometric, over the workloads that have sparse rows."""
    workloads = [name for name, scores in results.items() if CURVE[0].name in scores]
    methods = [(None, None, CURVE_DENSE), *((row.index, row.share, row) for row in CURVE)]
    points = []
    for index, share, method in methods:
        kl = {workload: results[workload][method.name]["kl"] for workload in workloads}
        mean = statistics.geometric_mean(kl.values())
        points.append({"index": index, "share": share, "kl": kl, "mean_kl": mean})
    return points


def time_and_draw(points: list[dict], path: Path) -> str:
    """Writes the timed points to `path` and their plot beside it, and returns their table."""
    points, other_load = speed.timed(points)
    record = {"timed_on": report.describe_machine(), "other_load": other_load, "points": points}
    path.write_text(json.dumps(record, indent=2) + "\n")
    plot.draw(points, path.with_suffix(".svg"))
    noisy = f"\n\nNOISY: other processes kept {other_load:.1f} cores busy."
    return _format_table(points) + (noisy if other_load > 0.1 else "")


def _format_table(points: list[dict]) -> str:
    kl_titles = [f"KL, {workload}" for workload in points[0]["kl"]]
    rows = [["Index", "Bytes", "Budget", *kl_titles, "Mean KL", "Time (ms)"]]
    rows += [
        [
            point["index"] or "none",
            f"{point['index_bytes']:.0f}",
            f"{point['share']:.0%}" if point["share"] else "dense",
            *(f"{1000 * kl:.2f}" for kl in (*point["kl"].values(), point["mean_kl"])),
            f"{point['milliseconds']:.2f}",
        ]
        for point in points
    ]
    return report.table(rows)

"""Judges the measurements, and lays them out as tables."""

import platform
import statistics

import torch
import transformers

import kvsift
from tests.bench import machine
from tests.quality.measure import Runs
from tests.quality.plan import LIMITS, THRESHOLDS

Results = dict[str, dict[str, dict[str, float]]]  # By workload, method and measure.


def describe_machine() -> dict[str, str]:
    return {
        "processor": machine.processor_name(),
        "instruction_set": kvsift.default_context().instruction_set,
        "kvsift": kvsift.__version__,
        "python": platform.python_version(),
        "torch": torch.__version__,
        "transformers": transformers.__version__,
    }


def means(runs: Runs, seeds: int | None = None) -> Results:
    """Over each row's first `seeds`, or all."""
    return {
        workload: {
            method: {name: statistics.mean(run[name] for run in row[:seeds]) for name in row[0]}
            for method, row in rows.items()
        }
        for workload, rows in runs.items()
    }


def judge(runs: Runs, released: Runs) -> list[dict]:
    """Compares the workloads and seeds that both sides have. A threshold with none is left out."""
    verdicts = []
    for threshold in THRESHOLDS:
        method = threshold.method.name
        baseline = (threshold.baseline or threshold.method).name
        baselines = runs if threshold.baseline else released
        ratios = [
            ours["kl"] / theirs["kl"]
            for workload in threshold.workloads
            for ours, theirs in zip(
                runs.get(workload.name, {}).get(method, ()),
                baselines.get(workload.name, {}).get(baseline, ()),
                strict=False,
            )
        ]
        if not ratios:
            continue
        ratio = statistics.geometric_mean(ratios)
        verdicts.append(
            {
                "method": ", ".join(filter(None, (method, threshold.label))),
                "baseline": baseline if threshold.baseline else "the same in the first release",
                "runs": len(ratios),
                "runs_wanted": len(threshold.workloads) * threshold.seeds,
                "kl_ratio": ratio,
                "at_most": threshold.at_most,
                "met": ratio <= threshold.at_most,
            }
        )
    return verdicts + _judge_limits(means(runs))


def _judge_limits(results: Results) -> list[dict]:
    return [
        {
            "method": f"{limit.method.name}, {limit.workload.name}",
            "baseline": "1 millinat",
            "runs": 1,
            "runs_wanted": 1,
            "kl_ratio": 1000 * scores["kl"],
            "at_most": limit.millinats,
            "met": 1000 * scores["kl"] <= limit.millinats,
        }
        for limit in LIMITS
        if (scores := results.get(limit.workload.name, {}).get(limit.method.name))
    ]


def table(rows: list[list[str]]) -> str:
    """Markdown, aligned so that it reads in a terminal too."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows)


def _count_runs(runs: int, wanted: int) -> str:
    return str(runs) if runs >= wanted else f"only {runs} of {wanted}"


def format_tables(runs: Runs, verdicts: list[dict]) -> str:
    tables = []
    for workload, scores in means(runs).items():
        rows = [[workload, "Seeds", "KL (millinats)", "Top-1", "Perplexity", "Cache (MB)"]]
        rows += [
            [
                method,
                str(len(runs[workload][method])),
                f"{1000 * score['kl']:.3f}",
                f"{score['top1']:.1%}",
                f"{score['perplexity']:.3f}",
                f"{score['bytes'] / 1e6:.1f}",
            ]
            for method, score in scores.items()
        ]
        tables.append(table(rows))
    rows = [["Method", "Baseline", "Runs", "KL ratio", "At most", "Result"]]
    rows += [
        [
            verdict["method"],
            verdict["baseline"],
            _count_runs(verdict["runs"], verdict["runs_wanted"]),
            f"{verdict['kl_ratio']:.3f}",
            f"{verdict['at_most']:.2f}",
            "met" if verdict["met"] else "MISSED",
        ]
        for verdict in verdicts
    ]
    return "\n\n".join([*tables, table(rows)])

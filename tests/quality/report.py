"""Judges the measurements, and lays them out as tables."""

import platform
import statistics

import torch
import transformers

import kvsift
from tests.bench import machine
from tests.quality.plan import THRESHOLDS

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


def judge(results: Results) -> list[dict]:
    verdicts = []
    for threshold in THRESHOLDS:
        method, baseline = threshold.method.name, threshold.baseline.name
        ratios = [
            scores[method]["kl"] / scores[baseline]["kl"]
            for scores in results.values()
            if method in scores and baseline in scores
        ]
        ratio = statistics.geometric_mean(ratios)
        verdicts.append(
            {
                "method": method,
                "baseline": baseline,
                "kl_ratio": ratio,
                "at_most": threshold.at_most,
                "met": ratio <= threshold.at_most,
            }
        )
    return verdicts


def table(rows: list[list[str]]) -> str:
    """Markdown, aligned so that it reads in a terminal too."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows)


def format_tables(results: Results, verdicts: list[dict]) -> str:
    tables = []
    for workload, scores in results.items():
        rows = [[workload, "KL (millinats)", "Top-1", "Perplexity", "Cache (MB)"]]
        rows += [
            [
                method,
                f"{1000 * score['kl']:.3f}",
                f"{score['top1']:.1%}",
                f"{score['perplexity']:.3f}",
                f"{score['bytes'] / 1e6:.1f}",
            ]
            for method, score in scores.items()
        ]
        tables.append(table(rows))
    rows = [["Method", "Baseline", "KL ratio", "At most", "Result"]]
    rows += [
        [
            verdict["method"],
            verdict["baseline"],
            f"{verdict['kl_ratio']:.3f}",
            f"{verdict['at_most']:.2f}",
            "met" if verdict["met"] else "MISSED",
        ]
        for verdict in verdicts
    ]
    return "\n\n".join([*tables, table(rows)])

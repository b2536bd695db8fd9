"""A contestant's process. It answers each line that it reads with a line of JSON."""

import gc
import importlib
import itertools
import json
import os
import resource
import sys
from pathlib import Path

from tests.bench.contestants.problem import Problem
from tests.bench.timing import turn_seconds


def main(module: str, variant: str, folder: str, threads: str) -> None:
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # Libraries print.
    # A peer that would hold all of a long prompt's scores then fails alone.
    half_the_memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2
    resource.setrlimit(resource.RLIMIT_DATA, (half_the_memory, half_the_memory))
    problem = Problem(Path(folder), int(threads))
    prepared = importlib.import_module(f"{__package__}.{module}").prepare(problem, variant)
    layers = itertools.cycle(prepared.calls)
    result = None

    def call() -> None:
        nonlocal result
        result = next(layers)()

    gc.disable()
    for request in sys.stdin:
        answer: object = None
        if request == "turn\n":
            answer = turn_seconds(itertools.repeat(call))
        elif request == "output\n":  # Of the last timed call, since one may take many seconds.
            answer = prepared.read(result)[problem.checked_rows].astype(float).tolist()
        print(json.dumps(answer), file=answers)


if __name__ == "__main__":
    main(*sys.argv[1:])

"""This tree's kvsift or the released one, whichever the environment names.

A variant is a format, and perhaps "in" a precision, "sampled by" an index's format, or "on" an
instruction set.
"""

import functools

import torch

import kvsift
from tests.bench.contestants.problem import Prepared, Problem
from tests.bench.contestants.pytorch import tensor
from tests.bench.sparse_workload import kvsift_sparse_decode
from tests.bench.timing import Contestant
from tests.bench.workload import Inputs, empty_sequence, kvsift_decode


def _calls(problem: Problem, variant: str) -> Contestant:
    variant, _, instruction_set = variant.partition(" on ")
    context = kvsift.Context(threads=problem.threads, instruction_set=instruction_set or None)
    q, k, v = map(torch.from_numpy, (problem.q, problem.k, problem.v))
    variant, _, precision = variant.partition(" in ")
    formats, _, index = variant.partition(" sampled by ")
    options = {"precision": precision} if precision else {}
    if index:
        return kvsift_sparse_decode(context, index, Inputs(q.clone(), k, v))
    if problem.queries == 1:
        return kvsift_decode(context, formats, Inputs(q.clone(), k, v))
    if problem.past == 0:
        q, k, v = (tensor(x, formats)[0] for x in (problem.q, problem.k, problem.v))
        options |= {"causal": True, "out": q.clone(), "context": context}
        return [functools.partial(kvsift.attention, q, k, v, **options)]

    sequence = empty_sequence(context, formats, problem.tokens)
    sequence.append(0, k[: problem.past], v[: problem.past])
    chunk = [x[-problem.queries :].clone() for x in (q, k, v)]

    def attend_and_append() -> object:
        sequence.truncate(problem.past)
        return sequence.attend(0, *chunk, **options)

    return [attend_and_append]


def prepare(problem: Problem, variant: str) -> Prepared:
    return Prepared(_calls(problem, variant), lambda output: output.float().numpy())

"""Indexed caches, and sparse decode steps over them."""

import functools
import itertools
from collections.abc import Iterator

import torch

import kvsift
from tests.bench.limits import Work
from tests.bench.report import progress
from tests.bench.shape import HEAD_DIM, KV_HEADS, Q_HEADS
from tests.bench.timing import Contestant, layers_to_rotate
from tests.bench.workload import Inputs

INDEX_FORMATS = ("fib1", "fib(4,32)", "fib2")
BUDGET = 0.05


def indexed_sequence(
    context: kvsift.Context, index: str, tokens: int, layers: int
) -> kvsift.Sequence:
    """An empty sequence with fib4 keys and values."""
    return kvsift.Cache(layers, KV_HEADS, HEAD_DIM, tokens, index=index, context=context).sequence()


def layers_to_rotate_sparse(tokens: int) -> int:
    """Counts only what every step is sure to read: the smallest index's one bit a value."""
    return layers_to_rotate(tokens * KV_HEADS * HEAD_DIM // 8)


def sparse_work(index: str, tokens: int) -> Work:
    """Reads the whole index and the drawn rows. The scan's lookups count for nothing."""
    context = kvsift.default_context()
    keys = torch.zeros(kvsift.PAGE_TOKENS, KV_HEADS, HEAD_DIM)
    scanned = kvsift.Index(keys, format=index, context=context).bytes_used / kvsift.PAGE_TOKENS
    drawn = 2 * kvsift.Codec("fib4", HEAD_DIM, context=context).encode(keys[0]).nbytes
    products = 2 * BUDGET * tokens * Q_HEADS * HEAD_DIM
    return Work(tokens * (scanned + BUDGET * drawn), {"bytes": products})


def _step(sequence: kvsift.Sequence, layer: int, q: torch.Tensor, seeds: Iterator[int]) -> object:
    return sequence.attend(layer, q, budget=BUDGET, seed=next(seeds))


def sparse_steps(sequence: kvsift.Sequence, layers: int, q: torch.Tensor) -> Contestant:
    """Each step has a new seed, so that it reads other tokens than the last, as a model's would."""
    _, report = sequence.attend(0, q, budget=BUDGET, return_report=True)
    if report.dense:
        raise RuntimeError("a step that is to be timed as sparse went dense")
    seeds = itertools.count()
    return [functools.partial(_step, sequence, layer, q, seeds) for layer in range(layers)]


def kvsift_sparse_decode(context: kvsift.Context, index: str, inputs: Inputs) -> Contestant:
    tokens = len(inputs.k)
    progress(f"filling caches of {tokens:,} tokens with a {index} index")
    layers = layers_to_rotate_sparse(tokens)
    sequence = indexed_sequence(context, index, tokens, layers)
    for layer in range(layers):
        sequence.append(layer, inputs.k, inputs.v)
    return sparse_steps(sequence, layers, inputs.q)

"""Ctrl-C at any point leaves no lock held, no page lost and no sequence in a step."""

import gc

import numpy as np
import pytest

import kvsift
from tests.python.interrupts import each_interruption, in_another_thread
from tests.python.reference import KERNEL_ERROR, attention, qkv, relative_error

Q, K, V = qkv(0, 3)
LATENTS = K[:, 0]


@pytest.fixture
def batch():
    layers = [kvsift.Layer(2, 64, "f32", "f32"), kvsift.Layer(head_dim=64, ratio=1)]
    cache = kvsift.Cache(layers, budget_bytes=2**26)
    return [cache.sequence() for _ in range(3)]


@pytest.mark.parametrize(
    "call",
    [
        lambda b: b[0].cache.attend(b, 0, Q, K, V, offsets=[0, 1, 2, 3]),
        lambda b: b[0].cache.reserve([*b, b[0]][::-1][:3], 1),
        lambda b: b[0].cache.latent_attention(b, Q, LATENTS, offsets=[0, 1, 2, 3], window_layer=1),
        lambda b: b[0].attend(0, Q, K, V),
        lambda b: b[0].reserve(5),
        lambda b: b[0].latent_attention(Q, LATENTS, window_layer=1),
        lambda b: b[0].to_bytes(),
    ],
)
def test_no_lock_stays_held(batch, call):
    for _ in each_interruption(lambda: call(batch)):
        in_another_thread(lambda: [sequence.truncate(0) for sequence in batch])


@pytest.mark.parametrize("how", ["fork", "load", "find_prefix"])
def test_a_sequence_that_is_being_made_gives_its_pages_back(batch, how):
    source, cache = batch[0], batch[0].cache
    for layer, rows in enumerate([(K, V), (K[:, :1],)]):
        source.append(layer, *rows)
    source.publish([1, 2, 3])
    file, usage = kvsift.File(source.to_bytes()), cache.usage
    make = {
        "fork": source.fork,
        "load": lambda: cache.load(file),
        "find_prefix": lambda: cache.find_prefix([1, 2, 3]),
    }[how]
    for raised in each_interruption(make):
        raised.__traceback__ = None
    gc.collect()
    assert cache.usage == usage


def stepping():
    cache = kvsift.Cache(2, 2, 64, 512, "f32", "f32")
    sequences = [cache.sequence(), cache.sequence()]
    for layer in range(2):
        sequences[0].append(layer, K, V)
    return cache.step(2, 100, max_queries=2), sequences


def test_a_step_is_done_whole_or_not_at_all():
    step, sequences = stepping()

    def run():
        with step.batch(sequences, [0, 1, 3]):
            for layer in range(2):
                step.append(layer, K, V)

    outcomes = set()
    for raised in each_interruption(run):
        raised.__traceback__ = None
        lengths = tuple(sequence.length(layer) for sequence in sequences for layer in range(2))
        outcomes.add(lengths)
        for layer in range(2):
            expected = np.concatenate([K, K[:1]])[: lengths[0]]
            np.testing.assert_array_equal(sequences[0].read(layer)[0], expected)
        in_another_thread(lambda: (sequences[0].truncate(3), sequences[1].truncate(0)))
        in_another_thread(lambda: (step.begin([]), step.finish()))
    assert outcomes == {(3, 3, 0, 0), (4, 4, 2, 2)}


def test_a_step_that_did_not_begin_holds_nothing():
    step, sequences = stepping()
    begun = []

    def begin():
        step.begin(sequences)
        begun.append(True)

    for _ in each_interruption(begin):
        if begun:
            with pytest.raises(kvsift.Error, match="zeros"):
                step.finish()
            sequences[0].truncate(3)
            sequences[1].truncate(0)
            begun.clear()
        assert [len(sequence.read(1)[0]) for sequence in sequences] == [3, 0]


def test_a_hosts_parallel_for_neither_swallows_it_nor_loses_work():
    q, k, v = qkv(1, 100)
    expected, out = attention(q, k, v)[0], np.empty_like(q)
    context = kvsift.Context(threads=2, parallel_for=lambda n, task: [task(i) for i in range(n)])

    def run():
        out[:] = 0
        kvsift.attention(q, k, v, causal=True, out=out, context=context)

    written = 0
    for _ in each_interruption(run, "kvsift._context"):
        written += out.any()
        assert not out.any() or relative_error(out, expected) < KERNEL_ERROR["f32"]
    assert written > 20

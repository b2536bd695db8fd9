"""A step on the CPU, where its calls run at once."""

import numpy as np
import pytest

import kvsift
from tests.python.reference import KERNEL_ERROR, attention, qkv, relative_error

Q, K, V = qkv(0, 8)


@pytest.fixture
def step():
    return kvsift.Cache(2, 2, 64, 512, "f32", "f32").step(3, 100, max_queries=5, max_rows=8)


def test_a_ragged_batch_matches_float64(step):
    a, b = step.cache.sequence(), step.cache.sequence()
    with step.batch([a, b], [0, 5, 8]):
        step.append(0, K, V)
        outputs = step.attend(0, Q), step.attend(1, Q, K, V, return_lse=True)[0]
    expected = np.concatenate([attention(Q[s], K[s], V[s])[0] for s in (slice(5), slice(5, 8))])
    assert max(relative_error(output, expected) for output in outputs) < KERNEL_ERROR["f32"]
    assert (a.length(1), b.length(1)) == (5, 3)


@pytest.mark.parametrize(("rows", "cause"), [(K, "not appended"), (K[0], "keys")])
def test_a_block_that_fails_is_undone(step, rows, cause):
    sequence = step.cache.sequence()
    for layer in range(2):
        sequence.append(layer, K, V)
    with pytest.raises(kvsift.Error, match=cause), step.batch([sequence]):
        step.append(0, rows, rows)
    np.testing.assert_array_equal(sequence.read(1)[0], K)
    step.begin([sequence])


def test_sequences_are_held_until_the_batch_ends(step):
    sequence = step.cache.sequence()
    step.begin([sequence])
    for call in (sequence.fork, lambda: step.begin([])):
        with pytest.raises(kvsift.Error, match="step"):
            call()
    step.close()
    sequence.truncate(0)
    with pytest.raises(kvsift.Error, match="the step is closed"):
        step.begin([sequence])


@pytest.mark.parametrize(("layers", "kept"), [(1, 0), (2, 1)])
def test_closing_keeps_a_batch_only_if_every_layer_was_appended(step, layers, kept):
    sequence = step.cache.sequence()
    step.begin([sequence])
    for layer in range(layers):
        step.append(layer, K, V)
    step.close()
    assert [sequence.length(layer) for layer in range(2)] == [kept, kept]


def test_a_cpu_has_streams_that_do_nothing_and_no_graphs():
    context = kvsift.default_context()
    with kvsift.Stream(context) as stream:
        stream.synchronize()
        context.check()
        assert stream.handle == 0
    for call in (lambda: kvsift.Graph(list, context), lambda: context.memory):
        with pytest.raises(kvsift.Error) as raised:
            call()
        assert raised.value.code is kvsift.Code.UNIMPLEMENTED


@pytest.mark.parametrize("option", [{"tree": [-1]}, {"append": False}], ids=str)
def test_options_that_would_not_keep_the_tokens_are_refused_before_any_is_written(step, option):
    with step.batch([step.cache.sequence()]):
        with pytest.raises(kvsift.Error, match="keeps its tokens"):
            step.attend(0, Q, K, V, **option)
        for layer in range(2):
            step.append(layer, K, V)

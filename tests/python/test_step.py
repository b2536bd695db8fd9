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


def filled(cache, tokens):
    sequence, (_, k, v) = cache.sequence(), qkv(tokens, tokens)
    for layer in range(len(cache.layers)):
        sequence.append(layer, k, v)
    return sequence


def with_nan(array, row):
    spoilt = array.copy()
    spoilt[row, 0, 5] = np.nan
    return spoilt


def test_an_undoable_batch_names_the_failed_request_and_goes_on_without_it():
    cache = kvsift.Cache([kvsift.Layer(2, 64), kvsift.Layer(2, 64, window=16)], max_tokens=2048)
    batch = [filled(cache, 191), filled(cache, 127)]
    before, used = batch[1].to_bytes(), cache.bytes_used
    cost = cache.reserve_cost(batch, [5, 3], undoable=True)
    cache.reserve(batch, [5, 3], undoable=True)
    assert cache.bytes_used == used + cost
    cache.attend(batch, 0, Q, K, V, offsets=[0, 5, 8])
    with pytest.raises(kvsift.Error, match=r"sequences\[1\]") as raised:
        cache.attend(batch, 1, Q, with_nan(K, 6), V, offsets=[0, 5, 8])
    cache.undo([batch[raised.value.sequence]])
    batch[0].attend(1, Q[:5], K[:5], V[:5])
    cache.finish(batch)
    assert (batch[0].length(1), batch[1].to_bytes()) == (196, before)
    with pytest.raises(kvsift.Error, match="nothing to undo"):
        batch[0].undo()


@pytest.mark.parametrize("spoilt", range(3))
def test_an_undoable_step_repeats_a_call_without_the_failed_request(spoilt):
    cache = kvsift.Cache(2, 2, 64, 512, "f32", "f32")
    step = cache.step(2, 100, max_queries=5, max_rows=8, undoable=True)
    failed, kept = filled(cache, 63), cache.sequence()
    before = failed.to_bytes()
    inputs = [with_nan(array, 2) if at == spoilt else array for at, array in enumerate((Q, K, V))]
    with step.batch([failed, kept], [0, 3, 8]):
        step.attend(0, Q, K, V)
        with pytest.raises(kvsift.Error) as raised:
            step.attend(1, *inputs)
        step.undo(raised.value.sequence)
        output = step.attend(1, *inputs)
    assert relative_error(output[3:], attention(Q[3:], K[3:], V[3:])[0]) < KERNEL_ERROR["f32"]
    assert (failed.to_bytes(), kept.length(1)) == (before, 5)


def test_a_step_attends_to_listed_positions(step):
    with step.batch([step.cache.sequence()], [0, 5]):
        step.append(1, K, V)
        output = step.attend(0, Q, K, V, positions=[4, -1, 1])
    expected = attention(Q[4:5], K[[1, 4]], V[[1, 4]])[0]
    assert relative_error(output[4:5], expected) < KERNEL_ERROR["f32"]


def test_entry_layers_in_a_step_give_what_a_sequence_gives():
    layers = [kvsift.Layer(head_dim=64, ratio=1, window=4), kvsift.Layer(head_dim=64, ratio=4)]
    cache = kvsift.Cache(layers, max_tokens=512)
    raw, weights = K.reshape(8, 128), np.abs(Q[:, :, 0])
    transform = kvsift.Transform(norm=True, snap="fp4")

    def block(target):
        target.compress(1, raw, raw, transform=transform)
        scores = target.indexer_scores(1, Q, weights, 4)
        best = target.indexer_top_k(1, Q, weights, 1)[0]
        output = target.latent_attention(Q, V[:, 0], window_layer=0, entry_layer=1, indices=best)
        return scores, best, output

    stepped, plain = cache.sequence(), cache.sequence()
    with cache.step(1, 8, max_queries=8).batch([stepped], [0, 8]) as step:
        results = block(step)
    for found, expected in zip(results, block(plain), strict=True):
        np.testing.assert_array_equal(found, expected)
    assert stepped.to_bytes() == plain.to_bytes()

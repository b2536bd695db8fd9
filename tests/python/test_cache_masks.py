"""Masks and draft trees on a cache."""

import numpy as np
import pytest

import kvsift
from tests.python.masks import RULES, SLOPES, assert_states_match, coin_flips, joined
from tests.python.reference import ancestry, masked_attention, qkv

PARENTS = [-1, 0, 0, 1, -1, 2]


def filled(name, *lengths):
    cache = kvsift.Cache(1, 2, 64, 2000, name, name)
    batch = [cache.sequence() for _ in lengths]
    for sequence, length in zip(batch, lengths, strict=True):
        sequence.append(0, *qkv(length, length)[1:])
    return batch


def reference(sequence, q, k, v, **options):
    keys, values = map(np.concatenate, zip(sequence.read(0), (k, v), strict=True))
    return masked_attention(q, keys, values, **{"causal": True} | options)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("name", ["f32", "fib4"])
def test_every_mask(rule, name):
    (sequence,) = filled(name, 400)
    for new in (1, 70):
        inputs, options = qkv(0, new), RULES[rule](new, 400 + new)
        actual = sequence.attend(0, *inputs, append=False, return_lse=True, **options)
        assert_states_match(actual, reference(sequence, *inputs, **options), name)


@pytest.mark.parametrize("given", [{"tree": ancestry(PARENTS)}, {"tree": np.int32(PARENTS)}])
@pytest.mark.parametrize("lengths", [(330,), (330, 0, 70)], ids=str)
def test_one_tree_for_every_sequence(given, lengths):
    batch = filled("f32", *lengths)
    inputs = qkv(1, 6)
    rules = {"window": 100, "alibi_slopes": SLOPES}
    actual = batch[0].cache.attend(
        batch, 0, *(np.tile(x, (len(batch), 1, 1)) for x in inputs),
        offsets=range(0, 6 * len(batch) + 1, 6), append=False, return_lse=True, **rules, **given,
    )  # fmt: skip
    assert_states_match(actual, joined(reference(s, *inputs, tree=PARENTS, **rules) for s in batch))
    assert tuple(sequence.length() for sequence in batch) == lengths


def test_each_sequence_may_have_its_own_tree():
    batch = filled("f32", 100, 200)
    trees = [-1, -1, 1], PARENTS
    mask = np.concatenate([np.pad(ancestry(trees[0]), ((0, 0), (0, 3))), ancestry(trees[1])])
    inputs = qkv(2, 9)
    expected = joined(
        reference(sequence, *(x[rows] for x in inputs), tree=tree)
        for sequence, rows, tree in zip(batch, (slice(3), slice(3, 9)), trees, strict=True)
    )
    actual = batch[0].cache.attend(batch, 0, *inputs, offsets=[0, 3, 9], tree=mask, return_lse=True)
    assert_states_match(actual, expected)


def test_a_mask_on_an_empty_sequence_is_not_a_tree():
    (sequence,) = filled("f32", 0)
    inputs, options = qkv(3, 20), {"causal": False, "mask": coin_flips(0, 20, 20)}
    actual = sequence.attend(0, *inputs, return_lse=True, **options)
    assert_states_match(actual, masked_attention(*inputs, **options))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"mask": np.tril(np.ones((4, 4), bool))}, "give it as tree"),
        ({"mask": np.zeros((4, 4), np.float32), "append": False}, "give it as tree"),
        ({"tree": [-1, 0, 1, 2], "append": True}, "append is True"),
    ],
)
def test_drafts_are_never_guessed_or_silently_dropped(options, cause):
    (sequence,) = filled("f32", 100)
    inputs = qkv(4, 4)
    with pytest.raises(kvsift.Error, match=cause):
        sequence.attend(0, *inputs, **options)
    with pytest.raises(kvsift.Error, match=cause):
        sequence.cache.attend([sequence], 0, *inputs, **options)
    sequence.attend(0, *inputs, tree=[-1, 0, 1, 2])
    assert sequence.length() == 100
    sequence.attend(0, *inputs, mask=np.tril(np.ones((4, 104), bool), 100))
    assert sequence.length() == 104

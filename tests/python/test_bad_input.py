"""Every bad input raises kvsift.Error, names its cause, and changes nothing."""

import numpy as np
import pytest
import torch

import kvsift
from tests.python.reference import qkv

Q, K, V = qkv(0, 3)
SHAPE = {"layers": 1, "kv_heads": 2, "head_dim": 64, "max_tokens": 400}


def with_last(x, value):
    changed = x.astype(np.float64)
    changed[-1, -1, -1] = value
    return changed


def cases(*rows):
    return pytest.mark.parametrize(("given", "cause"), rows, ids=[cause for _, cause in rows])


@cases(
    ({"device": "tpu"}, "tpu"),
    ({"device": None}, "device has type NoneType"),
    ({"threads": 0}, "threads is 0"),
    ({"threads": 2.0}, "threads has type float"),
    ({"threads": 10**5000}, "threads is a 16610-bit integer"),
    ({"instruction_set": "mmx"}, "mmx"),
    ({"parallel_for": 3}, "parallel_for has type int"),
)
def test_context(given, cause):
    with pytest.raises(kvsift.Error, match=cause):
        kvsift.Context(**given)


@cases(
    ({"format": "fib7"}, "fib7"),
    ({"format": "fib4\0x"}, "format is"),
    ({"format": b"fib4"}, "format has type bytes"),
    ({"dim": 0}, "dim"),
    ({"dim": 2**63}, "dim is 9223372036854775808"),
    ({"seed": -1}, "seed is -1"),
    ({"scale_rule": ["norm"]}, "scale_rule"),
    ({"restarts": 0}, "restarts is 0"),
    ({"iterations": 2**32}, "iterations is 4294967296"),
    ({"context": "cpu"}, "context has type str"),
)
def test_codec(given, cause):
    with pytest.raises(kvsift.Error, match=cause):
        kvsift.Codec(**{"format": "fib4", "dim": 64} | given)


@cases(
    (lambda codec: codec.encode(K[..., :8]), "last axis must have size 64"),
    (lambda codec: codec.encode(np.array(1.0)), r"x has shape \(\)"),
    (lambda codec: codec.encode(with_last(K, np.nan)), "finite"),
    (lambda codec: codec.decode(np.zeros((1, 34))), "codes has dtype float64"),
    (lambda codec: codec.decode(np.full((1, 34), 255, np.uint8)), "scale"),
)
def test_codec_calls(given, cause):
    with pytest.raises(kvsift.Error, match=cause):
        given(kvsift.Codec("fib4", 64))


@cases(
    ({"layers": 0}, "layers is 0"),
    ({"layers": 2**40}, "layers is 1099511627776"),
    ({"layers": []}, "layer"),
    ({"layers": [3]}, "kvsift.Layer"),
    ({"layers": [kvsift.Layer(window=0)]}, "window is 0"),
    ({"kv_heads": None}, "kv_heads and head_dim must be given"),
    ({"kv_heads": True}, "kv_heads has type bool"),
    ({"head_dim": 63}, "63"),
    ({"value_dim": 0}, "value_dim is 0"),
    ({"keys": ""}, "keys is ''"),
    ({"values": "q4_0"}, "q4_0"),
    ({"max_tokens": None}, "max_tokens"),
    ({"max_tokens": 0}, "max_tokens is 0"),
    ({"max_tokens": 2**62}, "max_tokens"),
    ({"max_tokens": 2**64}, "max_tokens is 18446744073709551616"),
    ({"max_sequences": 0}, "max_sequences is 0"),
    ({"recent_tokens": -1}, "recent_tokens is -1"),
    ({"recent_format": "fp8"}, "recent_format"),
    ({"index": 1}, "index has type int"),
    ({"index": "f16"}, "index"),
)
def test_cache(given, cause):
    with pytest.raises(kvsift.Error, match=cause):
        kvsift.Cache(**SHAPE | given)


@pytest.fixture
def sequence():
    """One with sealed pages, which the test must leave as it found it."""
    sequence = kvsift.Cache(**SHAPE).sequence()
    sequence.append(0, *qkv(1, 383)[1:])
    usage, stored = sequence.cache.usage, sequence.read(0)
    yield sequence
    assert sequence.cache.usage == usage
    np.testing.assert_array_equal(sequence.read(0), stored)


@cases(
    ({"layer": 1}, "layer is 1"),
    ({"layer": -1}, "layer is -1"),
    ({"layer": "0"}, "layer has type str"),
    ({"q": None}, "q has type NoneType"),
    ({"q": Q.tolist()}, "q has type list"),
    ({"q": Q[0]}, r"q has shape \(4, 64\)"),
    ({"q": Q[:, :3]}, "heads"),
    ({"q": Q.astype(np.int32)}, "q has dtype int32"),
    ({"q": torch.zeros(3, 4, 64, dtype=torch.complex64)}, "q has dtype complex64"),
    ({"q": torch.zeros(3, 4, 64, device="meta")}, "q is on the device meta"),
    ({"q": torch.zeros(3, 4, 64).to_sparse()}, "q cannot be read"),
    ({"q": np.ma.masked_less(Q, 0)}, "q has masked elements"),
    ({"q": np.broadcast_to(Q[:1], (2**50, 4, 64))}, "does not fit in memory"),
    ({"k": K[..., :32]}, "keys"),
    ({"k": K.astype(object)}, "k has dtype object"),
    ({"k": with_last(K, np.nan)}, "finite"),
    ({"v": with_last(V, 1e300)}, "finite"),
    ({"v": with_last(V, 1e5)}, "values"),
    ({"v": None}, "values"),
    ({"scale": 0}, "scale is 0"),
    ({"scale": 1e-60}, "scale is 1e-60"),
    ({"scale": float("nan")}, "scale is nan"),
    ({"scale": 10**400}, "scale is a 1329-bit integer"),
    ({"scale": "1"}, "scale has type str"),
    ({"softcap": 0.0}, "softcap is 0"),
    ({"sinks": [0.0]}, "sinks"),
    ({"sinks": ["high"] * 4}, "sinks must hold one number"),
    ({"splits": 0}, "splits is 0"),
    ({"budget": 0.05}, "index"),
    ({"budget": 0}, "budget is 0,"),
    ({"budget": -3}, "budget is -3"),
    ({"budget": 0.0}, "budget is 0.0"),
    ({"budget": 512.0}, "a count is an int"),
    ({"budget": float("nan")}, "budget is nan"),
    ({"budget": True}, "budget has type bool"),
    ({"budget": np.True_}, "budget has type"),
    ({"budget": "5%"}, "budget has type str"),
    ({"budget": 9, "rule": "best"}, "rule is 'best'"),
    ({"budget": 9, "seed": -1}, "seed is -1"),
    ({"budget": 9, "return_report": "all"}, "return_report is 'all'"),
    ({"budget": 9, "positions": [1]}, "both given"),
    ({"return_report": True}, "needs a budget"),
    ({"bias": [0.0]}, "positions is not"),
    ({"positions": [383]}, "383"),
    ({"positions": [-2]}, "-2"),
    ({"positions": np.array([2**64 - 1], np.uint64)}, "9223372036854775807"),
    ({"positions": [1.0]}, "positions has dtype float64"),
    ({"positions": [True]}, "positions has dtype bool"),
    ({"positions": [[1], [1, 2], []]}, "rows of equal length"),
    ({"positions": 3}, r"positions has shape \(\)"),
    ({"positions": [[1], [2]]}, "positions"),
    ({"positions": [1, 2], "bias": [0.0]}, r"bias has shape \(1,\)"),
    ({"positions": [1], "bias": [np.nan]}, "bias"),
    ({"append": "no"}, "append has type str"),
    ({"out": np.zeros((3, 4, 64))}, "out must be a writable"),
    ({"out": np.broadcast_to(Q, Q.shape)}, "out must be a writable"),
    ({"out": Q}, "overlap"),
    ({"context": kvsift.Context(threads=1)}, "context is not the one"),
)
def test_attend(sequence, given, cause):
    with pytest.raises(kvsift.Error, match=cause):
        sequence.attend(**{"layer": 0, "q": Q, "k": K, "v": V} | given)


@cases(
    (lambda s: s.truncate(384), "384"),
    (lambda s: s.truncate(-1), "-1"),
    (lambda s: s.truncate(2**63), "n is 9223372036854775808"),
    (lambda s: s.index(0), "index"),
    (lambda s: s.length(1), "layer is 1"),
    (lambda s: s.read(0, 5, 2**60), "start and stop"),
    (lambda s: s.append(0, *qkv(2, 50_000)[1:]), "budget"),
    (lambda s: s.cache.append(s, 0, K, V), "sequences has type Sequence"),
    (lambda s: s.cache.append([None], 0, K, V), r"sequences\[0\] has type NoneType"),
    (lambda s: s.cache.append([s, s], 0, K, V, offsets=[0, 1, 3]), "sequences"),
    (lambda s: s.cache.append([s], 0, K, V, offsets=[0]), "offsets must have 2 entries"),
    (lambda s: s.cache.append([s], 0, K, V, offsets=[0, 4]), "offsets"),
    (lambda s: s.cache.append([s], 0, K, V, offsets=np.array([0, 3.0])), "has type float"),
    (lambda s: s.cache.reserve([s], [2**64]), r"tokens\[0\] is 18446744073709551616"),
    (lambda s: s.cache.reserve_cost([s], -1), "tokens"),
    (lambda s: kvsift.Cache(**SHAPE).attend([s], 0, Q), "another cache"),
)
def test_other_calls(sequence, given, cause):
    with pytest.raises(kvsift.Error, match=cause):
        given(sequence)


@cases(
    (lambda: kvsift.Index(K[0, 0]), r"keys has shape \(64,\)"),
    (lambda: kvsift.Index(K, V[:2]), "values"),
    (lambda: kvsift.Index(with_last(K, np.nan)), "finite"),
    (lambda: kvsift.Index(K, format="f16"), "f16"),
    (lambda: kvsift.Index(K).scores(Q[0, 0]), "multiple of kv_heads = 2"),
    (lambda: kvsift.Index(K).scores(Q[None]), r"q has shape \(1, 3, 4, 64\)"),
    (lambda: kvsift.Index(K).scores(with_last(Q, np.inf)), "finite"),
    (lambda: kvsift.Index(K).scores(Q, scoring="exact"), "scoring is 'exact'"),
    (lambda: kvsift.Index(K).scores(kvsift.Index(K).prepare(Q), scoring="gram"), "prepared for"),
    (lambda: kvsift.Index(K).scores(kvsift.Index(K, seed=1).prepare(Q)), "seed"),
    (lambda: kvsift.Index(K).search(Q, -1), "k is -1"),
    (lambda: kvsift.Index(K).search(Q, 2.0), "k has type float"),
    (lambda: kvsift.Index(K).search(Q, [1, 2]), "k must have 4 entries"),
    (lambda: kvsift.Index(K).search(Q, [1, 2, 3, -1]), r"k\[3\] is -1"),
    (lambda: kvsift.Index(K).search(Q, 2**60), "does not fit in memory"),
    (lambda: kvsift.Index(K).search(Q, 1, return_values=True), "without values"),
    (lambda: kvsift.Index(K).select_head(2), "head is 2"),
    (lambda: kvsift.Index(K).entry(3), "have codes"),
    (lambda: kvsift.top_k(Q, 1), r"scores has shape \(3, 4, 64\)"),
    (lambda: kvsift.top_k(np.arange(5), 1), "scores has dtype int64"),
    (lambda: kvsift.top_k(Q[0], -1), "k is -1"),
    (lambda: kvsift.top_k(Q[0], 1, [1, 2]), "lengths"),
    (lambda: kvsift.top_k(Q[0], 1, 65), "65"),
)
def test_index_and_top_k(given, cause):
    with pytest.raises(kvsift.Error, match=cause):
        given()

"""Bad input to attention over the caller's memory names its cause, and nothing is written."""

import numpy as np
import pytest
import torch

import kvsift
from tests.python.reference import gaussian, qkv
from tests.python.test_bad_input import cases, with_last

Q, K, V = qkv(0, 6)
PAGES = gaussian(1, 3, 64, 2, 64).astype(np.float16)
FORMAT = kvsift.PageFormat(2, 64)
SEALED = FORMAT.seal(PAGES, PAGES)
SHAPE = {
    "q_heads": 4,
    "kv_heads": 2,
    "head_dim": 64,
    "keys": "f32",
    "max_keys": 6,
    "max_queries": 6,
}


@pytest.fixture
def out():
    """An output that the test must leave as it found it."""
    out = np.full_like(Q, 7)
    yield out
    assert (out == 7).all()


@cases(
    ({"q": Q[0]}, r"q has shape \(4, 64\)"),
    ({"q": Q[..., :32]}, "queries"),
    ({"q": with_last(Q, np.nan)}, "finite"),
    ({"k": K[0]}, r"k has shape \(2, 64\)"),
    ({"k": np.zeros((6, 3, 64)), "v": np.zeros((6, 3, 64))}, "heads"),
    ({"k": K.astype(np.uint8)}, "k has dtype uint8"),
    ({"k": torch.zeros(6, 2, 64, dtype=torch.float8_e5m2)}, "k has dtype float8_e5m2"),
    ({"v": V[:5]}, "values"),
    ({"v": None}, "v is None"),
    ({"v": None, "value_dim": 65}, "value_dim is 65"),
    ({"value_dim": 32}, "value_dim is 32, but v has 64"),
    ({"q_offsets": [0, 4, 2, 6]}, "offsets"),
    ({"q_offsets": [0, 7]}, "offsets"),
    ({"q_offsets": [1, 6]}, "offsets"),
    ({"q_offsets": []}, r"q_offsets has shape \(0,\)"),
    ({"q_offsets": [0, 6.0]}, "q_offsets has dtype float64"),
    ({"q_offsets": [0, 2**70]}, "q_offsets has dtype object"),
    ({"q_offsets": [0, 6], "kv_offsets": [0, 2**32 + 6]}, "4294967302"),
    ({"q_offsets": [0, 3, 6], "kv_offsets": [0, 6]}, "offsets"),
    ({"kv_offsets": [0, 3, 6]}, "q_offsets must be given"),
    ({"k": K[None], "v": V[None], "lengths": [7]}, "lengths"),
    ({"lengths": [3]}, "lengths"),
    ({"key_ranges": [4, 2]}, "key_ranges"),
    ({"window": 0}, "window is 0"),
    ({"chunk": -1}, "chunk is -1"),
    ({"causal": 1}, "causal has type int"),
    ({"naive": "yes"}, "naive has type str"),
    ({"splits": 257}, "splits"),
    ({"mask": np.ones((6, 5), bool)}, "mask"),
    ({"mask": np.ones((1, 1, 1, 6, 6), bool)}, "mask"),
    ({"mask": np.ones((6, 6), np.int64)}, "mask has dtype int64"),
    ({"mask": [[True], []]}, "rows of equal length"),
    ({"mask": np.full(6, np.nan)}, "mask"),
    ({"mask": np.full(6, np.inf)}, "mask"),
    ({"mask_reveals": True}, "mask"),
    ({"tree": [-1, 0, 2, 0, 0, 0]}, r"tree\[2\] is 2"),
    ({"tree": [-1, 0]}, "mask"),
    ({"tree": np.ones((6, 5), bool)}, "mask"),
    ({"tree": [-1] * 6, "mask": [True]}, "both given"),
    ({"alibi_slopes": [1.0]}, "alibi_slopes"),
    ({"alibi_slopes": [np.nan] * 4}, "alibi_slopes"),
    ({"k_scale": [1.0] * 3}, "key_scales"),
    ({"v_scale": "1"}, "v_scale has type str"),
    ({"out": np.zeros((6, 4, 32), np.float32)}, r"out has shape \(6, 4, 32\)"),
    ({"out": np.zeros((6, 4, 64))}, "out must be a writable"),
    ({"out": Q}, "overlap"),
    ({"context": "cpu"}, "context has type str"),
)
def test_attention(out, given, cause):
    with pytest.raises(kvsift.Error, match=cause):
        kvsift.attention(**{"q": Q, "k": K, "v": V, "out": out} | given)


@cases(
    ({"page_table": [0, 3]}, "page_table"),
    ({"page_table": [0, -1]}, "page_table"),
    ({"page_table": [0, 2**32]}, "4294967296"),
    ({"page_table": None}, "page_table is None"),
    ({"page_table": [0, kvsift.SEALED_PAGE]}, "page_table"),
    ({"page_table": [0, kvsift.SEALED_PAGE + 3], "format": FORMAT, "sealed": SEALED}, "page_table"),
    ({"lengths": 129}, "lengths"),
    ({"lengths": -1}, "lengths"),
    ({"lengths": [1, 2]}, "lengths"),
    ({"lengths": None}, "lengths"),
    ({"k": K, "head_major": True}, "with head_major must be"),
    ({"format": "fib4"}, "format has type str"),
    ({"sealed": SEALED}, "format"),
    ({"format": FORMAT, "sealed": SEALED[:, :64]}, "sealed"),
    ({"format": kvsift.PageFormat(2, 128)}, "keys"),
    ({"format": FORMAT, "sealed": SEALED, "budget": 9}, "index"),
    ({"budget": 9, "return_report": "positions"}, "index|format"),
)
def test_paged_attention(out, given, cause):
    usual = {"q": Q, "k": PAGES, "v": PAGES, "page_table": [2, 0], "lengths": 100, "out": out}
    with pytest.raises(kvsift.Error, match=cause):
        kvsift.paged_attention(**usual | given)


@cases(
    (lambda pool: FORMAT.seal(PAGES[:, :16], PAGES[:, :16], pool), "keys"),
    (lambda pool: FORMAT.seal(PAGES[0], PAGES[0], pool), r"k has shape \(64, 2, 64\)"),
    (lambda pool: FORMAT.seal(PAGES, None, pool), "values"),
    (lambda pool: FORMAT.seal(PAGES, PAGES + np.inf, pool), "finite"),
    (lambda pool: FORMAT.seal(PAGES, PAGES, pool[:2]), "sealed|targets"),
    (lambda pool: FORMAT.seal(PAGES, PAGES, pool, sources=[3]), "sources"),
    (lambda pool: FORMAT.seal(PAGES, PAGES, pool, targets=[0, 1, 0]), "targets"),
    (lambda pool: FORMAT.seal(PAGES, PAGES, pool, targets=[0]), "targets must have 3 entries"),
    (lambda pool: FORMAT.seal(PAGES, PAGES, targets=[0, 1, 2]), "sealed is not"),
    (lambda pool: FORMAT.read(pool, [-1]), "sources"),
    (lambda pool: FORMAT.read(pool[0]), "sealed has shape"),
    (lambda pool: FORMAT.new_pool(2**60), "does not fit in memory"),
    (lambda pool: kvsift.PageFormat(2, 64, "f16", "f16"), "index"),
)
def test_page_formats(given, cause):
    pool = np.zeros_like(SEALED)
    with pytest.raises(kvsift.Error, match=cause):
        given(pool)
    assert not pool.any()


@cases(
    ({"max_keys": 5}, "max_keys"),
    ({"max_queries": 5}, "max_queries"),
    ({"keys": "f16"}, "f16"),
    ({"q_heads": 2}, "heads"),
    ({"q_heads": 3}, "q_heads"),
    ({"max_batch": 0}, "max_batch is 0"),
    ({"device": "cpu"}, "device has type str"),
    ({"device": kvsift.Device("tpu", "v5", 1)}, "type is 'tpu'"),
    ({"device": kvsift.Device("cuda", "voodoo", 1)}, "voodoo"),
    ({"device": kvsift.Device("cpu", "avx2", 0)}, "processors"),
    ({"device": kvsift.Device("cuda", "sm_90", 132)}, "sm_90"),
)
def test_plans(out, given, cause):
    with pytest.raises(kvsift.Error, match=cause):
        kvsift.Plan(**SHAPE | given).run(Q, K, V, out=out)


def test_a_short_workspace(out):
    plan = kvsift.Plan(**SHAPE)
    with pytest.raises(kvsift.Error, match="workspace"):
        plan.run(Q, K, V, workspace=plan.new_workspace()[1:], out=out)


@cases(
    ((Q, Q[..., 0]), r"outputs has shape \(6, 4, 64\)"),
    ((Q[None], Q[None, :, :2, 0]), r"lses has shape \(1, 6, 2\)"),
    ((Q[None], np.full((1, 6, 4), np.nan)), "lses"),
    ((Q[None], np.full((1, 6, 4), np.inf)), "lses"),
    (([Q, Q[:1]], [Q[..., 0]] * 2), r"outputs\[1\] is a float32 ndarray of shape \(1, 4, 64\)"),
    (([], []), "outputs is an empty list"),
)
def test_merge_states(given, cause):
    with pytest.raises(kvsift.Error, match=cause):
        kvsift.merge_states(*given)

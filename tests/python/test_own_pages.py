"""Attention over a caller's pool of pages, sealed ones included."""

import numpy as np
import pytest
import torch

import kvsift
from tests.python.masks import RULES, assert_states_match, joined
from tests.python.reference import KERNEL_ERROR, gaussian, masked_attention, qkv, relative_error

LENGTHS = [333, 0, 16, 70]


def pool(slots, lengths, dtype=np.float32, heads=2):
    """Returns shuffled key and value pools, NaN where unused; a table; and each one's tokens."""
    width = -(-max(lengths) // slots)
    table = np.random.default_rng(0).permutation(len(lengths) * width).reshape(-1, width)
    pools = np.full((2, table.size, slots, heads, 64), np.nan, dtype)
    tokens = [gaussian(length, 2, length, heads, 64).astype(dtype) for length in lengths]
    for pages, own in zip(table, tokens, strict=True):
        at = np.arange(own.shape[1])
        pools[:, pages[at // slots], at % slots] = own
        pages[-(-len(at) // slots) :] = -1
    return pools, table, tokens


@pytest.mark.parametrize("slots", [1, 16, 24, 256])
@pytest.mark.parametrize(("name", "dtype"), [("f32", np.float32), ("f16", np.float16)])
@pytest.mark.parametrize("head_major", [False, True])
def test_a_decode_step(slots, name, dtype, head_major):
    pools, table, tokens = pool(slots, LENGTHS, dtype)
    if head_major:
        pools = np.ascontiguousarray(pools.swapaxes(2, 3))
    q = gaussian(0, 4, 4, 64)
    actual = kvsift.paged_attention(
        q, *pools, table, LENGTHS, head_major=head_major, return_lse=True
    )
    expected = joined(masked_attention(q[[i]], *own) for i, own in enumerate(tokens))
    assert_states_match(actual, expected, name)


@pytest.mark.parametrize(("heads", "group"), [(19, 1), (8, 8), (13, 4)])
@pytest.mark.parametrize("how", [{}, {"splits": 3}, {"deterministic": True}], ids=str)
def test_decode_takes_many_heads_in_uneven_groups(heads, group, how):
    pools, table, tokens = pool(16, [2100, 5], np.float16, heads)
    q = gaussian(0, 2, heads * group, 64)
    hidden = np.ones((1, heads * group, 1, 2100), bool)
    hidden[:, :group, :, 3] = False  # Only the first head's rows skip this NaN.
    pools[:, table[:, 0], 3, 0] = np.nan
    actual = kvsift.paged_attention(
        q, *pools, table, [2100, 5], mask=hidden, return_lse=True, **how
    )
    expected = joined(
        masked_attention(q[[i]], *own, mask=hidden[0, ..., : own.shape[1]])
        for i, own in enumerate(tokens)
    )
    assert_states_match(actual, expected, "f16")


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("queries", [2, 70])
def test_every_mask(rule, queries):
    pools, table, (tokens,) = pool(16, [333])
    q, options = gaussian(1, queries, 4, 64), RULES[rule](queries, 333)
    actual = kvsift.paged_attention(q, *pools, table[0], 333, return_lse=True, **options)
    assert_states_match(actual, masked_attention(q, *tokens, **options))


def test_prefill_and_decode_over_a_shared_prefix():
    pools, table, (first, second, third) = pool(16, [700, 650, 641])
    table[1:, :40] = table[0, :40]
    second[:, :640] = third[:, :640] = first[:, :640]
    q, rows = gaussian(2, 53, 4, 64), (slice(50), slice(50, 52), slice(52, 53))
    actual = kvsift.paged_attention(
        q, *pools, np.int32(table), np.uint32([700, 650, 641]),
        q_offsets=[0, 50, 52, 53], causal=True, return_lse=True,
    )  # fmt: skip
    expected = joined(
        masked_attention(q[at], *own, causal=True)
        for at, own in zip(rows, (first, second, third), strict=True)
    )
    assert_states_match(actual, expected)


def test_head_major_fp8_pages_with_a_scale_for_each_vector():
    k, v = torch.from_numpy(gaussian(3, 2, 5, 2, 16, 64)).to(torch.float8_e4m3fn)
    scales, table, q = 1 + abs(gaussian(4, 5, 2, 16)), [3, 0, 4], gaussian(5, 1, 4, 64)
    stored = k.float().numpy() * scales[..., None], v.float().numpy() * 0.5
    tokens = (x[table].swapaxes(1, 2).reshape(48, 2, 64)[:41] for x in stored)
    actual = kvsift.paged_attention(
        q, k, v, table, 41, head_major=True, k_scale=scales, v_scale=0.5, return_lse=True
    )
    assert_states_match(actual, masked_attention(q, *tokens), "fp8")


class Mirrored:
    """A sequence of a cache, and a caller's pages that are sealed where its pages are."""

    def __init__(self, name, tokens=1300):
        k, v = map(np.float16, qkv(6, tokens)[1:])
        self.sequence = kvsift.Cache(2, 2, 64, tokens, name, name, index=True, seed=3).sequence()
        self.sequence.append(1, k, v)
        coded = self.sequence.index(1).coded
        self.sources = np.arange(coded.start // 64, coded.stop // 64)
        self.targets = np.arange(len(self.sources))[::-1] + 2
        padding = ((0, -tokens % 64), (0, 0), (0, 0))
        pools = [np.pad(x, padding).reshape(-1, 64, 2, 64) for x in (k, v)]

        self.format = kvsift.PageFormat(2, 64, name, name, index=True, seed=3)
        self.sealed = self.format.new_pool(len(self.targets) + 2)
        self.format.seal(*pools, self.sealed, sources=self.sources, targets=self.targets)
        table = np.arange(len(pools[0]), dtype=np.int32)
        table[self.sources] = kvsift.SEALED_PAGE + self.targets
        for pages in pools:
            pages[self.sources] = np.nan
        self._pages = (*pools, table, tokens)

    def attend(self, q, call=kvsift.paged_attention, **options):
        own = {"format": self.format, "sealed": self.sealed, "layer": 1, "causal": True}
        k, v, table, lengths = self._pages
        return call(q, k, v, page_table=table, lengths=lengths, **own, **options)


@pytest.mark.parametrize("name", ["fib4", "fp8", "f16"])
def test_a_mixed_table_holds_and_returns_what_the_cache_does(name):
    both = Mirrored(name)
    assert both.format.page_bytes == both.sequence.cache.layers[1].sealed_page_bytes
    stored = both.sequence.read(1)
    for pages, expected in zip(both.format.read(both.sealed, both.targets), stored, strict=True):
        np.testing.assert_array_equal(pages.reshape(-1, 2, 64), expected[64:][: 64 * len(pages)])
    q = gaussian(7, 3, 4, 64)
    assert_states_match(
        both.attend(q, return_lse=True), masked_attention(q, *stored, causal=True), name
    )
    assert relative_error(both.attend(q), both.sequence.attend(1, q)) < KERNEL_ERROR["f32"]


@pytest.mark.parametrize("budget", [100, 0.25])
def test_sparse_attention_draws_what_the_cache_does(budget):
    both, q = Mirrored("fib4"), gaussian(8, 1, 4, 64)
    options = {"budget": budget, "seed": 5, "always_sparse": True, "return_report": "positions"}
    output, report = both.attend(q, **options)
    expected, expected_report = both.sequence.attend(1, q, **options)
    assert report.dense.tolist() == [False]
    np.testing.assert_array_equal(report.positions[0], expected_report.positions)
    assert relative_error(output, expected) < KERNEL_ERROR["f32"]


@pytest.mark.parametrize("chosen", [{"always_sparse": True}, {"positions": [70, 3, -1]}], ids=str)
def test_a_plan_samples_and_takes_lists(chosen):
    both, q = Mirrored("fib4"), gaussian(8, 1, 4, 64)
    expected = both.attend(q, budget=None if "positions" in chosen else 100, **chosen)
    plan = kvsift.Plan(
        q_heads=4, kv_heads=2, head_dim=64, keys="fib4", max_keys=4096, budget=100, max_listed=3
    )
    assert relative_error(both.attend(q, plan.run, **chosen), expected) < KERNEL_ERROR["f32"]


def test_sealing_whole_head_major_pools_of_latents():
    format = kvsift.PageFormat(1, 96, value_dim=64, values_in_keys=True)
    pages = torch.from_numpy(gaussian(9, 3, 1, 64, 96)).half()
    sealed = format.seal(pages, head_major=True)
    assert (sealed.dtype, sealed.shape) == (torch.uint8, (3, format.page_bytes))
    k, v = format.read(sealed)
    assert relative_error(k, pages.transpose(1, 2)) < 0.12  # fib4's own error is about 0.1.
    q, table = gaussian(10, 1, 8, 96), kvsift.SEALED_PAGE + np.arange(3)
    actual = kvsift.paged_attention(
        q, pages, None, table, 192, head_major=True, format=format, sealed=sealed, return_lse=True
    )
    assert_states_match(actual, masked_attention(q, k.flatten(0, 1), v.flatten(0, 1)), "fib4")

"""The Python calls on entries, against NumPy and PyTorch in float64."""

import functools

import numpy as np
import pytest
import torch

import kvsift
from kvsift import EntryPages, Layer, Transform
from tests.python.reference import attention, gaussian, relative_error

TABLE = np.array([[4, 1, 3], [0, -1, -1]])
OFFSETS, BASE, CUTOFF = [0, 2, 3], [11, 0], [11, 13, 4]


def expected_scores(q, weights, pages):
    """For the batch above, in pages of 5 slots and 24 columns."""
    scores = np.zeros((3, 24))
    for row, request in enumerate([0, 0, 1]):
        entries = np.asarray(pages, np.float64)[TABLE[request]].reshape(15, -1)
        live = np.asarray(weights[row]) @ np.maximum(np.asarray(q[row]) @ entries.T, 0)
        base, cutoff = BASE[request], CUTOFF[row]
        scores[row, :base], scores[row, 12 : 12 + cutoff - base] = live[:base], live[base:cutoff]
    return scores


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_scores_and_top_k_of_float_pages(dtype):
    q, pages = (torch.from_numpy(gaussian(n, n, 5, 64)).to(dtype) for n in (3, 6))
    weights = -torch.from_numpy(gaussian(1, 3, 5)).abs()
    call = functools.partial(kvsift.indexer_scores, q, weights, OFFSETS, BASE, CUTOFF, pages, TABLE)
    expected = expected_scores(q.double(), weights, pages.double())
    assert call(24).dtype == torch.float32
    assert relative_error(call(24), expected) < 4e-4
    assert relative_error(call(24, f32_products=True), expected) < 1e-6
    indices, scores = kvsift.indexer_top_k(q, weights, OFFSETS, CUTOFF, pages, TABLE, 6)
    best = call(24)[2, 12:16].sort(descending=True, stable=True)
    assert indices[2].tolist() == [*best.indices.tolist(), -1, -1]
    assert scores[2].tolist() == [*best.values.tolist(), -np.inf, -np.inf]


@pytest.mark.parametrize("name", ["fp4", "fp8_scaled", "fib4", "fib(4,32)"])
def test_scores_of_coded_pages(name):
    q, weights = gaussian(0, 3, 7, 64), gaussian(1, 3, 7)
    codec = kvsift.Codec(name, 64)
    pages = codec.encode(gaussian(2, 5, 5, 64))
    scores = kvsift.indexer_scores(q, weights, OFFSETS, BASE, CUTOFF, pages, TABLE, 24, format=name)
    assert relative_error(scores, expected_scores(q, weights, codec.decode(pages))) < 4e-4


def test_scores_of_pytorchs_fp8_with_any_scales():
    q, weights, scales = gaussian(0, 3, 7, 64), gaussian(1, 3, 7), gaussian(2, 5, 5)
    codes = torch.from_numpy(50 * gaussian(3, 5, 5, 64)).to(torch.float8_e4m3fn)
    scores = kvsift.indexer_scores(
        q, weights, OFFSETS, BASE, CUTOFF, codes, TABLE, 24, format="fp8_scaled", scales=scales
    )
    pages = codes.float().numpy() * scales[..., None]
    assert relative_error(scores, expected_scores(q, weights, pages)) < 4e-4


def test_hadamard_is_sylvesters_matrix():
    matrix = functools.reduce(np.kron, 7 * [np.array([[1, 1], [1, -1]])]) / 128**0.5
    x = gaussian(0, 3, 2, 128)
    assert relative_error(Transform(hadamard=True)(x), x @ matrix) < 2e-7


def scales_of(groups, floor, limit):
    return (groups.abs().amax(-1, keepdim=True).clamp(floor) * (1 / limit)).log2().ceil().exp2()


def test_fp8_snapping_matches_pytorchs_conversion():
    x = torch.from_numpy(gaussian(0, 6, 512)) * torch.logspace(-8, 4, 6)[:, None]
    groups = x[:, :448].view(6, 7, 64)
    scales = scales_of(groups, 1e-4, 448)
    body = (groups / scales).to(torch.float8_e4m3fn).float() * scales
    expected = torch.cat([body.flatten(1), x[:, 448:].bfloat16().float()], -1)
    assert torch.equal(Transform(snap="fp8_latent")(x), expected)


def test_fp4_snapping_takes_the_nearest_level():
    x = torch.from_numpy(gaussian(0, 6, 128)) * torch.logspace(-8, 4, 6)[:, None]
    groups, grid = x.view(6, 4, 32), torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    scales = scales_of(groups, 0, 6)
    nearest = grid[((groups / scales).abs()[..., None] - grid).abs().argmin(-1)]
    assert torch.equal(Transform(snap="fp4")(x), (nearest * groups.sign() * scales).flatten(1))


def test_a_batch_in_a_cache_and_in_the_callers_pages():
    values, gates, bias = gaussian(0, 50, 256), gaussian(1, 50, 256), gaussian(2, 4, 256)
    steps = {"bias": bias, "transform": Transform(norm=True, frequencies=[1, 0.1], hadamard=True)}
    cache = kvsift.Cache([Layer(1, 128, "fp4", ratio=4)], max_tokens=64)
    batch = [cache.sequence(), cache.sequence()]
    cache.compress(batch, 0, values, gates, offsets=[0, 41, 50], **steps)
    entries = EntryPages(np.zeros((5, 4, 68), np.uint8), [[2, 0, 1], [4, -1, -1]], "fp4")
    state = np.zeros((2, 8, 512), np.float32)
    kvsift.compress(values, gates, [0, 41, 50], [0, 0], entries, state, ratio=4, **steps)

    q, weights, offsets, cutoff = gaussian(3, 3, 8, 128), gaussian(4, 3, 8), [0, 2, 3], [10, 10, 2]
    paged = entries.pages, entries.page_table
    np.testing.assert_array_equal(
        cache.indexer_scores(batch, 0, q, weights, 20, offsets=offsets),
        kvsift.indexer_scores(q, weights, offsets, [9, 2], cutoff, *paged, 20, format="fp4"),
    )
    indices, _ = cache.indexer_top_k(batch, 0, q, weights, 3, offsets=offsets)
    chosen, _ = kvsift.indexer_top_k(q, weights, offsets, cutoff, *paged, 3, format="fp4")
    np.testing.assert_array_equal(indices, chosen)
    np.testing.assert_array_equal(
        cache.latent_attention(batch, q, offsets=offsets, entry_layer=0, indices=indices),
        kvsift.latent_attention(q, offsets, entries=entries, indices=indices),
    )


def test_a_window_in_the_callers_pages():
    q, latents, sinks = gaussian(0, 4, 3, 32), gaussian(1, 20, 1, 32), gaussian(2, 3)
    out, lse = kvsift.latent_attention(
        q, latents=EntryPages(latents.reshape(4, 5, 32), [[0, 1, 2, 3]]), window=7,
        positions=np.arange(16, 20), value_dim=24, sinks=sinks, return_lse=True,
    )  # fmt: skip
    expected, expected_lse = attention(q, latents, latents[..., :24], window=7, sinks=sinks)
    assert relative_error(out, expected) < 1e-5
    assert relative_error(lse, expected_lse) < 1e-5


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"num_candidates": 25}, "must be even"),
        ({"num_candidates": 20}, r"base\[0\] is 11"),
        ({"cutoff": [11, 16, 4]}, r"cutoff\[1\] is 16"),
        ({"cutoff": [11, 13, 6]}, r"page_table\[1, 1\] is -1"),
        ({"cutoff": [11.0, 13.0, 4.0]}, "cutoff"),
        ({"q": gaussian(0, 3, 8)}, r"\[rows, heads, dim\]"),
        ({"pages": np.zeros((5, 5, 17), np.uint8)}, "needs a format"),
        ({"format": "fp4"}, "pages"),
    ],
)
def test_bad_indexer_calls(change, message):
    arguments = {
        "q": gaussian(0, 3, 2, 32), "weights": gaussian(1, 3, 2), "row_offsets": OFFSETS,
        "base": BASE, "cutoff": CUTOFF, "pages": gaussian(2, 5, 5, 32), "page_table": TABLE,
        "num_candidates": 24,
    }  # fmt: skip
    with pytest.raises(kvsift.Error, match=message):
        kvsift.indexer_scores(**arguments | change)


def test_compress_refuses_what_it_cannot_write_in_place():
    rows, state = gaussian(0, 8, 16), np.zeros((1, 8, 32), np.float32)
    pages = np.zeros((1, 2, 8), np.float32)
    with pytest.raises(kvsift.Error, match="pages must be a writable"):
        kvsift.compress(rows, rows, None, 0, EntryPages(pages.astype(float), [[0]]), state, ratio=4)
    with pytest.raises(kvsift.Error, match="ratio is 2; it must be 4 or 128"):
        kvsift.compress(rows, rows, None, 0, EntryPages(pages, [[0]]), state, ratio=2)
    assert not pages.any()
    assert not state.any()


@pytest.mark.parametrize("tokens", [3, 254, 256, 700])
@pytest.mark.parametrize(("ratio", "name"), [(4, "fp4"), (128, "fp8_latent")])
def test_a_saved_sequence_continues_its_open_windows(tmp_path, ratio, name, tokens):
    width = 256 if ratio == 4 else 128
    values, gates, latents = (gaussian(i, 1000, size) for i, size in enumerate([width, width, 128]))
    q, steps = gaussian(3, 1000, 2, 128), {"bias": gaussian(4, ratio, width)}
    layers = [Layer(1, 128, "fp8_latent", ratio=1, window=32), Layer(1, 128, name, ratio=ratio)]

    def advance(sequence, end):
        rows = slice(sequence.length(0), end)
        sequence.compress(1, values[rows], gates[rows], **steps)
        return sequence.latent_attention(q[rows], latents[rows], window_layer=0, entry_layer=1)

    original = kvsift.Cache(layers, max_tokens=1000).sequence()
    advance(original, tokens)
    original.save(tmp_path / "open.kvs")
    cache = kvsift.Cache(layers, max_tokens=2000)
    loaded, cut = cache.load(tmp_path / "open.kvs"), cache.load(tmp_path / "open.kvs")
    cut.truncate(max(tokens - 64, 1))
    advance(cut, tokens)
    expected = advance(original, 1000)
    for sequence in (loaded, cut):
        np.testing.assert_array_equal(advance(sequence, 1000), expected)
        np.testing.assert_array_equal(sequence.read(1)[0], original.read(1)[0])

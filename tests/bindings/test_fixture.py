"""Python gives the bytes that fixture.c wrote. Rust and Go each have the same test."""

import math
import os
from pathlib import Path

import numpy as np

import kvsift

DIM = 64


def results(floats):
    def noise(start, *shape):
        return floats[start : start + math.prod(shape)].reshape(shape)

    on = {"context": kvsift.Context(threads=1)}
    codec = kvsift.Codec("fib4", DIM, seed=3, scale_rule="unbiased", **on)
    yield "records", codec.encode(noise(0, 16, DIM))

    sequence = kvsift.Cache(1, 2, DIM, 1024, values="fib3", index="fib1", seed=5, **on).sequence()
    sequence.append(0, noise(0, 700, 2, DIM), noise(9001, 700, 2, DIM))
    step = noise(11, 3, 4, DIM), noise(13, 3, 2, DIM), noise(17, 3, 2, DIM)
    dense = sequence.attend(0, *step, scale=0.25, softcap=5, sinks=noise(7, 4), return_lse=True)
    yield from zip(["dense", "dense_lse"], dense, strict=True)
    yield "sparse", sequence.attend(0, noise(19, 1, 4, DIM), budget=100, seed=9, always_sparse=True)
    saved = sequence.to_bytes(model="model", metadata={"user": "fixture"}, token_ids=[4, 5, 6])
    yield "sequence", saved

    index = kvsift.Index(noise(0, 500, 2, DIM), **on)
    yield "search_scores", index.search(noise(23, 1, 4, DIM), 10)[1]
    yield "top_k", kvsift.top_k(noise(0, 2, 1000), 10, **on)[0].astype(np.int32)

    step = noise(37, 30, 4, DIM), noise(0, 90, 2, DIM), noise(29, 90, 2, DIM)
    masks = {"causal": True, "window": 40, "chunk": 64, "alibi_slopes": noise(31, 4)}
    yield "attention", kvsift.attention(*step, **masks, **on)
    yield "merged", kvsift.merge_states(noise(0, 3, 2, 4, DIM), noise(41, 3, 2, 4), **on)[0]

    y = kvsift.gemv(noise(0, 48, DIM), noise(53, 2, DIM), **on)
    kvsift.lora(y, noise(53, 2, DIM), noise(43, 8, DIM), noise(47, 48, 8), 16, **on)
    yield "adapted", y

    pages = noise(0, 3, 16, DIM), np.array([[2, 0, 1]])
    rows = noise(59, 2, 4, DIM), noise(61, 2, 4), np.array([0, 2]), np.array([40, 45])
    chosen = kvsift.indexer_top_k(*rows, *pages, 8, **on)[0]
    yield "entries", chosen.astype(np.int32)
    keys = {"entries": kvsift.EntryPages(*pages), "indices": chosen}
    yield "latent", kvsift.latent_attention(noise(71, 2, 4, DIM), **keys, sinks=noise(67, 4), **on)


def test_python_gives_the_bytes_that_c_does():
    files = {path.name: path.read_bytes() for path in Path(os.environ["KVSIFT_FIXTURE"]).iterdir()}
    found = dict(results(np.frombuffer(files.pop("noise"), np.float32)))
    assert found.keys() == files.keys()
    assert [name for name, value in found.items() if bytes(value) != files[name]] == []

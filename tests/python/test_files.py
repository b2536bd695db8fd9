"""Saving and loading, and the files as other tools see them."""

import gc
import json
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.numpy
import torch

import kvsift

DATA = Path(__file__).parents[1] / "data"
rng = np.random.default_rng(0)


def new_cache(**options):
    return kvsift.Cache(2, 2, 32, 4000, index=True, **options)


@pytest.fixture
def sequence():
    made = new_cache().sequence()
    for layer in range(2):
        made.append(layer, *rng.standard_normal((2, 500, 2, 32)))
    return made


def test_a_path_bytes_and_a_file_load_to_the_same_bits(sequence, tmp_path):
    path = tmp_path / "día 1.safetensors"
    sequence.save(path)
    contents = sequence.to_bytes()
    assert path.read_bytes() == contents
    q = rng.standard_normal((1, 4, 32))
    for source in (path, str(path), contents, bytearray(contents), kvsift.File(path)):
        loaded = new_cache().load(source)
        for options in ({}, {"budget": 50, "always_sparse": True}):
            assert np.array_equal(loaded.attend(1, q, **options), sequence.attend(1, q, **options))


def test_a_file_describes_itself_and_keeps_its_bytes_alive(sequence):
    labels = {"model": "org/模型", "adapter": "a", "metadata": {"user": "é\n", "": ""}}
    file = kvsift.File(sequence.to_bytes(**labels, token_ids=torch.arange(500)[None]))
    gc.collect()
    file.verify()
    assert {name: getattr(file, name) for name in labels} == labels
    assert (file.kind, file.version, file.tokens, file.seed) == ("sequence", 2, 500, 0)
    assert file.page_bytes == sequence.cache.bytes_used
    assert file.layers[1]["sealed_pages"] == 5
    assert file.token_ids.tolist() == list(range(500))
    with pytest.raises(kvsift.Error, match='adapter "a"') as refusal:
        sequence.cache.load(file, model="org/模型")
    assert refusal.value.code == kvsift.Code.FAILED_PRECONDITION


def test_an_index_is_saved_with_its_values(tmp_path):
    keys, values = rng.standard_normal((2, 300, 2, 16))
    index = kvsift.Index(keys, values, "fib2", seed=3)
    index.save(tmp_path / "index", model="m")
    for loaded in (
        kvsift.Index.load(tmp_path / "index", model="m"),
        kvsift.Index.load(index.to_bytes()),
    ):
        assert (loaded.format, loaded.shape) == ("fib2", (300, 2, 16))
        results = (each.search(keys[7], 5, return_values=True) for each in (loaded, index))
        assert all(np.array_equal(*pair) for pair in zip(*results, strict=True))


def test_a_loaded_index_keeps_its_names():
    saved = kvsift.Index(rng.standard_normal((100, 2, 16))).to_bytes(model="m", adapter="a")
    loaded = kvsift.Index.load(saved, model="m", adapter="a")
    assert loaded.to_bytes() == saved
    with pytest.raises(kvsift.Error, match="adapter differs"):
        loaded.to_bytes(adapter="b")


def test_a_file_omits_the_contents_that_were_cut():
    cache = kvsift.Cache(layers=1, kv_heads=1, head_dim=16, max_tokens=512)
    seq = cache.find_prefix(range(200), contents=[kvsift.Content(128, 8, b"\xab" * 32)])
    tokens = rng.standard_normal((2, 100, 1, 16))
    seq.append(0, *tokens)
    assert b"ab" * 32 in seq.to_bytes()
    seq.truncate(99)
    assert b"ab" * 32 not in seq.to_bytes()
    seq.append(0, *tokens)
    assert b"ab" * 32 in seq.to_bytes()


def test_safetensors_opens_the_fixtures():
    for path in (DATA / "sequence_v1.safetensors", DATA / "index_v1.safetensors"):
        with safetensors.safe_open(path, "pt") as file:
            assert json.loads(file.metadata()["kvsift.layers"]) == kvsift.File(path).layers
            assert file.get_tensor("codebook.8.fib1").shape == (16, 4)


def test_the_manual_is_enough_to_decode_a_page(sequence):
    tensors = safetensors.numpy.load(sequence.to_bytes(token_ids=[5, -6]))
    assert tensors["token_ids"].tolist() == [5, -6]
    keys, values = sequence.read(1)
    first_page = tensors["layers.1.unsealed"][0, 1].view(np.float16).reshape(2, 64, 32)
    assert np.array_equal(first_page, [keys[:64, 1], values[:64, 1]])

    block = tensors["layers.1.sealed"][2, 1]  # Tokens 192 to 255 of head 1.
    codes, scales, mean = np.split(block, [64 * 16, 64 * 18, 64 * 19])[:3]
    rotated = tensors["codebook.32.fib4"][codes].reshape(64, 32)
    scales = (scales.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    plain = kvsift.Codec("fib4", 32).rotate(rotated, inverse=True)
    assert np.allclose(mean.view(np.float16) + scales[:, None] * plain, keys[192:256, 1], atol=1e-5)


def test_an_exception_in_progress_cancels_and_comes_back(sequence, tmp_path):
    def interrupt(done, total):
        if done > total / 2:
            raise KeyboardInterrupt

    contents, used = sequence.to_bytes(), sequence.cache.bytes_used
    for call in (
        lambda: sequence.save(tmp_path / "a", progress=interrupt),
        lambda: sequence.cache.load(contents, progress=interrupt),
        lambda: kvsift.File(contents).verify(interrupt),
    ):
        with pytest.raises(KeyboardInterrupt):
            call()
    assert list(tmp_path.iterdir()) == []
    assert sequence.cache.bytes_used == used


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda s: s.cache.load("absent/file"), "absent/file.*No such file"),
        (lambda s: s.cache.load(s.to_bytes()[:-1]), "cut short"),
        (lambda s: s.cache.load(safetensors.numpy.save({"a": np.ones(3)})), "not kvsift's"),
        (lambda s: s.cache.load(7), "source has type int"),
        (lambda s: s.cache.load(memoryview(s.to_bytes())[::2]), "not contiguous"),
        (lambda s: new_cache(keys="fp8").load(s.to_bytes()), 'keys is "fib4", but .* "fp8"'),
        (lambda s: s.save("a\0b"), "null character"),
        (lambda s: s.to_bytes(metadata={"step": 3}), r"metadata\['step'\] has type int"),
        (lambda s: s.to_bytes(metadata=[]), "metadata has type list"),
        (lambda s: s.to_bytes(model="\ud800"), "UTF-8"),
        (lambda s: s.to_bytes(progress=1), "progress has type int"),
        (lambda s: s.index().to_bytes(), "view of a sequence"),
    ],
)
def test_bad_input_is_named(sequence, call, cause):
    with pytest.raises(kvsift.Error, match=cause):
        call(sequence)


def test_a_request_is_saved_after_its_prefix_and_loaded_onto_it(sequence, tmp_path):
    cache, request = sequence.cache, sequence.fork()
    for layer in range(2):
        request.append(layer, *rng.standard_normal((2, 100, 2, 32)))
    whole, used, own = request.to_bytes(), cache.bytes_used, request.private_bytes
    request.save(tmp_path / "rest", start=500)
    request.close()
    assert cache.bytes_used == used - own
    file = kvsift.File(tmp_path / "rest")
    assert (file.start, file.page_bytes) == (500, own)
    assert safetensors.numpy.load_file(tmp_path / "rest")["layers.1.left_out"].shape == (6,)
    with pytest.raises(kvsift.Error, match="partial"):
        cache.load(file)
    with pytest.raises(kvsift.Error, match="onto"):
        cache.load(file, onto=whole)
    request = cache.load(file, onto=sequence)
    assert (request.to_bytes(), cache.bytes_used) == (whole, used)
    with pytest.raises(kvsift.Error, match="start is 64"):
        kvsift.Index(rng.standard_normal((100, 1, 8))).to_bytes(start=64)


def test_a_cache_is_made_from_a_file(sequence):
    cache = kvsift.Cache.from_file(sequence.to_bytes())
    assert cache.layers == sequence.cache.layers
    assert cache.load(sequence.to_bytes()).to_bytes() == sequence.to_bytes()
    assert kvsift.Cache.from_file(sequence.to_bytes(), budget_bytes=99).bytes_free == 99
    for old in DATA.glob("[so]*_v?.safetensors"):
        file = kvsift.File(old)
        loaded = kvsift.Cache.from_file(file).load(file, model=file.model, adapter=file.adapter)
        assert loaded.private_bytes == file.page_bytes


def test_a_sequence_moves_to_a_gpu_and_back(sequence, gpu):
    cpu, q = sequence.cache, rng.standard_normal((1, 4, 32))
    contents, expected = sequence.to_bytes(), sequence.attend(1, q)
    cache = kvsift.Cache.from_file(contents, context=gpu)
    assert sequence.move_to(cache) is sequence
    assert (sequence.cache, cpu.bytes_used, sequence.to_bytes()) == (cache, 0, contents)
    with pytest.raises(kvsift.Error, match="2 layers"):
        sequence.move_to(kvsift.Cache(1, 2, 32, 4000))
    sequence.move_to(cpu)
    assert cache.bytes_used == 0
    assert np.array_equal(cpu.attend([sequence], 1, q), expected)

"""Fails kvsift's allocations in turn. A decode is then right or refused, and no other is harmed."""

import contextlib
import ctypes
import itertools
import multiprocessing
import os
import subprocess
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest

import kvsift
from kvsift.llama_cpp import Llama
from tests.llama.comparison import TEXT, assert_close, device_of, host_of
from tests.llama.driver import HostError

# Past the first few dozen, only one allocation in so many is failed. 1 fails them all.
STRIDE = int(os.environ.get("KVSIFT_TEST_STRIDE", "23"))


def fill(host, count):
    """Sequences 0 and 1, cell by cell."""
    host.clear()
    host.decode(TEXT[: 2 * count], [cell // 2 for cell in range(2 * count)], [0, 1] * count, 1)


# Each prepares a host, and returns the edit of sequence 0 that memory runs out in.
def prompt(host):
    fill(host, 150)
    host.remove(0, 70, 90)
    return lambda: None


def packing(host):
    host.append(TEXT[:760], outputs=1)
    host.append(TEXT[:10], 1)
    for start in range(64, 704, 32):
        host.remove(0, start, start + 29)
    return lambda: None


def shift(host):
    fill(host, 200)
    return lambda: host.shift(keep=5, drop=30)


def restore(host):
    fill(host, 200)
    state = host.save(0)
    return lambda: host.restore(state, 0)


def save(host):
    fill(host, 200)
    return lambda: host.restore(host.save(0), 0)


def whole_restore(host):
    fill(host, 200)
    state = host.save()
    return lambda: host.restore(state)


def copy(host):
    fill(host, 200)
    return lambda: host.copy(1, 0)


# The layout, and the sequences whose cells the failure may take.
CASES = {
    prompt: ("unified", ()),
    packing: ("unified", ()),
    shift: ("unified", (0,)),
    restore: ("unified", (0,)),
    save: ("unified", (0,)),
    whole_restore: ("unified", (0, 1)),
    copy: ("streams", (0,)),
}
DECODES = (0, 70), (0, 1), (1, 1)  # A sequence, and its tokens.


def allocations_left():
    return ctypes.c_int64.in_dll(ctypes.CDLL(None), "allocations_left")


def fail_in_turn(path, prepare):
    layout, at_risk = CASES[prepare]
    left = allocations_left()
    with host_of(path, None, layout) as stock:
        prepare(stock)()
        references = [stock.append(TEXT[:count], one) for one, count in DECODES]
        stock.remove(0)
        fresh = stock.append(TEXT[:3])

    for spared in itertools.chain(range(30), itertools.count(30, STRIDE)):
        with device_of("fib8") as device, host_of(path, device, layout) as host:
            edit, results = prepare(host), []
            left.value = spared
            edit()
            with contextlib.suppress(HostError):
                results.append(host.append(TEXT[: DECODES[0][1]]))
            struck, left.value = left.value < 0, -1
            if not struck:
                break
            assert results or "memory" in str(device.failures[0])
            refused = set()
            for one, count in DECODES[len(results) :]:
                try:
                    results.append(host.append(TEXT[:count], one))
                except HostError:
                    results.append(None)
                    refused.add(one)
            assert refused <= set(at_risk), f"allocation {spared}"
            host.remove(0)
            results.append(host.append(TEXT[:3]))
            for reference, logits in zip([*references, fresh], results, strict=True):
                if logits is not None:
                    assert_close(reference, logits, "fib8")
    return spared


def fail_in_a_shift_that_is_no_plain_turn(path):
    """It moves each layer in turn to llama.cpp's own cache, and shifts it there."""
    left, refusals = allocations_left(), 0
    with host_of(path) as stock:
        shift(stock)()
        references = [stock.append(TEXT[:3]) for _ in range(2)]
        stock.clear()
        fresh = stock.append(TEXT[:3])

    for spared in itertools.chain(range(10), itertools.count(10, STRIDE)):
        with device_of("f16") as device, host_of(path, device) as host:
            shift(host)()
            left.value, done = spared, 0
            for _ in references:
                try:
                    assert_close(references[done], host.append(TEXT[:3]), "f16")
                    done += 1
                except HostError:
                    refusals += 1
            struck, left.value = left.value < 0, -1
            if not struck:
                break
            assert all("memory" in str(failure) for failure in device.failures)
            host.clear()
            assert_close(fresh, host.append(TEXT[:3]), "f16")
    return refusals


def fail_to_load_a_state(path):
    llm = Llama(str(path), n_threads=1, n_threads_batch=1, verbose=False)
    text = "A prompt that fills a few pages. " * 8
    before = llm(text, max_tokens=2, temperature=0)
    state = llm.save_state()
    allocations_left().value = 0
    with pytest.raises(kvsift.Error, match="memory"):
        llm.load_state(state)
    assert llm(text, max_tokens=2, temperature=0)["choices"] == before["choices"]


@pytest.fixture(scope="module")
def child(tmp_path_factory):
    """A process that has loaded failing_allocator.cc."""
    library = tmp_path_factory.mktemp("allocator") / "failing_allocator.so"
    source = Path(__file__).with_name("failing_allocator.cc")
    subprocess.run(["c++", "-shared", "-fPIC", source, "-o", library], check=True)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("LD_PRELOAD", str(library), prepend=":")
            process.submit(int).result()
        yield process


@pytest.mark.parametrize("prepare", CASES)
def test_each_allocation_may_fail(child, model_path, prepare):
    assert child.submit(fail_in_turn, model_path(), prepare).result() > 30


def test_a_failed_shift_is_not_applied_twice(child, model_path):
    path = model_path("normed_keys")
    assert child.submit(fail_in_a_shift_that_is_no_plain_turn, path).result() > 0


def test_the_class_goes_on_after_a_state_that_did_not_fit(child, model_path):
    child.submit(fail_to_load_a_state, model_path()).result()

"""Memory, as the system counts it: it falls on a clear, is reused, and may run out."""

import ctypes
import multiprocessing
import resource
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from tests.bench.machine import peak_resident_bytes, reset_peak_resident_bytes, resident_bytes
from tests.llama import models, states
from tests.llama.comparison import (
    TEXT,
    assert_close,
    assert_served,
    device_of,
    host_of,
    logits_on,
    stock_logits,
)
from tests.llama.driver import HostError

CELL_BYTES = 2 * 2 * models.KV_HEADS * models.HEAD_DIM * 2  # In f16, over both layers.
LONG = 65536


def long_state(host):
    host.append(TEXT[:256])
    state = states.synthetic(host.save(), LONG)
    host.clear()
    return state


def test_memory_is_small_and_falls_on_a_clear(model_path):
    options = {"cells": LONG + 256, "sequences": 1, "batch": 8}
    with device_of("fib4") as device, host_of(model_path(), device, **options) as host:
        state = long_state(host)
        host.restore(state)
        host.append(TEXT[:1])  # The host's own buffers grow to their size at this depth.
        full, usage = resident_bytes(), device.usage
        assert_served(device, "fib4")
        assert usage.bytes_used < 0.29 * LONG * CELL_BYTES
        assert usage.bytes_used + usage.bytes_saved == pytest.approx(LONG * CELL_BYTES, rel=0.01)

        host.clear()
        empty = resident_bytes()
        assert device.usage.bytes_used == 0
        assert full - empty == pytest.approx(usage.bytes_used, rel=0.1)

        for sequence_is in ("empty", "full"):
            reset_peak_resident_bytes()
            host.restore(state)
            host.append(TEXT[:1])
            assert peak_resident_bytes() - empty < 1.3 * usage.bytes_used, sequence_is


def tail(host, random):
    host.remove(0, 1744)
    host.append(TEXT[:256], outputs=1)


def at_random(host, random):
    """Frees runs of cells here and there, and fills the holes."""
    for _ in range(4):
        host.shift(keep=int(random.integers(1, 1900)), drop=16)
    host.append(TEXT[:64], outputs=1)


def oldest_first(host, random):
    """As a ring does."""
    host.shift(keep=4, drop=100)
    host.append(TEXT[:100], outputs=1)


@pytest.mark.parametrize("overwrite", [tail, oldest_first, at_random])
def test_overwritten_cells_reuse_their_memory(model_path, overwrite):
    random = np.random.default_rng(0)
    options = {"cells": 2048, "sequences": 1}
    with device_of("fib4") as device, host_of(model_path(), device, **options) as host:
        host.append(TEXT[:2000], outputs=1)
        used, resident = [], []
        for _ in range(100):
            overwrite(host, random)
            used.append(device.usage.bytes_used)
            resident.append(resident_bytes())
        assert_served(device, "fib4")
    in_f16 = 2048 * CELL_BYTES
    assert max(used) < 0.5 * in_f16
    assert max(used[50:]) <= 1.1 * max(used[:50])
    assert resident[-1] - resident[20] < 0.25 * in_f16


def by_drafts(script):
    while script.host.end() < 1900:
        length = script.host.end()
        script.prompt(24)
        script.host.remove(0, length + 1 + length % 23)


def by_long_drafts(script):
    """Each cut goes back into a sealed page."""
    while script.host.end() < 1800:
        length = script.host.end()
        script.prompt(230)
        script.host.remove(0, length + 70)


def by_forks(script):
    """As beam search does: two branches grow, and one of them is kept."""
    for turn in range(95):
        script.host.copy(0, 1)
        script.interleave(20, (0, 1))
        script.host.keep(turn % 2)
        script.host.copy(turn % 2, 0)
        script.host.keep(0)


def by_turns_with_restores(script):
    """As a chat does through a server's prompt cache, with another's request between its turns."""
    for _ in range(19):
        script.prompt(100)
        state = script.host.save(0)
        script.host.remove(0)
        script.prompt(30)
        script.host.restore(state, 0)
    script.steps(1)


@pytest.mark.parametrize("growth", [by_drafts, by_long_drafts, by_forks, by_turns_with_restores])
def test_a_sequence_is_compressed_however_it_grew(model_path, growth):
    with device_of("fib4") as device, host_of(model_path(), device) as host:
        logits_on(host, growth)
        assert device.usage.bytes_used < 0.45 * host.end() * CELL_BYTES


def ever_shorter_requests(script):
    """As a job that sorts its prompts by length. Sequence 1 is idle, and has lost its beginning."""
    script.prompt(150, 1)
    script.host.remove(1, 0, 100)
    script.prompt(900)
    for length in range(892, 100, -8):
        script.host.remove(0, length - 70)
        script.prompt(70)
    script.steps(2, (0, 1))


@pytest.mark.parametrize("layout", ["unified", "streams"])
def test_what_ended_requests_leave_behind_is_packed(model_path, layout):
    with device_of("fib8") as device, host_of(model_path(), device, layout) as host:
        logits = logits_on(host, ever_shorter_requests)
        assert device.usage.bytes_used < 1.5 * 1050 * CELL_BYTES  # Unpacked, they take 12 times.
    assert_close(stock_logits(model_path(), ever_shorter_requests, layout), logits, "fib8")


@pytest.mark.parametrize("sequences", [1, 2])
def test_cells_that_are_written_without_attention_are_compressed(tmp_path, sequences):
    """A DFlash draft attends over a block of 8, and is then given the tokens that were accepted."""
    path = models.injected().save(tmp_path / "draft.gguf")
    features = np.random.default_rng(0).standard_normal((4096, models.WIDTH), np.float32)

    def scenario(script):
        for sequence in range(sequences):
            script.host.inject(features[1000 * sequence :][:1200], sequence)
        for turn in range(100 * sequences):
            sequence = turn % sequences
            length = script.host.end(sequence)
            script.prompt(8, sequence)
            script.host.remove(sequence, length)
            script.host.inject(features[length + 1000 * sequence :][: 1 + turn % 7], sequence)

    with device_of("fib4") as device, host_of(path, device) as host:
        logits = logits_on(host, scenario)
        assert device.usage.bytes_used < 0.45 * sequences * host.end() * CELL_BYTES
    assert_close(stock_logits(path, scenario), logits, "fib4")


def limit_address_space(spare_bytes):
    """The heap first gets room to spare, since llama.cpp aborts if its own malloc fails."""
    libc, trim_threshold, mmap_max = ctypes.CDLL(None), -1, -4
    libc.mallopt(trim_threshold, 2**30)
    libc.mallopt(mmap_max, 0)
    np.empty(2**26, np.uint8)
    size = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (size + spare_bytes, resource.RLIM_INFINITY))


def lift_limit():
    resource.setrlimit(resource.RLIMIT_AS, (resource.RLIM_INFINITY,) * 2)


def run_out_of_memory(path, name):
    """Each request for sequence 1 fails and is dropped. Sequence 0 goes on as in stock."""
    requests = (
        lambda: host.append(TEXT[:700], 1),
        lambda: host.restore(state, 1),
        lambda: host.copy(0, 1),
    )
    with (
        device_of(name) as device,
        host_of(path, device, "streams") as host,
        host_of(path, None, "streams") as stock,
    ):
        for each in (host, stock):
            each.append(TEXT[:900])
        state = stock.save(0)
        for request in requests:
            limit_address_space(spare_bytes=2**16)
            with pytest.raises(HostError):  # noqa: PT012, since a restore or a copy fails later
                request()
                host.append(TEXT[:1], 1)
            lift_limit()
            assert "memory" in str(device.failures[0])
            device.failures.clear()
            host.remove(1)
            assert_close(stock.append(TEXT[:5]), host.append(TEXT[:5]), name)
        assert_close(stock.append(TEXT[:700], 1), host.append(TEXT[:700], 1), name)
        assert_served(device, name)

        limit_address_space(spare_bytes=2**27)
        with pytest.raises(HostError):
            host_of(path, device, cells=2**20)
        assert "memory" in str(device.failures[0])
        assert_close(stock.append(TEXT[:5]), host.append(TEXT[:5]), name)


@pytest.mark.parametrize("name", ["f16", "fib8"])
def test_memory_runs_out(model_path, name):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
        child.submit(run_out_of_memory, model_path(), name).result()

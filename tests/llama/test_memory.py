"""Memory, as the system counts it: it falls on a clear, is reused, and may run out."""

import numpy as np
import pytest

from tests.bench.machine import peak_resident_bytes, reset_peak_resident_bytes, resident_bytes
from tests.llama import models, states
from tests.llama.comparison import TEXT, assert_served, device_of, host_of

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

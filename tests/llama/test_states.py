"""States pass between stock and kvsift, and repeating an operation does not wear the cache."""

import struct
import tempfile

import numpy as np
import pytest

from tests.llama import models, states
from tests.llama.comparison import (
    BOUNDS,
    assert_close,
    assert_like_stock,
    assert_served,
    device_of,
    host_of,
    logits_on,
    stock_logits,
)
from tests.llama.driver import HostError, divergences
from tests.llama.repeats import REPEATED, repeat


def begin(script):
    script.interleave(200, (0, 1))
    script.host.shift(keep=5, drop=30, sequence=1)
    script.steps(1, (0, 1))


def go_on(script):
    script.steps(3, (0, 1))
    script.interleave(40, (0, 1))


@pytest.mark.parametrize("name", BOUNDS)
@pytest.mark.parametrize("layout", ["unified", "streams"])
@pytest.mark.parametrize("into", ["kvsift", "stock"])
def test_state_crosses_over(model_path, into, layout, name):
    path = model_path()
    with (
        device_of(name) as device,
        host_of(path, device, layout) as ours,
        host_of(path, None, layout) as stock,
    ):
        logits_on(stock, begin)
        state = stock.save()
        reference = logits_on(stock, go_on)
        if into == "stock":
            logits_on(ours, begin)
            state = ours.save()
        target = stock if into == "stock" else ours
        target.restore(state)
        assert_close(reference, logits_on(target, go_on), name)
        assert_served(device, name)


@pytest.mark.parametrize(("name", "bound"), [("f16", 2e-3), ("fib4", 0.12)])
def test_state_holds_stocks_keys_and_values(model_path, name, bound):
    with device_of(name) as device, host_of(model_path(), device) as ours:
        logits_on(ours, begin)
        saved = states.tensors_of(ours.save())
        assert_served(device, name)
    with host_of(model_path()) as stock:
        logits_on(stock, begin)
        for want, got in zip(states.tensors_of(stock.save()), saved, strict=True):
            want = want.astype(np.float64)
            assert np.linalg.norm(got - want) < bound * np.linalg.norm(want)


def damaged_states(script):
    """Restores into sequence 0 fail, and sequence 1 goes on.

    Stock aborts on a truncated file. This one fails at its last tensor, once the rest is written.
    """
    script.interleave(200, (0, 1))
    state = script.host.save(0)
    with tempfile.NamedTemporaryFile() as file:
        script.host.save_file(file.name, 0)
        f16_rows = struct.pack("<iQ", 1, models.KV_HEADS * models.HEAD_DIM * 2)
        file.seek(file.read().rindex(f16_rows))
        file.write(b"\0")  # Its type is now f32.
        file.flush()
        with pytest.raises(HostError):
            script.host.restore_file(file.name, 0)
    for share in (0.99, 0.3):
        script.steps(2, (1,))
        with pytest.raises(HostError):
            script.host.restore(state[: int(share * len(state))], 0)
    script.host.restore(state, 0)
    go_on(script)


@pytest.mark.parametrize("name", BOUNDS)
@pytest.mark.parametrize("layout", ["unified", "streams"])
def test_damaged_state_is_refused_and_harms_no_other(model_path, layout, name):
    assert_like_stock(model_path(), damaged_states, name, layout)


@pytest.mark.parametrize("sequences", [1, 4])
@pytest.mark.parametrize("operation", REPEATED)
def test_sixteen_times_cost_little_more_than_one(model_path, operation, sequences):
    def error_after(count):
        def scenario(script):
            script.interleave(500, range(sequences))
            repeat(script.host, REPEATED[operation], count)
            script.prompt(100)

        with device_of("fib4") as device, host_of(model_path(), device) as host:
            logits = logits_on(host, scenario)
            assert_served(device, "fib4")
        return divergences(stock_logits(model_path(), scenario), logits)[-100:].mean()

    assert error_after(16) <= 1.5 * error_after(1)

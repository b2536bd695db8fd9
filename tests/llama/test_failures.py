"""A failure is an error that names its cause, and the context then goes on."""

import numpy as np
import pytest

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

POISON = 7
CLEAN_TEXT = TEXT[TEXT != POISON]


def assert_one_cause(device, words):
    assert device.failures
    assert all(words in str(failure) for failure in device.failures)
    device.failures.clear()


@pytest.mark.parametrize("name", ["f16", "fib8"])
@pytest.mark.parametrize("batch", [1, 150])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_token_whose_embedding_is_not_finite(tmp_path, value, batch, name):
    model = models.llama()
    model.tensors["token_embd.weight"][POISON, 5] = value
    path = model.save(tmp_path / "model.gguf")
    poisoned = [*CLEAN_TEXT[: batch // 2], POISON, *CLEAN_TEXT[: (batch - 1) // 2]]

    def go_on(host):
        parts = (0, 1), (1, 1), (0, 200)
        return np.concatenate([host.append(CLEAN_TEXT[:count], one) for one, count in parts])

    with device_of(name) as device, host_of(path, device) as host, host_of(path) as stock:
        for each in (host, stock):
            each.append(CLEAN_TEXT[:200], 1)
            each.append(CLEAN_TEXT[200:383])
        with pytest.raises(HostError):
            host.append(poisoned)
        assert_one_cause(device, "finite")
        assert_close(go_on(stock), go_on(host), name)
        assert_served(device, name)


@pytest.mark.parametrize("tensor", ["attn_k", "attn_v"])
def test_weights_that_overflow_f16_fail_every_call(tmp_path, tensor):
    model = models.llama()
    model.tensors[f"blk.1.{tensor}.weight"][3, 0] = 1e7
    with device_of("fib4") as device, host_of(model.save(tmp_path / "m.gguf"), device) as host:
        for count in (200, 1):
            with pytest.raises(HostError):
                host.append(TEXT[:count])
            assert_one_cause(device, "finite")


def two_prompts(script):
    script.prompt(290)
    script.prompt(100, 1)


def two_prompts_and_more(script):
    two_prompts(script)
    script.interleave(40, (0, 1))


@pytest.mark.parametrize("name", ["f16", "fib8"])
@pytest.mark.parametrize("cell", [3, 150, 389])
@pytest.mark.parametrize("tensor", [0, 3], ids=["keys", "values"])
def test_state_that_is_not_finite(model_path, tensor, cell, name):
    """llama.cpp cannot hear of a failure during a restore, so the next decode reports it."""

    def scenario(script):
        two_prompts(script)
        good, bad = script.host.save(), script.host.save()
        states.tensors_of(bad)[tensor][cell, 9] = np.nan
        script.host.restore(bad)
        with pytest.raises(HostError):
            script.host.decode([1, 1], [290, 100], [0, 1])
        assert_one_cause(device, "finite")
        script.host.restore(good)
        script.interleave(40, (0, 1))

    with device_of(name) as device, host_of(model_path(), device) as host:
        logits = logits_on(host, scenario)
        assert_served(device, name)
        assert device.failures == []
    assert_close(stock_logits(model_path(), two_prompts_and_more), logits, name)

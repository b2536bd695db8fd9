"""Runs a scenario on stock llama.cpp with an f16 cache and on kvsift, and compares the logits."""

import contextlib
import functools
import os
from unittest import mock

import numpy as np

from kvsift.llama_cpp import Device
from tests.llama import models
from tests.llama.driver import Host, divergences
from tests.llama.scenarios import CELLS, SEQUENCES, Script, shift_each_step

TEXT = np.random.default_rng(0).integers(0, models.VOCABULARY, 16384)
# Older hosts have no kv_rows: their masks span every cell of a unified cache.
LAYOUTS = ("unified", "unified_without_kv_rows", "streams")
# KL in nats: of the mean row, and of the worst. Sealed pages take the same paths in fib8 as in
# fib4, and its small error lets one wrong cell show.
BOUNDS = {"f16": (1e-6, 1e-5), "fib8": (1e-4, 1e-3), "fib4": (8e-3, 8e-2)}


def device_of(name, **options):
    return Device(keys=name, values=name, **options)


def host_of(path, device=None, layout="unified", **options):
    """A host with room for any scenario."""
    variables = {"LLAMA_KV_ROWS_DISABLE": "1"} if layout == "unified_without_kv_rows" else {}
    options = {"cells": SEQUENCES * CELLS, "sequences": SEQUENCES, **options}
    with mock.patch.dict(os.environ, variables) if variables else contextlib.nullcontext():
        return Host(path, device, unified=layout != "streams", **options)


def logits_on(host, scenario):
    script = Script(host, TEXT)
    scenario(script)
    return script.logits


@functools.lru_cache(maxsize=8)
def stock_logits(path, scenario, layout="unified", **options):
    with host_of(path, None, layout, **options) as host:
        return logits_on(host, scenario)


def assert_close(reference, logits, name):
    errors, (mean, worst) = divergences(reference, logits), BOUNDS[name]
    assert errors.max() < worst, f"row {errors.argmax()} of {len(errors)}"
    assert errors.mean() < mean


def assert_served(device, name):
    """An idle kvsift would match stock perfectly."""
    usage = device.usage
    assert usage.layers > 0
    assert usage.attentions > 0
    assert (usage.pages_sealed > 0) == (name != "f16")


def assert_like_stock(path, scenario, name, layout="unified", **options):
    with device_of(name) as device, host_of(path, device, layout, **options) as host:
        with device.checked():
            logits = logits_on(host, scenario)
        assert_served(device, name)
        assert device.notices == []
    if scenario is shift_each_step:  # Stock rounds its f16 keys again at each of the 70 shifts.
        options |= {"cache": "f32", "flash": False}
    assert_close(stock_logits(path, scenario, layout, **options), logits, name)

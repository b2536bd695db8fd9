"""Formats, sampling, profiles and threads, and several models at once."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kvsift
from kvsift.llama_cpp import Device
from tests.llama import models, scenarios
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


def run(path, scenario, layout="unified", **settings):
    """The logits, and the device's usage at the end."""
    with Device(**settings) as device, host_of(path, device, layout) as host, device.checked():
        return logits_on(host, scenario), device.usage


def test_default_is_dense_fib4(model_path):
    default, _ = run(model_path(), scenarios.prompt_then_decode)
    named, usage = run(model_path(), scenarios.prompt_then_decode, keys="fib4", values="fib4")
    assert usage.pages_sealed > 0
    np.testing.assert_array_equal(default, named)


def test_any_floats_are_kept_in_f16(model_path):
    in_f16, _ = run(model_path(), scenarios.shift, keys="f16", values="f16")
    logits, usage = run(model_path(), scenarios.shift, keys="bf16", values="f32")
    assert (usage.layers, usage.pages_sealed) == (2, 0)
    np.testing.assert_array_equal(in_f16, logits)


def test_more_bits_cost_more_bytes_and_less_error(model_path):
    reference = stock_logits(model_path(), scenarios.shift)
    errors, sizes = [], []
    for keys, values in (("fib2", "fib2"), ("fib4", "fib2"), ("fib4", "fib4"), ("fib8", "fib6")):
        logits, usage = run(model_path(), scenarios.shift, keys=keys, values=values)
        errors.append(divergences(reference, logits).mean())
        sizes.append(usage.bytes_used)
    assert (np.diff(errors) < 0).all()
    assert (np.diff(sizes) > 0).all()


@pytest.fixture
def slowest_kernels(monkeypatch):
    """Faster ones would find dense attention cheaper than sampling so short a context."""
    monkeypatch.setenv("KVSIFT_ISA", kvsift.instruction_sets()[-1])


def long_decode(script, shifts=True):
    """The last 40 rows are steps over 3,500 tokens, with or without a hole and a shift."""
    script.prompt(3700 if shifts else 3500)
    if shifts:
        script.host.shift(keep=70, drop=200)
    script.steps(40)


@pytest.mark.usefixtures("slowest_kernels")
def test_sampling_errs_less_with_a_larger_budget_and_no_more_after_a_shift(model_path):
    def error(scenario, budget):
        logits, usage = run(model_path(), scenario, keys="fib8", values="fib8", budget=budget)
        assert usage.pages_sealed > 0
        return divergences(stock_logits(model_path(), scenario), logits)[-40:].mean()

    few, more, everything = (error(long_decode, budget) for budget in (128, 0.1, 1.0))
    assert few > more > BOUNDS["fib8"][0] > everything
    assert more < 1.5 * error(lambda script: long_decode(script, shifts=False), 0.1)


@pytest.mark.parametrize("layout", ["unified", "streams"])
@pytest.mark.parametrize(
    "scenario",
    [scenarios.interleaved, scenarios.copy, scenarios.remove_middle, scenarios.sequence_state],
)
def test_sampling_follows_edits(model_path, scenario, layout):
    logits, usage = run(model_path(), scenario, layout, keys="fib8", values="fib8", budget=0.5)
    assert usage.pages_sealed > 0
    assert_close(stock_logits(model_path(), scenario, layout), logits, "fib4")


def profile_of(folder, *formats, head_dim=models.HEAD_DIM, **options):
    layers = [
        name and kvsift.ProfileLayer(models.KV_HEADS, head_dim, name, name, **options)
        for name in formats
    ]
    kvsift.Profile(layers).save(folder / "profile.json")
    return folder / "profile.json"


def test_profile_gives_each_layer_its_format(model_path, tmp_path):
    scenario, reference = scenarios.shift, stock_logits(model_path(), scenarios.shift)
    (small, least), (large, most) = (
        run(model_path(), scenario, keys=name, values=name) for name in ("fib3", "fib8")
    )
    same, _ = run(model_path(), scenario, profile=profile_of(tmp_path, "fib3", "fib3"))
    np.testing.assert_array_equal(same, small)
    mixed, usage = run(model_path(), scenario, profile=profile_of(tmp_path, "fib3", "fib8"))
    assert usage.bytes_used == (least.bytes_used + most.bytes_used) // 2
    errors = [divergences(reference, logits).mean() for logits in (small, mixed, large)]
    assert errors[0] > errors[1] > errors[2]


@pytest.mark.usefixtures("slowest_kernels")
def test_profile_gives_a_budget(model_path, tmp_path):
    profile = profile_of(tmp_path, "fib8", "fib8", budget_share=0.1)
    sampled, dense = (
        run(model_path(), long_decode, keys="fib8", values="fib8", budget=budget)[0]
        for budget in (0.1, None)
    )
    np.testing.assert_array_equal(run(model_path(), long_decode, profile=profile)[0], sampled)
    assert not np.array_equal(sampled, dense)


@pytest.mark.parametrize(
    ("family", "formats", "head_dim"),
    [("hybrid", (None, "fib8", None, "fib8"), 32), ("gemma2", ("fib8", "fib8"), 64)],
)
def test_profile_counts_the_models_layers(model_path, tmp_path, family, formats, head_dim):
    profile = profile_of(tmp_path, *formats, head_dim=head_dim)
    logits, usage = run(model_path(family), scenarios.prompt_then_decode, profile=profile)
    assert usage.pages_sealed > 0
    assert_close(stock_logits(model_path(family), scenarios.prompt_then_decode), logits, "fib8")


@pytest.mark.parametrize(("layers", "head_dim"), [(1, 64), (3, 64), (2, 128)])
def test_profile_of_another_model_is_refused(model_path, tmp_path, layers, head_dim):
    with Device(profile=profile_of(tmp_path, *["fib4"] * layers, head_dim=head_dim)) as device:
        with pytest.raises(HostError), host_of(model_path(), device) as host:
            host.append([1])
        assert "another model" in str(device.failures[0])


def changing_threads(script):
    for threads in (2, 1, 3):
        script.host.set_threads(threads)
        script.interleave(90, (0, 1))
        script.host.shift(keep=2, drop=7)
        script.steps(2, (0, 1))


@pytest.mark.parametrize("name", ["f16", "fib8"])
def test_thread_count_changes_between_calls(model_path, name):
    assert_like_stock(model_path(), changing_threads, name)


def test_models_and_contexts_run_at_once(model_path):
    """Each gives what it gives alone. Two contexts share each device, and one runs in stock."""
    jobs = [
        ("llama", "fib4", scenarios.shift_then_save),
        ("mla", "fib4", scenarios.interleaved),
        ("gemma2", "fib8", scenarios.copy),
        ("llama", "fib8", scenarios.drafts),
        ("llama", None, scenarios.shift),
    ]
    with device_of("fib4") as small, device_of("fib8") as large:
        devices = {"fib4": small, "fib8": large, None: None}

        def job(family, name, scenario):
            with host_of(model_path(family), devices[name]) as host:
                return logits_on(host, scenario)

        alone = [job(*arguments) for arguments in jobs]
        with ThreadPoolExecutor(len(jobs)) as pool:
            together = [pool.submit(job, *arguments) for arguments in jobs * 2]
        for device in (small, large):
            assert device.failures == []
            assert device.usage.pages_sealed > 0
            assert (device.usage.layers, device.usage.bytes_used) == (0, 0)
    for want, got in zip(alone * 2, together, strict=True):
        np.testing.assert_array_equal(got.result(), want)


def test_a_context_outlives_another_on_its_device(model_path):
    with device_of("fib8") as device, host_of(model_path(), device) as host:

        def scenario(script):
            script.prompt(300)
            with host_of(model_path("shared"), device) as other:
                logits_on(other, scenarios.prompt_then_decode)
            script.prompt(100)

        logits = logits_on(host, scenario)
        assert_served(device, "fib8")
    assert_close(stock_logits(model_path(), lambda script: script.prompt(400)), logits, "fib8")

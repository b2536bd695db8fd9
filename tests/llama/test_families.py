"""Each kind of layer: windows, soft caps, sinks, ALiBi, MLA, shared, hybrid, and kinds of RoPE."""

import pytest

from tests.llama import models, scenarios
from tests.llama.comparison import (
    BOUNDS,
    TEXT,
    assert_close,
    assert_like_stock,
    assert_served,
    device_of,
    host_of,
    logits_on,
    stock_logits,
)
from tests.llama.driver import divergences

KINDS = ["gemma2", "gpt_oss", "alibi", "mla", "shared", "hybrid"]
ROPES = ["neox", "partial_rope", "frequency_factors"]
WINDOWED = ["gemma2", "gpt_oss", "shared"]


@pytest.mark.parametrize("name", BOUNDS)
@pytest.mark.parametrize(
    ("scenario", "layout"),
    [
        (scenarios.prompt_then_decode, "unified"),
        (scenarios.interleaved, "unified"),
        (scenarios.mixed_batches, "unified_without_kv_rows"),
        (scenarios.copy, "streams"),
        (scenarios.sequence_state, "unified"),
    ],
)
@pytest.mark.parametrize("family", KINDS)
def test_kind_of_layer(model_path, family, scenario, layout, name):
    assert_like_stock(model_path(family), scenario, name, layout)


@pytest.mark.parametrize("name", ["f16", "fib8"])
@pytest.mark.parametrize("scenario", [scenarios.shift_one_of_several, scenarios.shift_then_save])
@pytest.mark.parametrize("family", [*ROPES, *WINDOWED, "alibi", "mla"])
def test_shift(model_path, family, scenario, name):
    # llama.cpp cannot shift the ring of a sliding window.
    assert_like_stock(model_path(family), scenario, name, swa_full=True)


def test_a_shift_does_not_apply_yarns_magnitude_again(model_path):
    """Stock does, so it is no reference. Moving every token alike must change nothing."""

    def scenario(script, distances=(50, 400, -130)):
        script.prompt(300)
        for distance in distances:
            script.host.move(0, 0, -1, distance)
            script.prompt(40)

    path = model_path("yarn")
    with device_of("f16") as device, host_of(path, device) as host:
        logits = logits_on(host, scenario)
        assert_served(device, "f16")
    assert_close(stock_logits(path, lambda script: scenario(script, (0, 0, 0))), logits, "f16")


@pytest.mark.parametrize("name", ["f16", "fib8"])
@pytest.mark.parametrize("scenario", [scenarios.shift_one_of_several, scenarios.shift_then_save])
def test_a_shift_that_is_no_plain_turn_leaves_the_layers_to_stock(model_path, scenario, name):
    path = model_path("normed_keys")
    with device_of(name) as device, host_of(path, device) as host:
        logits = logits_on(host, scenario)
        assert (device.usage.layers, device.failures) == (0, [])
        assert device.usage.attentions > 0
        (notice,) = device.notices
    assert "no longer compressed" in notice
    assert_close(stock_logits(path, scenario), logits, name)


def round_the_ring(script):
    for count in (64, 61, 1, 1, 50) * 8:
        script.prompt(count)


@pytest.mark.parametrize("name", BOUNDS)
@pytest.mark.parametrize("family", WINDOWED)
def test_window_goes_round_its_ring(model_path, family, name):
    assert_like_stock(model_path(family), round_the_ring, name, cells=2048, sequences=1, batch=64)


@pytest.mark.parametrize(("family", "layers"), [("mla", 2), ("shared", 2), ("hybrid", 2)])
def test_every_cache_of_keys_is_taken_once(model_path, family, layers):
    with device_of("fib4") as device, host_of(model_path(family), device) as host:
        logits_on(host, scenarios.prompt_then_decode)
        assert device.usage.layers == layers


@pytest.mark.parametrize("scenario", [scenarios.shift_then_save, scenarios.copy])
@pytest.mark.parametrize(
    ("family", "options", "cause"),
    [
        ("odd_heads", {}, "36"),
        ("top_k", {}, "chooses each query's keys"),
        ("mla", {"flash": False}, "flash attention"),
        ("llama", {"flash": False}, "flash attention"),
        ("llama", {"cache": "q8_0"}, "q8_0"),
    ],
)
def test_what_kvsift_cannot_take_runs_as_in_stock(model_path, family, options, cause, scenario):
    path = model_path(family)
    with device_of("fib4") as device, host_of(path, device, "streams", **options) as host:
        logits = logits_on(host, scenario)
        assert (device.usage.pages_sealed, device.failures) == (0, [])
        (notice,) = device.notices
    assert cause in notice
    assert_close(stock_logits(path, scenario, "streams", **options), logits, "f16")


@pytest.mark.parametrize("name", ["f16", "fib4"])
def test_heads_that_are_too_wide_run_as_in_stock(tmp_path, name):
    path = models.llama(head_dim=1088).save(tmp_path / "model.gguf")
    with device_of(name) as device, host_of(path, device) as host, host_of(path) as stock:
        assert_close(stock.append(TEXT[:70]), host.append(TEXT[:70]), "f16")
        assert (device.usage.layers, device.failures) == (0, [])
        (notice,) = device.notices
    assert "1088" in notice


FAULTS = {
    "lost page": lambda host: host.remove(0, 256, 320),
    "mask that shows another sequence": lambda host: host.copy(1, 0, 300, 364),
    "missed shift": lambda host: host.move(0, 320, -1, 100),
}


@pytest.mark.parametrize("family", [name for name in models.FAMILIES if name != "hybrid"])
def test_the_bounds_would_catch_a_fault(model_path, family):
    """Each fault is staged in stock, which cannot edit the middle of a hybrid's sequence."""
    with host_of(model_path(family), swa_full=True) as host:
        logits_on(host, lambda script: script.interleave(380, (0, 1)))
        state = host.save()
        right = logits_on(host, lambda script: script.prompt(40))
        for name, fault in FAULTS.items():
            host.restore(state)
            fault(host)
            wrong = logits_on(host, lambda script: script.prompt(40))
            assert divergences(right, wrong).mean() > 20 * BOUNDS["fib8"][0], name

"""Formats and budgets for each layer of kvsift.transformers.Cache, from lists and profiles."""

import copy

import pytest
import torch

import kvsift.transformers
from kvsift import Profile, ProfileLayer
from tests.python.models import logits_in_steps, model, prompt

LAYERS = [ProfileLayer(2, 32, "fib6", "fib2"), ProfileLayer(2, 32, "f16", "fib3", budget_share=0.1)]


def page_bytes(cache):
    return [layer.sealed_page_bytes for layer in cache.pool.layers]


def test_a_profile_and_its_file_equal_the_same_lists(tmp_path):
    Profile(LAYERS).save(tmp_path / "profile.json")
    lists = {"keys": ["fib6", "f16"], "values": ["fib2", "fib3"], "budget": [None, 0.1]}
    layers = [kvsift.Layer(2, 32, "fib6", "fib2"), kvsift.Layer(2, 32, "f16", "fib3", index=True)]
    expected = [layer.sealed_page_bytes for layer in kvsift.Cache(layers, max_tokens=64).layers]
    results = []
    for given in (lists, {"profile": Profile(LAYERS)}, {"profile": tmp_path / "profile.json"}):
        cache = kvsift.transformers.Cache(
            model("llama").config, keep_reports=True, always_sparse=True, **given
        )
        results.append(logits_in_steps(model("llama"), *prompt(601), [600, 601], cache))
        assert page_bytes(cache) == expected
        assert list(cache.reports) == [1]
        assert not cache.reports[1].dense.any()
    assert all(torch.equal(results[0], other) for other in results)


def test_an_argument_takes_the_place_of_the_profiles_choice():
    config = model("llama").config
    cache = kvsift.transformers.Cache(config, "fib4", budget=[None] * 2, profile=Profile(LAYERS))
    assert page_bytes(cache) == page_bytes(
        kvsift.transformers.Cache(config, None, ["fib2", "fib3"])
    )


@pytest.mark.parametrize(
    "name", ["org/tiny", "D:\\models\\Tiny\\", "hub/models--org--tiny/snapshots/12ab", ""]
)
def test_a_profile_fits_its_model_wherever_that_lies(name):
    config = copy.deepcopy(model("llama").config)
    config.name_or_path = name
    cache = kvsift.transformers.Cache(config, profile=Profile(LAYERS, model="org/tiny"))
    assert cache.pool.layers[1].index == "fib1"


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"profile": Profile(LAYERS[:1])}, "the profile has 1 layers, but the model has 2"),
        (
            {"profile": Profile([LAYERS[0], ProfileLayer(4, 32)])},
            "layer 1 has 4 heads.*but 2 heads",
        ),
        ({"profile": Profile([None, LAYERS[1]])}, "layer 0 has no cache in the profile"),
        ({"profile": Profile(LAYERS, model="org/tiny-chat")}, "'org/tiny-chat', but.*'org/tiny'"),
        ({"profile": "missing.json"}, "missing.json"),
        ({"profile": 3}, "profile"),
        ({"keys": ["fib4"]}, "keys has 1 entries"),
        ({"values": ["fib4", 4]}, "values"),
    ],
)
def test_what_does_not_fit(given, cause):
    config = copy.deepcopy(model("llama").config)
    config.name_or_path = "org/tiny"
    with pytest.raises(kvsift.Error, match=cause):
        logits_in_steps(model("llama"), *prompt(3), [3], kvsift.transformers.Cache(config, **given))

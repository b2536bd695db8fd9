"""kvsift.tune on tiny models. `make quality` holds it to its targets on real ones."""

import copy
import dataclasses
import functools
import itertools
import re

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

import kvsift.transformers
from kvsift import Profile, ProfileLayer
from kvsift.tune import OwnType, Report, Target, Trial, Tuner, plot, tune
from kvsift.tune._allocate import Part, allocations
from kvsift.tune._costs import Costs
from kvsift.tune._fit import uniform
from kvsift.tune._passage import Passage
from kvsift.tune._progress import Progress
from kvsift.tune._trial import compare, try_profile
from tests.python.models import logits_in_steps, model, prompt

FAMILIES = ["llama", "gemma2", "gpt_oss", "llama4_text", "gpt2"]
FAMILIES += ["deepseek_v3", "qwen3_5_text", "gemma4_text", "mimo_v2_flash"]
QUIET = Progress(False)
IDS = prompt(1024)[0][0]


@functools.cache
def lopsided():
    """Layer 0's attention hardly reaches the output."""
    runner = copy.deepcopy(model("llama", "sdpa"))
    runner.model.layers[0].self_attn.o_proj.weight.data *= 0.02
    return runner


@functools.cache
def tuner():
    return Tuner(lopsided(), IDS, verbose=False)


def bits_of(profile):
    return [int(name[3:]) for layer in profile.layers for name in (layer.keys, layer.values)]


def divergence(reference, logits):
    """In millinats."""
    p, q = reference.double().log_softmax(-1), logits.double().log_softmax(-1)
    return 1000 * (p.exp() * (p - q)).sum(-1).mean().item()


@pytest.mark.parametrize("family", FAMILIES)
@torch.no_grad()
def test_a_trial_is_what_decoding_with_the_profile_gives(family):
    runner, (ids, mask) = model(family), prompt(320)
    passage = Passage(runner, ids[0], 128, QUIET)
    profile = uniform(passage, "fib3")
    first = min(passage.layers)
    profile.layers[first] = dataclasses.replace(profile.layers[first], keys="fib2", values="fib2")
    trial = try_profile(passage, profile)

    cache = kvsift.transformers.Cache(runner.config, profile=profile, precision=None)
    logits = logits_in_steps(runner, ids, mask, range(192, 321), cache)[0, 192:]
    reference = model(family, "eager")(ids).logits[0, 192:]
    assert trial.millinats == pytest.approx(divergence(reference, logits), rel=0.05)
    agree = (reference.argmax(-1) == logits.argmax(-1)).float().mean().item()
    assert trial.top1 == pytest.approx(agree, abs=0.03)
    assert trial.cache_bytes == cache.bytes_used

    (span,) = passage.spans
    for log_probs in span.reference, span.predict(lambda _, call: call.differentiable()):
        torch.testing.assert_close(log_probs, reference.log_softmax(-1), atol=1e-3, rtol=0)


@pytest.mark.parametrize("family", FAMILIES)
@torch.no_grad()
def test_gradients_predict_the_divergence(family):
    passage = Passage(model(family), IDS[:512], 256, QUIET)
    profile, costs = uniform(passage, "fib4"), Costs(passage, QUIET)
    estimate = sum(1000 * costs.kl(index, profile.layers[index]) for index in passage.layers)
    assert estimate == pytest.approx(try_profile(passage, profile).millinats, rel=0.3)


@pytest.mark.parametrize("mean", [2, 2.4, 3, 4.5, 6])
def test_the_allocation_is_near_the_best_within_its_mean(mean):
    sensitivities = (1, 300), (1, 1), (2, 20), (0.5, 7), (1, 50)
    parts = [Part(w, {bits: s / 4**bits for bits in range(2, 7)}) for w, s in sensitivities]

    def fits(rates):
        return (
            sum(part.weight * (rate - mean) for part, rate in zip(parts, rates, strict=True)) <= 0
        )

    def cost(rates):
        return sum(part.costs[rate] for part, rate in zip(parts, rates, strict=True))

    *_, chosen = allocations(parts, mean)
    assert fits(chosen)
    assert cost(chosen) <= 1.1 * min(
        map(cost, filter(fits, itertools.product(range(2, 7), repeat=5)))
    )


def test_bits_go_where_they_matter():
    target = Target()
    profile = tuner().fit(target)
    assert bits_of(profile) == [2, 2, 4, 4]
    report = tuner().judge(profile, target)
    assert report.tuned.cache_bytes == report.uniform["fib3"].cache_bytes
    assert report.tuned.millinats < 0.5 * report.uniform["fib3"].millinats
    kls = [trial.millinats for trial in report.uniform.values()]
    assert kls == sorted(kls, reverse=True)
    assert bits_of(tuner().fit(Target(bits=8))) == [8] * 4


def test_the_held_out_text_has_no_part_in_the_fit(capsys):
    other = torch.cat([IDS[:512], IDS[:512].flip(0)])
    assert tune(lopsided(), other.tolist(), 3.5) == tuner().fit(Target(3.5))
    shown = capsys.readouterr()
    assert "100%" in shown.err
    assert "256 predictions in 512 tokens" in shown.out
    assert str(tuner().judge(tuner().fit(Target(3.5)), Target()))[:200] != shown.out[:200]


def test_a_kl_target_is_met_with_no_bits_to_spare():
    for millinats in (0.3, 5):
        target = Target(kl=millinats)
        profile = tuner().fit(target)
        report = tuner().judge(profile, target)
        assert millinats / 4 < report.tuned.millinats <= millinats
        assert f"meets the target of {millinats}" in report.verdict
    with pytest.raises(
        kvsift.Error, match="1e-07 millinats cannot be met: the widest formats give"
    ):
        tuner().fit(Target(kl=1e-7))


def test_a_budget_goes_where_it_matters(tmp_path):
    longer, target = Tuner(lopsided(), prompt(2048)[0], verbose=False), Target(8, budget=0.5)
    profile = longer.fit(target)
    assert [layer.budget_share for layer in profile.layers] == [0.25, 0.75]
    report = longer.judge(profile, target)
    alike = report.sparse["fib8 reading 50%"]
    assert report.uniform["fib8"].millinats < report.tuned.millinats < alike.millinats / 2
    plot(report, tmp_path / "plot.svg")
    assert "Budget (%)" in (tmp_path / "plot.svg").read_text()
    with pytest.raises(kvsift.Error, match=r"budget of 0\.05 cannot be measured on 512 tokens"):
        tuner().fit(Target(budget=0.05))


def test_bf16_weights_hide_nothing_and_are_left_as_they_were():
    narrow = copy.deepcopy(lopsided()).bfloat16().train()
    narrow.lm_head.requires_grad_(False)
    before = copy.deepcopy(narrow)
    reports = []
    for runner in narrow, copy.deepcopy(narrow).float():
        with torch.inference_mode(), torch.autocast("cpu", enabled=runner is narrow):
            own = Tuner(runner, IDS[:512], verbose=False)
            reports.append(own.judge(own.fit(Target(6)), Target(6)))
    noisy, clean = reports
    assert (noisy.profile, noisy.tuned.millinats) == (clean.profile, clean.tuned.millinats)
    assert noisy.uniform["fib8"].millinats < noisy.own_type.millinats / 10
    assert "bfloat16 noise" in str(noisy)
    assert clean.own_type.millinats == 0

    assert all(module.training for module in narrow.modules())
    assert narrow.config._attn_implementation == "sdpa"
    for now, was in zip(narrow.parameters(), before.parameters(), strict=True):
        assert (now.dtype, now.requires_grad, now.grad) == (was.dtype, was.requires_grad, None)
        assert torch.equal(now, was)


@pytest.mark.parametrize(
    ("millinats", "target", "words"),
    [
        (1, None, "Safe: it changes predictions less than the model's own bfloat16"),
        (3, None, "Safe: it hardly .* fib3, it has 0.30 times the KL at 1.00 times the size"),
        (8, 2, "Usable: .* misses the target of 2 millinats"),
        (float("nan"), 2, "Not safe: .* misses"),
        (30, None, "Not safe: .* fib3 is as good and no larger"),
    ],
)
def test_the_verdict(millinats, target, words):
    peers = {"fib3": Trial(10, 1, 300, 0), "fib4": Trial(2, 1, 400, 0)}
    own = OwnType("bfloat16", 1.5, 1, 0)
    report = Report(Profile([]), Trial(millinats, 1, 300, 0), peers, {}, own, 512, 256, target)
    assert re.match(words, report.verdict)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"bits": 1.5}, r"1\.5 bits cannot be met: the formats run from fib2 to fib8"),
        ({"bits": 9}, "9 bits cannot be met"),
        ({"bits": float("nan")}, "bits is nan"),
        ({"bits": "3"}, "bits has type str"),
        ({"bits": 3, "kl": 2}, "both given"),
        ({"kl": -1}, "kl is -1, but must be above 0"),
        ({"budget": 5}, "budget is 5, but must be a share"),
        ({"tokens": 100}, "tokens is 100, but must be at least 256"),
        ({"text": IDS[:511]}, "too short: it has 511 tokens, and needs 512"),
        ({"text": []}, "too short: it has 0 tokens"),
        ({"text": IDS[:300].repeat(4)}, "100% of the text to judge on repeats the 576 tokens"),
        ({"text": IDS + 50}, "token id .*, but the model's are 0 to 96"),
        ({"text": IDS.view(2, -1)}, r"shape \(2, 512\)"),
        ({"text": {"ids": IDS}}, "text has type dict"),
        ({"text": None}, "no tokenizer"),
        ({"model": 3}, "model has type int"),
        ({"model": lopsided().model}, "LlamaModel predicts no tokens"),
    ],
)
def test_bad_input_is_explained(arguments, message):
    with pytest.raises(kvsift.Error, match=message):
        tune(**{"model": lopsided(), "text": IDS} | arguments)


def test_nan_predictions_are_not_taken_for_agreement():
    reference = torch.tensor([[0, 1, -torch.inf]]).log_softmax(-1)
    assert compare(reference, reference).tolist() == [[0, 1]]
    assert compare(reference, reference * torch.nan)[0, 0].isnan()


@pytest.mark.parametrize(
    ("family", "for_inference", "message"),
    [
        ("bloom", False, "BloomForCausalLM has its own attention"),
        ("mistral", False, "every layer has a window"),
        ("mistral", True, "outside torch.inference_mode"),
    ],
)
def test_a_model_that_cannot_be_fitted_is_explained_and_unchanged(family, for_inference, message):
    sizes = {"hidden_size": 64, "intermediate_size": 64, "vocab_size": 97, "sliding_window": 300}
    config = AutoConfig.for_model(family, num_hidden_layers=1, num_attention_heads=8, **sizes)
    with torch.inference_mode(for_inference):
        runner = AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    with pytest.raises(kvsift.Error, match=message):
        tune(runner, IDS, budget=0.5, verbose=False)
    assert runner.config._attn_implementation == "eager"
    assert all(parameter.requires_grad for parameter in runner.parameters())


def test_another_models_profile_is_not_judged():
    with pytest.raises(kvsift.Error, match=r"layer 0 has 8 heads .* in the profile"):
        tuner().judge(Profile([ProfileLayer(8, 128)] * 2), Target())

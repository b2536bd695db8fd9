"""The quality tool's shortcuts give what decoding token by token does."""

import copy
import itertools
import types

import pytest
import torch

import kvsift
from tests.python.models import cache_for, logits_in_steps, model, prompt
from tests.python.reference import KERNEL_ERROR, attention, qkv, relative_error
from tests.quality import (
    experiment,
    methods,
    plan,
    released,
    report,
    retrieval,
    sparse_methods,
    tuned,
    workloads,
)


@pytest.mark.parametrize("family", ["llama", "gpt2"])
@pytest.mark.parametrize("name", ["f32", "fib2"])
def test_a_layer_at_a_time_equals_a_token_at_a_time(family, name):
    ids, mask = prompt(330)
    cache = cache_for(family, name)
    stepped = logits_in_steps(model(family), ids, mask, range(310, 331), cache)[0, 310:]
    runner = copy.deepcopy(model(family, "eager"))
    method = methods.Uncompressed() if name == "f32" else methods.Kvsift(name, name)
    past = experiment.prefill(runner, ids[0, :310])
    log_probs, held = experiment.decode(runner, past, ids[0, 310:], method, seed=0)
    # A last bit can change a code, so a compressed format is held to the kernels' bound.
    bound = KERNEL_ERROR["f32" if name == "f32" else "fib4"]
    assert relative_error(log_probs, stepped.log_softmax(-1)) < bound
    assert name == "f32" or held == cache.bytes_used


def test_the_baseline_keeps_in_16_bits_what_the_real_cache_does():
    q, k, v = (torch.from_numpy(x) for x in qkv(0, 330))
    rotation = methods.hadamard_rotation(64, seed=0)
    coarse = [methods.round_blocks(x @ rotation, 4) @ rotation.T for x in (k, v)]
    sequence = kvsift.Cache(1, 2, 64, 330).sequence()
    sequence.append(0, k[:250], v[:250])
    expected = []
    for t in range(250, 330):
        sealed = torch.zeros(330, 1, 1, dtype=torch.bool)
        sealed[:t, 0, 0] = (torch.from_numpy(sequence.read(0)[0]) != k[:t].half()).any(dim=(1, 2))
        seen = (c.where(sealed, x.half())[: t + 1] for c, x in zip(coarse, (k, v), strict=True))
        expected.append(attention(q[t : t + 1], *seen)[0][0])
        sequence.append(0, k[t : t + 1], v[t : t + 1])
    layer = methods.LayerInputs(q[250:], k, v, scale=1 / 8)
    output, held = methods.RotatedBlocks(4, pages=True).run(layer, seed=0)
    assert relative_error(output, expected) < KERNEL_ERROR["f32"]
    assert held == 2 * 2 * (192 * 36 + 138 * 128)


def test_block_rounding():
    block = torch.tensor([8.0, -8.0, 2.4, -2.6] + [0.0] * 28)
    assert methods.round_blocks(block, 4)[:5].tolist() == [8, -7, 2, -3, 0]
    assert methods.round_blocks(block, 5)[:5].tolist() == [8, -7.5, 2.5, -2.5, 0]
    assert methods.round_blocks(block * 127 / 8, 8)[:5].tolist() == [127, -127, 38, -41, 0]
    assert not methods.round_blocks(torch.zeros(32), 4).any()


def test_measures():
    p, q = torch.tensor([[0.6, 0.4], [0.9, 0.1]]), torch.tensor([[0.25, 0.75], [0.5, 0.5]])
    measures = experiment.compare(p.log(), q.log(), targets=torch.tensor([0, 1]))
    kl = (p * (p / q).log()).sum().item() / 2
    assert measures == pytest.approx({"kl": kl, "top1": 0.5, "perplexity": 8**0.5})


def test_the_exact_top_k_baseline_reads_its_budget_and_the_unsealed_tokens():
    q, k, v = (torch.from_numpy(x) for x in qkv(0, 1040))
    layer = methods.LayerInputs(q[1000:], k, v, scale=1 / 8)
    output, _ = sparse_methods.ExactTopK(0.3).run(layer, seed=0)
    for t, head in itertools.product(range(1000, 1040), range(2)):
        group = slice(2 * head, 2 * head + 2)
        weights = (q[t, group] @ k[: t + 1, head].T / 8).softmax(-1).sum(0)
        end = (t // 64 - 1) * 64
        best = 64 + weights[64:end].topk(int(0.3 * (t + 1) + 0.5)).indices
        read = [*range(64), *best.tolist(), *range(end, t + 1)]
        expected, _ = attention(q[None, t, group], k[read, head, None], v[read, head, None])
        assert relative_error(output[None, t - 1000, group], expected) < KERNEL_ERROR["f32"]


def test_a_sparse_row_uses_its_budget_and_counts_its_index():
    q, k, v = (torch.from_numpy(x) for x in qkv(0, 1010))
    layer = methods.LayerInputs(q[1000:], k, v, scale=1 / 8)
    dense, dense_bytes = methods.Kvsift("fib4", "fib4").run(layer, seed=0)
    (whole, held), (part, _) = (
        sparse_methods.Sparse("fib4", "fib4", share, "fib1").run(layer, seed=0)
        for share in (1.0, 0.3)
    )
    assert torch.equal(whole, dense)
    assert relative_error(part, dense) > 0.1
    assert held - dense_bytes == 13 * 64 * 2 * (8 + 2)  # Pages, tokens, heads, codes and a scale.


@pytest.mark.parametrize("queries", [1, 4, 16])
def test_steps_of_several_tokens_with_stretched_keys_are_still_the_same_model(queries):
    q, k, v = (torch.from_numpy(x) for x in qkv(0, 330))
    layer = methods.LayerInputs(q[300:], k, v, scale=1 / 8)
    whole = sparse_methods.Sparse("f32", "f32", 1.0, queries=queries)
    output, _ = methods.Stretched(whole, 30).run(layer, seed=0)
    expected, _ = methods.Uncompressed().run(layer, seed=0)
    assert relative_error(output, expected) < KERNEL_ERROR["f32"]


def test_a_threshold_is_a_geometric_mean_over_the_runs_that_both_sides_have():
    def runs(*by_workload):
        return {
            text.name: {plan.FIB4.name: [{"kl": kl} for kl in kls]}
            for text, kls in zip(workloads.TEXTS, by_workload, strict=False)
        }

    (verdict,) = report.judge(runs([2, 4], [3], [100]), released=runs([1, 1, 1], [3]))
    assert verdict["kl_ratio"] == pytest.approx(2)
    assert (verdict["runs"], verdict["runs_wanted"], verdict["met"]) == (3, 12, False)


def test_the_first_releases_figures_cover_their_thresholds():
    recorded = released.recorded()
    for threshold in plan.THRESHOLDS:
        for workload in threshold.workloads:
            if threshold.baseline is None and workload.text == workloads.PROSE:
                assert len(recorded[workload.name][threshold.method.name]) == threshold.seeds


def test_a_fitted_profile_gives_each_layer_its_settings():
    ids, mask = prompt(330)
    formats = {"keys": ["fib2", "fib5"], "values": ["fib4", "fib3"]}
    cache = kvsift.transformers.Cache(model("llama").config, precision=None, **formats)
    stepped = logits_in_steps(model("llama"), ids, mask, range(310, 331), cache)[0, 310:]
    runner = copy.deepcopy(model("llama", "eager"))
    method = tuned.ByLayer([("fib2", "fib4", None), ("fib5", "fib3", None)])
    past = experiment.prefill(runner, ids[0, :310])
    log_probs, held = experiment.decode(runner, past, ids[0, 310:], method, seed=0)
    assert relative_error(log_probs, stepped.log_softmax(-1)) < KERNEL_ERROR["fib4"]
    assert held == cache.bytes_used


def test_a_key_is_recalled_only_if_all_of_its_answer_is():
    def characters(text, verbose):
        return types.SimpleNamespace(input_ids=list(text.encode()))

    haystack = retrieval.build(characters, "." * 4000, 4000)
    text = bytes(haystack.ids.tolist()).decode()
    depths = [text.index(text[answer]) / len(text) for answer in haystack.answers]
    assert len(text) == 4000
    assert depths == pytest.approx(retrieval.DEPTHS, abs=0.01)
    predictions = torch.nn.functional.one_hot(haystack.ids[haystack.context :]).float()
    predictions[haystack.answers[3].stop - 1 - haystack.context, 0] = 2
    recalled = haystack.recalled(predictions)
    assert recalled == [True, True, True, False, True]
    rows = {method.name: recalled for method in retrieval.METHODS}
    assert retrieval.is_met(rows)
    assert not retrieval.is_met(rows | {"float32": [True] * 5})

"""kvsift.transformers with a budget."""

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import kvsift.transformers
from tests.python.models import cache_for, logits_in_steps, model, prompt

STOPS = (600, 700, 701, 704)  # Two chunks of prefill, a decode step and a speculative one.


def logits(family, cache, padding=(0, 30), stops=STOPS):
    return logits_in_steps(model(family), *prompt(STOPS[-1], padding), stops, cache)


@pytest.mark.parametrize("family", ["llama", "gemma2", "gpt_oss"])
def test_a_budget_that_covers_everything_changes_nothing(family):
    expected = logits(family, cache_for(family, "fib4"))
    assert torch.equal(logits(family, cache_for(family, "fib4", budget=1.0)), expected)


@pytest.mark.parametrize("padding", [(0,), (0, 30)], ids=str)
def test_prefill_is_dense_and_the_seed_and_rule_decide_the_rest(padding):
    def sparse(**options):
        return logits(
            "llama", cache_for("llama", budget=64, always_sparse=True, **options), padding
        )

    unbudgeted = logits("llama", cache_for("llama", budget=1.0), padding)
    first = sparse(seed=1)
    assert torch.equal(first[:, :700], unbudgeted[:, :700])
    assert torch.equal(first, sparse(seed=1, keep_reports=True))
    for other in (unbudgeted, sparse(seed=2), sparse(seed=1, rule="top_k")):
        assert not torch.equal(first[:, 700:], other[:, 700:])


@pytest.mark.parametrize(("budget", "drawn"), [([None, 40], {1: 40}), ((0.5, 9), {0: 351, 1: 9})])
def test_each_layer_can_have_its_own_budget(budget, drawn):
    options = {"index": "fib2", "always_sparse": True, "keep_reports": True}
    cache = cache_for("llama", "fib4", budget=budget, **options)
    logits("llama", cache, (0,), (701, 702))
    assert [info.index for info in cache.pool.layers] == [own and "fib2" for own in budget]
    unsealed = 702 - len(cache.sequences[0].index(1).coded)
    read = {layer: int(report.tokens_read.max()) for layer, report in cache.reports.items()}
    assert read == pytest.approx({layer: unsealed + n for layer, n in drawn.items()}, abs=1)


def test_a_real_model_finds_a_pass_key_in_its_longest_context_with_a_5_percent_budget():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    tokenizer = AutoTokenizer.from_pretrained(name)
    runner = AutoModelForCausalLM.from_pretrained(
        name, attn_implementation="kvsift", dtype=torch.float32
    )
    filler, fact, question, answer = tokenizer(
        [
            " The grass is green. The sky is blue. The sun is yellow.",
            " The pass key is 71432. Remember it. 71432 is the pass key.",
            " What is the pass key? The pass key is",
            " 71432",
        ]
    ).input_ids
    tokens = runner.config.max_position_embeddings
    repeats, spare = divmod(tokens - len(fact + question + answer), len(filler))
    before = filler[len(filler) - spare :] + filler * (repeats // 2)
    context = before + fact + filler * (repeats - repeats // 2)
    cache = kvsift.transformers.Cache(
        runner.config, budget=0.05, always_sparse=True, keep_reports=True
    )
    with torch.no_grad():  # The dense prefill never sees the question.
        for chunk in torch.tensor([context]).split(1024, dim=1):
            runner.base_model(chunk, past_key_values=cache)
    sealed = cache.sequences[0].index(0).coded
    assert sealed.start <= len(before) < len(before + fact) <= sealed.stop

    reports = []
    runner.register_forward_hook(lambda *_: reports.extend(cache.reports.values()))
    ids = torch.tensor([context + question])
    output = runner.generate(ids, past_key_values=cache, max_length=tokens, do_sample=False)
    assert output[0, ids.shape[1] :].tolist() == answer
    assert len(reports) == len(answer) * runner.config.num_hidden_layers
    assert not any(report.dense.any() for report in reports)
    for report in reports:  # A budget for each query, and the 16-bit pages.
        queries = len(report.tokens_read)
        assert report.tokens_read.max() <= queries * 0.05 * tokens + 4 * kvsift.PAGE_TOKENS

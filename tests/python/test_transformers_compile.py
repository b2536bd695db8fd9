"""kvsift.transformers under torch.compile."""

import copy
import gc

import pytest
import torch
import transformers
from torch._dynamo.testing import CompileCounterWithBackend

import kvsift
from kvsift.transformers import _handles
from tests.python.models import cache_for, logits_in_steps, model, prompt


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def compiled(function, backend="eager", fullgraph=True):
    counter = CompileCounterWithBackend(backend)
    return torch.compile(function, backend=counter, fullgraph=fullgraph), counter


def decode(runner, family, cache, start, stop, padding=(0,)):
    """The prompt is not compiled."""
    ids, mask = prompt(stop, padding)
    logits_in_steps(model(family), ids, mask, [start], cache)

    def step(new, past_key_values, **tensors):  # As generate() does, since graphs assume strides.
        new, *others = (torch.tensor(given.tolist()) for given in (new, *tensors.values()))
        named = dict(zip(tensors, others, strict=True))
        return runner(new, past_key_values=past_key_values, **named)

    return logits_in_steps(step, ids, mask, range(start + 1, stop + 1), cache)


@pytest.mark.parametrize(
    ("family", "padding", "backend"),
    [
        ("llama", (0,), "aot_eager"),
        ("gpt_oss", (0, 7), "eager"),  # A window, sinks and padding.
        ("llama4_text", (3, 0), "eager"),  # Chunks, whose mask the graph builds.
    ],
)
def test_two_whole_graphs_serve_every_step_of_every_cache(family, padding, backend):
    runner, counter = compiled(model(family), backend)
    for start, stop in ((253, 260), (8, 12)):  # The first seals a page.
        ours, theirs = cache_for(family, "fib4"), cache_for(family, "fib4")
        expected = decode(model(family), family, theirs, start, stop, padding)
        logits = decode(runner, family, ours, start, stop, padding)
        torch.testing.assert_close(logits, expected, atol=1e-4, rtol=0)
        assert ours.get_seq_length() == ours.sequences[-1].length(1) + padding[-1] == stop
    assert counter.frame_count == 2  # For the first length, and for any.


@pytest.mark.parametrize("stock", ["dynamic", "static"])
def test_a_stock_cache_compiles_too(stock):
    def cache():
        if stock == "dynamic":
            return transformers.DynamicCache()
        return transformers.StaticCache(model("llama").config, max_cache_len=32)

    runner, counter = compiled(model("llama"))
    expected = decode(model("llama", "eager"), "llama", cache(), 20, 25, (0, 4))
    logits = decode(runner, "llama", cache(), 20, 25, (0, 4))
    torch.testing.assert_close(logits, expected, atol=1e-4, rtol=0)
    assert counter.frame_count <= 2


def test_generate_compiles_its_prompt_and_its_beams(monkeypatch):
    (ids, mask), runner = prompt(20, (0, 3)), model("llama")
    options = {"attention_mask": mask, "max_new_tokens": 5, "num_beams": 2}
    expected = model("llama", "eager").generate(ids, **options)
    monkeypatch.setattr(runner, "forward", compiled(runner.forward)[0])
    assert torch.equal(
        runner.generate(ids, past_key_values=cache_for("llama"), **options), expected
    )


@pytest.mark.parametrize("part", ["layers", "all but the layers"])
def test_a_mask_crosses_the_edge_of_a_graph(monkeypatch, part):
    expected = decode(model("llama"), "llama", cache_for("llama"), 20, 24, (0, 4))
    inside = copy.deepcopy(model("llama"))
    for layer in inside.model.layers:
        if part == "layers":
            layer.forward = compiled(layer.forward)[0]
        else:
            layer.forward = torch.compiler.disable(layer.forward)
    if part != "layers":
        inside.model.forward = compiled(inside.model.forward, fullgraph=False)[0]
    logits = decode(inside, "llama", cache_for("llama"), 20, 24, (0, 4))
    torch.testing.assert_close(logits, expected, atol=1e-4, rtol=0)


@torch.no_grad()
def test_one_graph_takes_two_steps_of_a_copy_and_keeps_no_mask():
    def two_steps(ids, cache):
        llama(ids[:, 8:9], past_key_values=cache)  # Its output is unused.
        return llama(ids[:, 9:], past_key_values=cache).logits, cache.get_seq_length()

    (ids, _), llama, start = prompt(10), model("llama"), cache_for("llama")
    llama(ids[:, :8], past_key_values=start)
    twin, runner = copy.copy(start), compiled(two_steps, "aot_eager")[0]
    gc.collect()
    before = len(_handles._objects)
    logits, length = runner(ids, twin)
    torch.testing.assert_close(
        logits, model("llama", "eager")(ids).logits[:, 9:], atol=1e-4, rtol=0
    )
    assert (length, twin.sequences[0].length(1), start.sequences[0].length(1)) == (10, 10, 8)
    assert len(_handles._objects) <= before


def test_errors_come_through_a_graph():
    (ids, _), runner = prompt(6), compiled(model("llama"), "aot_eager")[0]
    logits = runner(ids, past_key_values=cache_for("llama")).logits
    with pytest.raises(kvsift.Error, match="no backward pass"):
        logits.sum().backward()
    with pytest.raises(kvsift.Error, match="budget") as raised:
        runner(ids, past_key_values=cache_for("llama", budget_bytes=4096))
    assert raised.value.code == kvsift.Code.RESOURCE_EXHAUSTED


def test_the_fake_kernel_describes_the_real_one():
    q, k, v = torch.randn(1, 4, 3, 32), torch.randn(2, 2, 9, 32), torch.randn(2, 2, 9, 16)
    arguments = q, k, v, torch.rand(2, 1, 3, 9) > 0.3, 0.2, 2.0, None, None, 0
    expected = kvsift.attention(
        *(states.expand(2, -1, -1, -1).transpose(1, 2) for states in (q, k, v)),
        mask=arguments[3], scale=0.2, softcap=2.0,
    )  # fmt: skip
    assert torch.equal(torch.ops.kvsift.attend(*arguments), expected)
    torch.library.opcheck(torch.ops.kvsift.attend.default, arguments)

"""kvsift.transformers under masks other than a left-padded causal one, against eager attention."""

import copy

import pytest
import torch
from transformers import AutoConfig, AutoModel, DynamicCache

import kvsift.transformers
from tests.python.models import cache_for, logits_in_steps, model, prompt
from tests.python.reference import KERNEL_ERROR, ancestry, relative_error

both_caches = pytest.mark.parametrize(
    "new_cache",
    [cache_for, lambda family: DynamicCache(config=model(family).config)],
    ids=["kvsift", "stock"],
)
LOWEST = torch.finfo(torch.float32).min


@pytest.fixture(autouse=True)
def _no_gradients():
    with torch.no_grad():
        yield


def assert_close(actual, expected):
    assert relative_error(actual, expected) < KERNEL_ERROR["f32"]


def additive(visible):
    return torch.where(visible, 0, LOWEST)


@both_caches
@pytest.mark.parametrize("family", ["llama", "mistral", "gemma2", "gpt_oss", "llama4_text"])
def test_padding_between_tokens_and_on_the_right(new_cache, family):
    ids, mask = prompt(400, (0, 30, 0))
    mask[1] *= ids[1] % 5 != 0
    mask[2, 350:] = 0
    logits = logits_in_steps(model(family), ids, mask, [20, 330, 331, 400], new_cache(family))
    expected = logits_in_steps(model(family, "eager"), ids, mask, [400], DynamicCache())
    assert_close(logits[mask == 1], expected[mask == 1])


@pytest.mark.parametrize("family", ["llama", "gemma2"])
def test_packed_sequences(family):
    ids, _ = prompt(300)
    positions = torch.cat([torch.arange(250), torch.arange(50)])[None]
    logits = model(family)(ids, position_ids=positions, use_cache=False).logits
    apart = [model(family, "eager")(part).logits for part in ids.split(250, dim=1)]
    assert_close(logits, torch.cat(apart, dim=1))


@both_caches
def test_a_bidirectional_decoder(new_cache):
    ids, mask = prompt(90, (0, 20))
    given = {"attention_mask": mask, "is_causal": False}
    logits = model("llama")(ids, past_key_values=new_cache("llama"), **given).logits
    assert_close(logits[mask == 1], model("llama", "eager")(ids, **given).logits[mask == 1])


@both_caches
@pytest.mark.parametrize("convert", [additive, torch.clone], ids=["additive", "bool"])
@pytest.mark.parametrize("padding", [(0, 0), (0, 9)], ids=str)
def test_a_4d_tree_mask_after_a_prefill_and_then_a_plain_step(new_cache, convert, padding):
    ids, mask = prompt(76, padding)
    tree = torch.from_numpy(ancestry([-1, 0, 0, 1, 2]))
    visible = (
        torch.cat([mask[:, None, None, :70].expand(2, 1, 5, 70), tree.expand(2, 1, 5, 5)], 3) > 0
    )
    positions = mask[:, :70].sum(1, keepdim=True) + tree.sum(1) - 1

    def run(runner, cache, tree_mask):
        logits_in_steps(runner, ids, mask, [70], cache)
        step = {"attention_mask": tree_mask, "position_ids": positions, "past_key_values": cache}
        drafts = runner(ids[:, 70:75], **step).logits
        cache.crop(-3)
        return torch.cat([drafts, logits_in_steps(runner, ids, mask, [76], cache)], dim=1)

    expected = run(model("llama", "eager"), DynamicCache(), additive(visible))
    assert_close(run(model("llama"), new_cache("llama"), convert(visible)), expected)


@both_caches
def test_a_4d_bias_for_each_head(new_cache):
    ids, _ = prompt(80, (0, 0))
    bias = torch.randn(1, 4, 80, 80, generator=torch.Generator().manual_seed(0))
    logits = model("gemma2")(ids, attention_mask=bias, past_key_values=new_cache("gemma2")).logits
    assert_close(logits, model("gemma2", "eager")(ids, attention_mask=bias).logits)


def test_a_4d_mask_cannot_show_what_the_cache_lacks():
    cache = cache_for("mistral")
    ids, mask = prompt(251, (9,))
    logits_in_steps(model("mistral"), ids, mask, [250], cache)
    for shown, cause in ((251, "shows padding"), (201, "beyond its cache's window")):
        visible = (torch.arange(251) >= 251 - shown).view(1, 1, 1, -1)
        with pytest.raises(kvsift.Error, match=cause):
            model("mistral")(ids[:, 250:], attention_mask=visible, past_key_values=cache)
    with pytest.raises(kvsift.Error, match=r"must end in \(1, 251\)"):
        model("mistral")(ids[:, 250:], attention_mask=visible[..., 1:], past_key_values=cache)
    assert cache.get_seq_length() == 250


_SMALL = {"vocab_size": 97, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
_ENCODER = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
_ENCODER |= {"intermediate_size": 64, "initializer_range": 0.2}
_BART = {"d_model": 64, "encoder_layers": 1, "decoder_layers": 1, "init_std": 0.2}
_BART |= {f"{side}_attention_heads": 2 for side in ("encoder", "decoder")}
_IDS, _RIGHT_PADDED = prompt(90, (0, 0))[0], prompt(90, (0, 20))[1].flip(1)
_TEXT = {"input_ids": _IDS, "attention_mask": _RIGHT_PADDED}


@pytest.mark.parametrize(
    ("family", "settings", "inputs"),
    [
        ("bert", _SMALL | _ENCODER, _TEXT),
        ("modernbert", _SMALL | _ENCODER | {"local_attention": 16}, {"input_ids": _IDS}),
        ("bart", _SMALL | _BART, _TEXT | {"decoder_input_ids": _IDS[:, :7]}),
        (
            "clip_vision_model",
            _ENCODER | {"image_size": 32, "patch_size": 4},
            {"pixel_values": torch.arange(3072.0).view(1, 3, 32, 32).sin()},
        ),
    ],
    ids=["bert", "modernbert", "bart", "clip"],
)
def test_encoders_and_cross_attention(family, settings, inputs):
    outputs = []
    for attention in ("kvsift", "eager"):
        torch.manual_seed(0)
        config = AutoConfig.for_model(family, **copy.deepcopy(settings))
        runner = AutoModel.from_config(config, attn_implementation=attention).eval()
        outputs.append(runner(**inputs).last_hidden_state)
    assert_close(*outputs)

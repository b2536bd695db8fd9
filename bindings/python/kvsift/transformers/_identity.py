"""Tells whether keys and values belong to a model."""

import collections
import hashlib
import json
import re
import sys
from types import FrameType
from typing import Any

import torch
import transformers

from kvsift import Code, Error

_SAMPLES = 256  # Of each weight.
_ADAPTER_SETTINGS = ("_active_adapter", "_disable_adapters", "scaling")  # Of PEFT's layers.
# Fields of a config that do not change what a model caches.
_UNRELATED = re.compile(
    r"_.*|.*_token_id|output_.*|.*dtype|.*drop(out)?(_prob)?|.*2(id|label)|architectures|auto_map"
    r"|initializer_range|problem_type|return_dict|transformers.*|use_cache|cache_implementation"
)


def running_model() -> transformers.PreTrainedModel | None:
    """The decoder that is in a forward pass on this thread. transformers shows it to no cache."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_code.co_name in ("forward", "_call_impl"):
            model = frame.f_locals.get("self")
            model = getattr(model, "_orig_mod", model)  # What torch.compile() has wrapped.
            if isinstance(model, transformers.PreTrainedModel):
                decoder = model.get_decoder()  # A compiled pass has only the outermost frame.
                return decoder if isinstance(decoder, transformers.PreTrainedModel) else model
        frame = frame.f_back
    return None


def fingerprint(model: torch.nn.Module) -> str:
    """Hashes a sample of each weight, rounded to bf16, and which adapters are on."""
    digest, samples = hashlib.sha256(), collections.defaultdict(list)
    for module in model.modules():
        for name, given in (module._parameters | module._buffers).items():  # GPTQ's are buffers.
            if given is None or name in module._non_persistent_buffers_set:
                continue
            weight = given.data
            # An offloaded weight has no values here, and a sharded or packed one cannot be sliced.
            if not weight.is_meta and not hasattr(weight, "__tensor_flatten__"):
                sample = weight.reshape(-1)[:: weight.numel() // _SAMPLES | 1]
                samples[weight.device].append(sample.to(torch.bfloat16))
        if _is_adapted(module):
            digest.update(repr([vars(module).get(name) for name in _ADAPTER_SETTINGS]).encode())
    for own in samples.values():
        digest.update(torch.cat(own).cpu().view(torch.int16).numpy().tobytes())
    return digest.hexdigest()


def has_adapters_by_row(model: torch.nn.Module) -> bool:
    """PEFT gives a call's `adapter_names` to its layers through hooks."""
    return any(_is_adapted(module) and module._forward_pre_hooks for module in model.modules())


def _is_adapted(module: torch.nn.Module) -> bool:
    return "_active_adapter" in vars(module)


def same_name(a: str | None, b: str | None) -> bool:
    """A model is the same on the hub, in the hub's cache and in a folder of its name."""
    names = {_short_name(name or "") for name in (a, b)}
    return len(names - {"", ".", ".."}) < 2  # Those name no model.


def _short_name(name_or_path: str) -> str:
    snapshot = re.search(r"--([^/\\]+?)[/\\]snapshots[/\\]", name_or_path)
    parts = re.split(r"--|[/\\]", snapshot[1] if snapshot else name_or_path.rstrip("/\\"))
    return parts[-1].casefold()


def describe_config(config: transformers.PreTrainedConfig) -> dict[str, Any]:
    text: Any = config.get_text_config(decoder=True)
    fields = json.loads(text.to_json_string(use_diff=False))
    kept = {name: value for name, value in fields.items() if not _UNRELATED.fullmatch(name)}
    return {"name": config.name_or_path or "", "fields": kept}


def check_config(saved: dict[str, Any], config: transformers.PreTrainedConfig) -> None:
    """`saved` is from describe_config(). Another release of transformers may have more fields."""
    ours = describe_config(config)
    if not same_name(saved["name"], ours["name"]):
        raise other_model(f"it is from {saved['name']!r}, and this is {ours['name']!r}")
    for name in ("model_type", *saved["fields"]):
        was = saved["fields"].get(name)
        if (now := ours["fields"].get(name, was)) != was:
            raise other_model(f"its {name} is {was!r}, and this one's is {now!r}")


def other_model(why: str) -> Error:
    return Error(f"the cache was saved with another model: {why}", Code.FAILED_PRECONDITION)

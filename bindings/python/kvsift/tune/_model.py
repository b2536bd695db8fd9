"""Loads a model, and sets it up to be measured."""

import contextlib
import inspect
import itertools
import os
import statistics
import time
from collections.abc import Iterator
from typing import Any

import torch
import transformers

from kvsift import Code, Error

_TIMED_STEPS = 8


def _load(kind: Any, what: str, name: str | os.PathLike[str], **options: Any) -> Any:
    """Calls `kind.from_pretrained`. `what` names the result in an error."""
    try:
        return kind.from_pretrained(name, **options)
    except (OSError, ValueError) as failure:
        raise Error(f'cannot load {what} of "{name}": {failure}', Code.NOT_FOUND) from None


@torch.inference_mode(False)
def load_model(name: str | os.PathLike[str], device: str) -> transformers.PreTrainedModel:
    """In the type that it was saved in."""
    try:
        place = torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, TypeError) as failure:
        raise Error(f"device is {device!r}, which PyTorch cannot use: {failure}") from None
    model: transformers.PreTrainedModel = _load(
        transformers.AutoModelForCausalLM, "the weights", name, dtype="auto"
    ).to(place)
    return model


def tokenizer_of(model: transformers.PreTrainedModel) -> Any:
    """The one that was saved with the model."""
    name = model.name_or_path
    tokenizer = _load(transformers.AutoTokenizer, "the tokenizer", name) if name else None
    # From a folder without its files, transformers makes one that has only special tokens.
    if tokenizer is None or len(tokenizer) <= len(tokenizer.all_special_ids):
        raise Error("the model has no tokenizer saved with it; give `tokenizer`, or token ids")
    return tokenizer


@contextlib.contextmanager
def on_kvsift(model: transformers.PreTrainedModel) -> Iterator[None]:
    """Runs the model for inference on kvsift's attention, and then leaves it as it was."""
    configs = {"": model.config} | {n: getattr(model.config, n) for n in model.config.sub_configs}
    attention = {name: c._attn_implementation for name, c in configs.items() if c is not None}
    training = [module for module in model.modules() if module.training]
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    try:
        model.eval().requires_grad_(False)
        model.set_attn_implementation("kvsift")
        if model.config.get_text_config(decoder=True)._attn_implementation != "kvsift":
            raise Error(
                f"{type(model).__name__} has its own attention, which kvsift cannot replace"
            )
        no_autocast = torch.autocast(model.device.type, enabled=False)
        with torch.inference_mode(False), torch.no_grad(), no_autocast:
            yield
    finally:
        model.set_attn_implementation(attention)
        for module in training:
            module.training = True
        for parameter in trained:
            parameter.requires_grad_()


@contextlib.contextmanager
def in_float32(model: transformers.PreTrainedModel) -> Iterator[None]:
    """Widens 16-bit weights for a while. Narrowing them again is exact.

    In 16 bits any change to the cache moves every later rounding, which hides a small error.
    """
    tensors = itertools.chain(model.parameters(), model.buffers())
    narrow = [(t, t.dtype) for t in tensors if t.dtype in (torch.float16, torch.bfloat16)]
    try:
        for tensor, _ in narrow:
            tensor.data = tensor.data.float()
        yield
    finally:
        for tensor, dtype in narrow:
            tensor.data = tensor.data.to(dtype)


def forward(model: torch.nn.Module, ids: torch.Tensor, cache: Any) -> Any:
    """Runs one row of tokens, and adds them to the cache."""
    takes = inspect.signature(model.forward).parameters  # transformers 5.27 renamed the argument.
    given = {"cache" if "cache" in takes else "past_key_values": cache}
    return model(input_ids=ids[None], use_cache=True, **given)


def predict(model: transformers.PreTrainedModel, ids: torch.Tensor, cache: Any) -> torch.Tensor:
    """Returns `[tokens, vocabulary]` log-probabilities."""
    logits: torch.Tensor = forward(model, ids, cache).logits[0]
    return logits.float().log_softmax(-1)


def median_seconds(step: Any) -> float:
    """Times `step()`, whose result is read so that a GPU is waited for."""
    times = []
    for _ in range(_TIMED_STEPS):
        start = time.perf_counter()
        step().sum().item()
        times.append(time.perf_counter() - start)
    return statistics.median(times)

"""Fits profiles to a model on one part of a text, and judges them on another."""

import dataclasses
import os
from typing import Any, TypeAlias

import torch
import transformers

import kvsift.transformers
from kvsift import Code, Error, Profile, _arguments
from kvsift.tune._fit import BITS, Fitter, check_budget, format_of, nearest_format, uniform
from kvsift.tune._model import (
    in_float32,
    load_model,
    median_seconds,
    on_kvsift,
    predict,
    tokenizer_of,
)
from kvsift.tune._passage import Passage
from kvsift.tune._progress import Progress
from kvsift.tune._report import OwnType, Report
from kvsift.tune._text import LEAST_TOKENS, Text, check_held_out, read_text, split_text
from kvsift.tune._trial import compare, try_profile

Model: TypeAlias = str | os.PathLike[str] | transformers.PreTrainedModel

DEFAULT_BITS = 3.0
DEFAULT_TOKENS = 2048
DEFAULT_SPARSE_TOKENS = 8192  # In fewer, the least read budget is most of a small share.
_FITTED_SPAN, _JUDGED_SPAN = 256, 128
_NOISE_TOKENS = 128


@dataclasses.dataclass(frozen=True)
class Target:
    """What a profile must meet. Give `bits` or `kl`; with neither, `bits` is 3.

    Attributes:
        bits: The most that the stored codes may have on average, counted as in "fib3": 2 to 8.
        kl: The most KL divergence, in millinats. The profile takes the fewest bits that meet it.
            It aims a quarter lower on the fitted text, since other texts often diverge more.
        budget: The mean read budget of the layers that have no window, as a share of the tokens;
            None for dense. It must come to at least 256 tokens of the measured context.
    """

    bits: float | None = None
    kl: float | None = None
    budget: float | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if _arguments.float_option(name, value) < 0:
                raise Error(f"{name} is {value}, but must be above 0")
        if self.bits is not None and self.kl is not None:
            raise Error("bits and kl are both given, but a profile can be fitted to only one")
        if self.bits is not None and not BITS[0] <= self.bits <= BITS[-1]:
            formats = f"{format_of(BITS[0])} to {format_of(BITS[-1])}"
            raise Error(
                f"a mean of {self.bits:g} bits cannot be met: the formats run from {formats}",
                Code.OUT_OF_RANGE,
            )
        if self.budget is not None and self.budget >= 1:
            raise Error(f"budget is {self.budget:g}, but must be a share below 1, such as 0.05")

    @property
    def default_tokens(self) -> int:
        return DEFAULT_SPARSE_TOKENS if self.budget else DEFAULT_TOKENS


class Tuner:
    """Measures a model once, and then fits any number of profiles to it.

    A call runs the model in float32, at 4 bytes a parameter, since 16-bit rounding would hide a
    small error. It then leaves the model as it was. No other thread may use it meanwhile.

    Args:
        model: A causal language model that kvsift.transformers runs, or its name or folder.
        text: A string, a file or token ids; by default, a mix of prose and code. Its first `tokens`
            are fitted and the next are judged. A shorter one, of at least 512 tokens, is halved.
        tokens: The context to measure at. It is cut to the model's longest.
        tokenizer: By default, the one saved with the model.
        device: Where to load a model that is given by name.
        verbose: Shows progress bars.
    """

    def __init__(
        self,
        model: Model,
        text: Text = None,
        *,
        tokens: int = DEFAULT_TOKENS,
        tokenizer: Any = None,
        device: str = "cpu",
        verbose: bool = True,
    ) -> None:
        tokens = _arguments.integer("tokens", tokens, LEAST_TOKENS)
        self._progress = Progress(_arguments.boolean("verbose", verbose))
        contents = read_text(text)
        self._model = _loaded(model, device)
        config = self._model.config.get_text_config(decoder=True)
        tokens = min(tokens, getattr(config, "max_position_embeddings", None) or tokens)
        if tokens < LEAST_TOKENS:
            raise Error(f"the model's context of {tokens} tokens is too short to seal a page")
        if tokenizer is None and isinstance(contents, str):
            tokenizer = tokenizer_of(self._model)
        ids = torch.stack(split_text(contents, tokenizer, tokens))
        if (outside := ids[(ids < 0) | (ids >= config.vocab_size)]).numel():
            raise Error(
                f"the text has the token id {outside[0]}, but the model's are 0 to "
                f"{config.vocab_size - 1}"
            )
        check_held_out(*ids)
        self._fitted, self._held_out = ids.to(self._model.device)
        self._fitter: Fitter | None = None

    def fit(self, target: Target) -> Profile:
        """Gives each layer the formats, and any read budget, that best meet the target."""
        if target.budget:
            check_budget(target.budget, len(self._fitted))
        with on_kvsift(self._model), in_float32(self._model):
            if self._fitter is None:
                passage = Passage(self._model, self._fitted, _FITTED_SPAN, self._progress)
                self._fitter = Fitter(passage, self._progress)
            if target.kl is not None:
                return self._fitter.for_kl(target.kl, target.budget)
            return self._fitter.for_bits(target.bits or DEFAULT_BITS, target.budget)

    def judge(self, profile: Profile, target: Target) -> Report:
        """Runs the held-out text through the real kernels, with the profile and uniform formats."""
        kvsift.transformers.Cache(self._model.config, profile=profile)  # Refuses another model's.
        with on_kvsift(self._model):
            own_type = _own_type(self._model, self._held_out[:_NOISE_TOKENS])
            with in_float32(self._model):
                return self._report(profile, target, own_type)

    def _report(self, profile: Profile, target: Target, own_type: OwnType) -> Report:
        passage = Passage(self._model, self._held_out, _JUDGED_SPAN, self._progress)
        dense = {name: uniform(passage, name) for name in (*map(format_of, BITS), "f16")}
        sparse = {}
        if target.budget:
            name = nearest_format(passage, profile)
            label = f"{name} reading {100 * target.budget:g}%"
            sparse[label] = uniform(passage, name, target.budget)
        trials = {}
        profiles = {"profile": profile} | sparse | dense
        with self._progress("Judging", len(profiles)) as advance:
            for name, tried in profiles.items():
                trials[name] = try_profile(passage, tried)
                advance(1)
        return Report(
            profile,
            trials["profile"],
            {name: trials[name] for name in dense},
            {name: trials[name] for name in sparse},
            own_type,
            passage.tokens,
            passage.span_tokens,
            target.kl,
        )


def tune(
    model: Model,
    text: Text = None,
    bits: float | None = None,
    *,
    kl: float | None = None,
    budget: float | None = None,
    tokens: int | None = None,
    tokenizer: Any = None,
    verbose: bool = True,
) -> Profile:
    """Fits a profile to a model, and prints how it does on text that it was not fitted to.

    Args:
        model, text, tokenizer: As in Tuner.
        bits, kl, budget: As in Target. By default, a mean of 3 bits with dense attention.
        tokens: As in Tuner: by default 2,048, or 8,192 with a read budget.
        verbose: If False it only fits, and prints nothing.
    """
    target = Target(bits, kl, budget)
    tokens = target.default_tokens if tokens is None else tokens
    tuner = Tuner(model, text, tokens=tokens, tokenizer=tokenizer, verbose=verbose)
    profile = tuner.fit(target)
    if verbose:
        print(tuner.judge(profile, target))
    return profile


def _loaded(model: object, device: str) -> transformers.PreTrainedModel:
    if isinstance(model, str | os.PathLike):
        return load_model(model, device)
    if not isinstance(model, transformers.PreTrainedModel):
        raise _arguments.wrong_type("model", model, "a transformers model or its name")
    if model.get_output_embeddings() is None:
        raise Error(f"{type(model).__name__} predicts no tokens; load it by AutoModelForCausalLM")
    if any(parameter.is_inference() for parameter in model.parameters()):
        raise Error("fitting takes gradients, so load the model outside torch.inference_mode()")
    return model


def _own_type(model: transformers.PreTrainedModel, ids: torch.Tensor) -> OwnType:
    """Rounding hardly depends on the context, so the start of a text will do."""
    with in_float32(model):
        reference = predict(model, ids, kvsift.transformers.Cache(model.config, "f32", "f32"))
    cache = kvsift.transformers.Cache(model.config, "f32", "f32")
    millinats, top1 = compare(reference, predict(model, ids, cache)).mean(0).tolist()
    seconds = median_seconds(lambda: predict(model, ids[-1:], cache))
    return OwnType(str(model.dtype).removeprefix("torch."), millinats, top1, seconds)

"""Runs one family with kvsift's cache and with eager attention."""

import contextlib
import pickle
from typing import Any, NamedTuple
from unittest import mock

import torch

import kvsift.transformers
from tests.families import shrink

MATCHES = "matches"
REFUSED = (
    "refused"  # kvsift.Error, from a family that runs on kvsift's attention with a stock cache.
)
UNSUITED = "unsuited"  # It does not run on kvsift's attention at all, and says so.
NOT_SHRUNK = "not shrunk"  # The tiny model does not run with eager attention.
WRONG = "wrong"  # Other logits, or an exception that is not kvsift.Error.

_TOLERANCE = 2e-4  # Relative, in each step.
_PROMPT = 170  # Enough for a window to free a page.
_LEAKS_PADDING = ("blt", "recurrent_gemma")  # Patches or convolutions read the outputs at padding.


class Result(NamedTuple):
    verdict: str
    detail: str


def compare(family: str) -> Result:
    try:
        config, eager, expected = _reference(family)
    except Exception as failure:
        return Result(NOT_SHRUNK, _said(failure))
    try:
        model = shrink.build(config, "kvsift")
    except (KeyError, ValueError) as failure:
        return Result(UNSUITED, f"transformers refuses: {_said(failure)}")
    try:
        cache = kvsift.transformers.Cache(model.config, "f32", "f32")
        logits = _conversation(model, cache, goes_on=True)
        kvsift.transformers.Cache(model.config, profile=cache.describe())
    except kvsift.Error as failure:
        return _refusal(model, expected, failure)
    except Exception as failure:
        takes_no_cache = "are not used by the model" in str(failure)
        return Result(UNSUITED if takes_no_cache else WRONG, _said(failure))
    error = _error(logits, expected)
    if not error < _TOLERANCE:  # Ties in an indexer's top-k may break otherwise in a second turn.
        error = _error(logits, _conversation(eager, None, goes_on=True))
    if not error < _TOLERANCE or not cache.bytes_used:
        return Result(WRONG, f"error {error:.1e}, with {cache.bytes_used} bytes in kvsift")
    return Result(MATCHES, f"error {error:.1e}")


def _reference(family: str) -> tuple[Any, Any, torch.Tensor]:
    failures = []
    for config in shrink.candidates(family):
        try:
            eager = shrink.build(config, "eager")
            return config, eager, _conversation(eager, None, goes_on=False)
        except Exception as failure:
            failures.append(failure)
    raise failures[0]


def _refusal(model: Any, expected: torch.Tensor, cause: kvsift.Error) -> Result:
    """With a stock cache, the family must match or be refused too."""
    try:
        with mock.patch.object(kvsift, "attention", wraps=kvsift.attention) as attention:
            error = _error(_conversation(model, None, goes_on=False), expected)
    except kvsift.Error:
        return Result(UNSUITED, str(cause))
    except Exception as failure:
        return Result(WRONG, f"with a stock cache, {_said(failure)}")
    if not error < _TOLERANCE:
        return Result(WRONG, f"error {error:.1e} with a stock cache")
    return Result(REFUSED if attention.called else UNSUITED, str(cause))


def _conversation(model: Any, cache: Any, goes_on: bool) -> torch.Tensor:
    """Two turns of a padded batch. The second starts afresh, or goes on from the first's cache."""
    generator = torch.Generator().manual_seed(1)
    ids, more = torch.randint(3, 100, (2, _PROMPT + 5), generator=generator).split(_PROMPT, dim=1)
    padding = 0 if model.config.model_type in _LEAKS_PADDING else 9
    mask = (torch.arange(_PROMPT) >= torch.tensor([[0], [padding]])).long()
    first = _generate(model, ids * mask, mask, cache)
    held = first.past_key_values if goes_on else None
    if cache is not None:
        assert held is cache, f"generate() used a {type(held).__name__}"
        with contextlib.suppress(kvsift.Error):  # A few cannot be saved.
            held = pickle.loads(pickle.dumps(cache))
    ids = torch.cat([first.sequences, more], dim=1)
    mask = torch.nn.functional.pad(mask, (0, ids.shape[1] - _PROMPT), value=1)
    return torch.stack(first.logits + _generate(model, ids, mask, held).logits)


def _generate(model: Any, ids: torch.Tensor, mask: torch.Tensor, cache: Any) -> Any:
    options = {"max_new_tokens": 2, "min_new_tokens": 2, "do_sample": False, "use_cache": True}
    options |= {"return_dict_in_generate": True, "output_logits": True}
    given = {} if cache is None else {"past_key_values": cache}
    return model.generate(ids, attention_mask=mask, **given, **options)


def _error(logits: torch.Tensor, expected: torch.Tensor) -> float:
    """Some families rule tokens out with a logit of minus infinity, or near it."""
    ruled_out = (expected < -1e30) & (logits < -1e30)
    logits, expected = (own.double().masked_fill(ruled_out, 0) for own in (logits, expected))
    return float(((logits - expected).norm(dim=-1) / expected.norm(dim=-1)).max())


def _said(failure: Exception) -> str:
    return f"{type(failure).__name__}: {' '.join(str(failure).split())[:200]}"

"""Joins the cache to generate(), which has no hook for what is needed here.

Its methods are wrapped. A call without a kvsift cache goes through them unchanged.
"""

import collections
import contextlib
import contextvars
import copy
import functools
import inspect
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
from transformers import GenerationMixin
from transformers.generation import configuration_utils

from kvsift import _arguments
from kvsift.transformers._cache import Cache, copied
from kvsift.transformers._opaque import unsupported
from kvsift.transformers._transcript import Transcript

_NAME = "kvsift"
_PARAMETERS = inspect.signature(GenerationMixin.prepare_inputs_for_generation).parameters
_CACHE = "cache" if "cache" in _PARAMETERS else "past_key_values"

_running: contextvars.ContextVar[Transcript | None] = contextvars.ContextVar("kvsift", default=None)
# By model, the last cache_config with prefix_bytes, and an empty cache in the pool that it made.
_prefix_stores: weakref.WeakKeyDictionary[Any, tuple[Any, Cache]] = weakref.WeakKeyDictionary()
_switch_lock = threading.Lock()
_switched: dict[int, list[str]] = collections.defaultdict(list)


def install() -> None:
    configuration_utils.ALL_CACHE_IMPLEMENTATIONS += (_NAME,)  # type: ignore[assignment]
    _wrap("_prepare_cache_for_generation", _prepare_cache)
    _wrap("prepare_inputs_for_generation", _prepare_inputs)
    for name in ("_sample", "_beam_search", "_assisted_decoding"):
        _wrap(name, _decode)


def _wrap(name: str, wrapper: Callable[..., Any]) -> None:
    stock = getattr(GenerationMixin, name)

    @functools.wraps(stock)
    def method(*arguments: Any, **options: Any) -> Any:
        return wrapper(stock, *arguments, **options)

    setattr(GenerationMixin, name, method)


def _prepare_cache(
    stock: Callable[..., Any],
    model: Any,
    /,
    generation_config: Any,
    model_kwargs: dict[str, Any],
    *arguments: Any,
    **options: Any,
) -> Any:
    wanted = generation_config.cache_implementation == _NAME and generation_config.use_cache
    if not wanted or model_kwargs.get(_CACHE) is not None:
        return stock(model, generation_config, model_kwargs, *arguments, **options)
    given = generation_config.cache_config or {}
    if not isinstance(given, dict):
        raise _arguments.wrong_type("cache_config", given, "a dict of Cache's arguments")
    made_with, blank = _prefix_stores.get(model, (None, None))
    reused = blank is not None and made_with == given
    model_kwargs[_CACHE] = copy.copy(blank) if reused else Cache(model.config, **given)
    return None


def _decode(
    stock: Callable[..., Any],
    model: Any,
    /,
    input_ids: torch.Tensor,
    *arguments: Any,
    **options: Any,
) -> Any:
    cache, settings = options.get(_CACHE), options.get("generation_config")
    if not isinstance(cache, Cache) or getattr(settings, "is_assistant", False):
        with _setting(None):
            return stock(model, input_ids, *arguments, **options)
    is_ours = settings is not None and settings.cache_implementation == _NAME
    was_recording = cache._recording
    with _kvsift_attention(model.config) if is_ours else contextlib.nullcontext():
        transcript = Transcript(model, cache, input_ids, options)
        try:
            with _setting(transcript):
                output = stock(model, input_ids, *arguments, **options)
        except BaseException:
            transcript.fail()
            raise
        finally:
            cache._recording = was_recording
            transcript.stop()
    if not cache.is_initialized and options.get("use_cache", True):
        raise unsupported(f"{model.config.model_type} models, which never used the cache")
    transcript.publish()
    if is_ours and settings is not None and cache._prefix_bytes:
        blank = copy.copy(cache)
        blank.reset()
        _prefix_stores[model] = copied(settings.cache_config), blank
    return output


def _prepare_inputs(
    stock: Callable[..., Any], model: Any, /, *arguments: Any, **options: Any
) -> Any:
    transcript = _running.get()
    if transcript is not None and transcript.model is model and len(arguments) <= 1:
        ids = arguments[0] if arguments else options["input_ids"]
        was_dropped = options.get(_CACHE) is None and options.get("past_key_values") is None
        if was_dropped and options.get("use_cache", True):
            # Phi-3 starts again, in a stock cache, once the text passes its first length.
            transcript.restart(ids)
            options |= {_CACHE: transcript.cache, "next_sequence_length": None}
        options |= transcript.before_step(ids, options)
    return stock(model, *arguments, **options)


@contextlib.contextmanager
def _setting(transcript: Transcript | None) -> Iterator[None]:
    token = _running.set(transcript)
    try:
        yield
    finally:
        _running.reset(token)


@contextlib.contextmanager
def _kvsift_attention(model_config: Any) -> Iterator[None]:
    """The last of several threads' calls puts the model's own attention back."""
    config = model_config.get_text_config(decoder=True)
    with _switch_lock:
        _switched[id(config)].append(config._attn_implementation)
        config._attn_implementation_internal = _NAME
    try:
        yield
    finally:
        with _switch_lock:
            config._attn_implementation_internal = _switched[id(config)].pop()
            if not _switched[id(config)]:
                del _switched[id(config)]

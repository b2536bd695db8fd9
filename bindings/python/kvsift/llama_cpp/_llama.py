"""llama-cpp-python's class, on a kvsift device of its own."""

import copy
import functools
import os
import warnings
from collections.abc import Sequence
from typing import Any

import llama_cpp

from kvsift._errors import Error
from kvsift._profile import Profile
from kvsift.llama_cpp._device import Device, Notice, Usage


class Llama(llama_cpp.Llama):
    """`llama_cpp.Llama` with its KV cache in kvsift. The weights stay on the CPU.

    `n_gpu_layers` defaults to -1 and `flash_attn` to True, since kvsift needs both. A setting that
    leaves kvsift idle gives a `Notice`, and the model then runs as in `llama_cpp.Llama`. Those are
    `n_gpu_layers=0`, `flash_attn=False`, `offload_kqv=False`, a `type_k` or `type_v` other than
    f16, a `split_mode` by row or tensor, and another `main_gpu`.

    States pass between the two classes, and a `llama_cpp.Llama` in the same process is unaffected.
    If load_state() runs out of memory, it raises and resets the model.

    Args:
        keys: The keys' format; "fib4" by default.
        values: The values' format; "fib4" by default.
        budget: The read budget: a count of tokens from 2 (int), or a share (float). None is dense.
        profile: A profile or its path, in place of `keys` and `values`.
        **options: Those of `llama_cpp.Llama`.
    """

    def __init__(
        self,
        model_path: str,
        *,
        keys: str | None = None,
        values: str | None = None,
        budget: int | float | None = None,
        profile: Profile | str | os.PathLike[str] | None = None,
        **options: Any,
    ) -> None:
        self._device = Device(keys=keys, values=values, budget=budget, profile=profile)
        # For pickling, whatever becomes of the caller's object or the working folder.
        kept = (
            os.path.abspath(profile)
            if isinstance(profile, (str, os.PathLike))
            else copy.deepcopy(profile)
        )
        self._device_options = {"keys": keys, "values": values, "budget": budget, "profile": kept}
        options.setdefault("flash_attn", True)
        self._idle_setting = _idle_setting(options)
        if self._idle_setting is None:
            options.setdefault("n_gpu_layers", -1)
        try:
            with self._device.checked():
                super().__init__(model_path, **options)
            if notice := self._notice():
                warnings.warn(notice, Notice, stacklevel=2)
        except BaseException:
            self.close()
            raise

    # The base class has no argument for devices, but stores its parameters here before it loads.
    @property
    def model_params(self) -> llama_cpp.llama_model_params:
        return self._model_params

    @model_params.setter
    def model_params(self, params: llama_cpp.llama_model_params) -> None:
        if self._idle_setting is None:
            params.devices = self._device.devices  # type: ignore[assignment]
        self._model_params = params

    @property
    def usage(self) -> Usage:
        """Pages sealed and bytes saved, over all layers."""
        return self._device.usage

    def eval(self, tokens: Sequence[int]) -> None:
        with self._device.checked():
            super().eval(tokens)

    @functools.wraps(llama_cpp.Llama.embed)
    def embed(self, *arguments: Any, **options: Any) -> Any:
        with self._device.checked():
            return super().embed(*arguments, **options)

    def save_state(self) -> llama_cpp.LlamaState:
        with self._device.checked():
            return super().save_state()

    def load_state(self, state: llama_cpp.LlamaState) -> None:
        try:
            with self._device.checked():
                super().load_state(state)
        except Error:
            # Or the next prompt would reuse cells that were not restored.
            self.reset()  # type: ignore[no-untyped-call]
            raise

    def close(self) -> None:
        """Frees the context, the model and then the device, or those that the constructor made."""
        if hasattr(self, "_stack"):
            super().close()
        if hasattr(self, "_device"):
            self._device.close()

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = super().__getstate__()  # type: ignore[no-untyped-call]
        return state | self._device_options

    def _notice(self) -> str | None:
        if self._idle_setting is not None:
            return f"kvsift is idle, because of {self._idle_setting}"
        # llama.cpp counts the output as a layer, and gives a device the last ones.
        layers, given = llama_cpp.llama_model_n_layer(self.model), self.model_params.n_gpu_layers
        if 0 < given <= layers:
            return (
                f"n_gpu_layers={given} gives kvsift only {given - 1} of the {layers} layers; "
                "leave it out to give it all"
            )
        if llama_cpp.llama_supports_gpu_offload():
            return "kvsift runs the model on the CPU, though this llama.cpp could use a GPU"
        return None


def _idle_setting(options: dict[str, Any]) -> str | None:
    """An argument that keeps every layer's cache from kvsift."""
    if options.get("n_gpu_layers") in (0, 1):
        return f"n_gpu_layers={options['n_gpu_layers']}"
    split_mode = options.get("split_mode", llama_cpp.LLAMA_SPLIT_MODE_LAYER)
    if split_mode not in (llama_cpp.LLAMA_SPLIT_MODE_NONE, llama_cpp.LLAMA_SPLIT_MODE_LAYER):
        return f"split_mode={split_mode}, which splits a layer"
    if split_mode == llama_cpp.LLAMA_SPLIT_MODE_NONE and options.get("main_gpu", 0) != 0:
        return f"main_gpu={options['main_gpu']}"
    for name in ("flash_attn", "offload_kqv"):
        if not options.get(name, True):
            return f"{name}={options[name]}"
    for name in ("type_k", "type_v"):
        if options.get(name) not in (None, llama_cpp.GGML_TYPE_F16):
            return f"{name}={options[name]}, which is not f16"
    return None

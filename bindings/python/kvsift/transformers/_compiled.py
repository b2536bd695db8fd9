"""The custom operations that torch.compile traces in place of kvsift's calls.

When the graph runs, each does what an uncompiled model does, so the results are the same.
"""

from collections.abc import Callable
from typing import Any, NoReturn

import torch
from transformers import masking_utils

from kvsift.transformers import _mask
from kvsift.transformers._handles import handle_for, owning_handle_for, target_of
from kvsift.transformers._mask import Mask
from kvsift.transformers._opaque import unsupported
from kvsift.transformers._stock import attend_to_tensors

_Function = Callable[..., Any]
_Operation = Callable[..., torch.Tensor]

_library = torch.library.Library("kvsift", "DEF")
# A CUDA graph would replay the kernels without the work on the host. PyTorch has the tag from 2.8.
_TAGS = (torch.Tag.cudagraph_unsafe,) if hasattr(torch.Tag, "cudagraph_unsafe") else ()


def _operation(arguments: str, fake: _Function) -> Callable[[_Function], _Operation]:
    """Puts `torch.ops.kvsift.<name>` in a function's place. custom_op() costs more in each call."""

    def register(kernel: _Function) -> _Operation:
        name = kernel.__name__.lstrip("_")
        _library.define(f"{name}({arguments}) -> Tensor", tags=_TAGS)
        _library.impl(name, kernel, "CompositeExplicitAutograd")
        torch.library.register_fake(f"kvsift::{name}", fake, lib=_library)
        operation: _Operation = getattr(torch.ops.kvsift, name).default
        return operation

    return register


class TracedMask(Mask):
    """Stands in a graph for the Mask that is described each time the graph runs."""

    def __init__(self, handle: torch.Tensor) -> None:
        self.handle = handle


def describe_mask(*, attention_mask: torch.Tensor | Mask | None = None, **given: Any) -> Mask:
    """The mask function that transformers calls once for each kind of layer in a forward pass."""
    if isinstance(attention_mask, Mask):  # generate() makes it early for a static cache.
        return attention_mask
    if not torch.compiler.is_compiling():
        mask = _mask.describe_mask(attention_mask=attention_mask, **given)
        mask.handle = handle_for(mask)  # For layers that are compiled one by one.
        return mask
    local_size, device = given.get("local_size"), torch.device(given.get("device", "cpu"))
    function = given.get("mask_function", masking_utils.causal_mask_function)
    pattern, visible = None, None
    for name, known in _patterns(local_size).items():
        if _mask.same_closure(function, known):
            pattern = name
    if pattern is None:
        given["allow_is_causal_skip"] = given["allow_is_bidirectional_skip"] = False
        visible = masking_utils.sdpa_mask(attention_mask=attention_mask, **given)
    sizes = [given[name] for name in ("batch_size", "q_length", "kv_length")]
    # A static cache gives tensors, and others give integers.
    zero = torch.zeros((), dtype=torch.int64, device="cpu")
    offsets = [zero + given.get(name, 0) for name in ("q_offset", "kv_offset")]
    return TracedMask(
        _describe_mask(sizes, *offsets, pattern, visible, attention_mask, local_size, device)
    )


def _patterns(local_size: int | None) -> dict[str, _Function]:
    """The mask functions that hold no tensor, so that a name can stand for them."""
    patterns: dict[str, _Function] = {
        "causal": masking_utils.causal_mask_function,
        "bidirectional": masking_utils.bidirectional_mask_function,
    }
    if local_size is not None:
        patterns["window"] = masking_utils.sliding_window_causal_mask_function(local_size)
    return patterns


@_operation(
    "SymInt[] sizes, Tensor q_offset, Tensor kv_offset, str? pattern, Tensor? visible, "
    "Tensor? padding, int? local_size, Device device",
    lambda *_: torch.empty((), dtype=torch.int64, device="cpu"),
)
def _describe_mask(
    sizes: list[int],
    q_offset: torch.Tensor,
    kv_offset: torch.Tensor,
    pattern: str | None,
    visible: torch.Tensor | None,
    padding: torch.Tensor | None,
    local_size: int | None,
    device: torch.device,
) -> torch.Tensor:
    """Returns a Mask's handle. The Mask holds copies, since a graph reuses its buffers."""
    first_query, first_key = int(q_offset), int(kv_offset)
    shown: Any = None if visible is None else visible.clone()

    def look_up(row: Any, head: Any, query: Any, key: Any) -> Any:
        return shown[row, 0, query - first_query, key - first_key]

    mask = describe_mask(
        batch_size=sizes[0],
        q_length=sizes[1],
        kv_length=sizes[2],
        q_offset=first_query,
        kv_offset=first_key,
        mask_function=look_up if pattern is None else _patterns(local_size)[pattern],
        attention_mask=None if padding is None else padding.clone(),
        local_size=local_size,
        device=device,
    )
    return owning_handle_for(mask)


def _attention_output(
    q: torch.Tensor,
    k: torch.Tensor | None,
    v: torch.Tensor | None,
    mask: torch.Tensor | None,
    scale: float | None,
    softcap: float | None,
    sinks: torch.Tensor | None,
    cache: torch.Tensor | None,
    layer: int,
    value_dim: int = 0,
) -> torch.Tensor:
    batch = q.shape[0] if k is None else torch.sym_max(q.shape[0], k.shape[0])
    return q.new_empty((batch, q.shape[2], q.shape[1], value_dim if v is None else v.shape[3]))


# The mask is a Mask's handle, or a caller's with 4 axes. Declaring that the cache's handle changes
# keeps the calls in their order, and keeps one whose output is unused.
@_operation(
    "Tensor q, Tensor? k, Tensor? v, Tensor? mask, float? scale, float? softcap, Tensor? sinks, "
    "Tensor(a!)? cache, int layer, int value_dim=0",
    _attention_output,
)
def _attend(
    q: torch.Tensor,
    k: Any,
    v: Any,
    mask: torch.Tensor | None,
    scale: float | None,
    softcap: float | None,
    sinks: torch.Tensor | None,
    cache: torch.Tensor | None,
    layer: int,
    value_dim: int = 0,
) -> torch.Tensor:
    inputs = q, k, v, target_of(mask) if mask is not None and mask.ndim == 0 else mask
    if cache is None:
        return attend_to_tensors(*inputs, scale=scale, softcap=softcap, sinks=sinks)
    output: torch.Tensor = target_of(cache)._attend(
        layer, *inputs, scale=scale, softcap=softcap, sinks=sinks, value_dim=value_dim
    )
    return output


def needs_operation(mask: object) -> bool:
    """A mask may also leave a graph that has a break."""
    return torch.compiler.is_compiling() or type(mask) is TracedMask


def attend(
    cache: Any,
    layer: int,
    q: torch.Tensor,
    k: torch.Tensor | None,
    v: torch.Tensor | None,
    mask: Mask | torch.Tensor | None,
    scale: float | None,
    softcap: float | None,
    sinks: torch.Tensor | None,
    value_dim: int,
) -> torch.Tensor:
    """Cache._attend() as an operation; or attend_to_tensors(), if `cache` is None."""
    given = mask.handle if isinstance(mask, Mask) else mask
    inputs = q, k, v, given, scale, softcap, sinks
    with torch.no_grad():
        if cache is None:
            return _attend(*inputs, None, layer)
        length = cache.layers[layer].length + (0 if k is None else q.shape[2])
        output = _attend(*inputs, cache._handle, layer, value_dim)
    cache.layers[layer].length = length  # The operation does so too, but unseen by the trace.
    return output


class RefuseBackward(torch.autograd.Function):
    """Lets a forward pass run outside no_grad(), but not train on gradients that skip attention."""

    @staticmethod
    def forward(ctx: Any, output: torch.Tensor, *inputs: torch.Tensor | None) -> torch.Tensor:
        ctx.shapes = [None if given is None else given.shape for given in inputs]
        return output.clone()  # Autograd forbids later in-place changes to a returned input.

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> tuple[Any, ...]:
        """It is traced with the forward pass, so the refusal waits in an operation."""
        shapes = ctx.shapes
        return None, *(None if own is None else _gradient(gradients[0], own) for own in shapes)


@_operation("Tensor output, SymInt[] shape", lambda output, shape: output.new_empty(shape))
def _gradient(output: torch.Tensor, shape: list[int]) -> NoReturn:
    raise unsupported("training: its attention has no backward pass")

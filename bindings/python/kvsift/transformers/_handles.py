"""Tensors that stand for Python objects, which a custom operation cannot take.

A compiled graph reads a handle's number when it runs, so one graph serves every cache and mask.
"""

import itertools
import weakref
from typing import Any

import torch

_objects: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_numbers = itertools.count()


def handle_for(target: object) -> torch.Tensor:
    """Makes an int64 with no axes, on the host. It does not keep `target` alive."""
    number = next(_numbers)
    _objects[number] = target
    with torch.inference_mode(False):  # A graph that runs outside that mode may write to it.
        return torch.full((), number, dtype=torch.int64, device="cpu")


def owning_handle_for(target: object) -> torch.Tensor:
    """Makes one whose memory keeps `target` alive."""
    handle = handle_for(target)
    vars(handle.untyped_storage())["target"] = target
    return handle


def target_of(handle: torch.Tensor) -> Any:
    return _objects[int(handle)]

"""The ranks work on float32 PyTorch tensors, which stay on the caller's device."""

from typing import TypeAlias

import numpy as np
import torch

from kvsift._arrays import borrow
from kvsift._errors import Error
from kvsift._location import HOST, Location
from kvsift._tensor import Tensor
from kvsift._types import Array

Floats: TypeAlias = torch.Tensor

NOTHING = torch.empty(0, dtype=torch.float32, device="cpu")


def lent(name: str, array: Array) -> Tensor:
    tensor = borrow(name, array)
    if tensor.location is not HOST and not isinstance(array, torch.Tensor):
        raise Error(f"{name} is on {tensor.location}, where ranks exchange only PyTorch's tensors")
    return tensor


def as_floats(name: str, array: Array) -> Floats:
    floats = lent(name, array).to_float32(name).array
    if isinstance(floats, torch.Tensor):
        return floats.detach()
    return torch.from_numpy(np.require(floats, requirements=["C", "W"]))


def require_on(where: Location, **arrays: Array) -> None:
    """The library would refuse these too, but perhaps only once the ranks had agreed."""
    for name, array in arrays.items():
        if (found := lent(name, array).location) is not where:
            raise Error(f"{name} is on {found}, but the context is on {where}")


def result(tensor: torch.Tensor, like: Array) -> Array:
    """Hands a tensor over as the kind of array that `like` is, without a copy."""
    if isinstance(like, torch.Tensor):
        return tensor
    array = tensor.numpy()
    return Tensor(array, array.dtype.name).result(like)

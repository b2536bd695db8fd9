"""Where an array lives, and where a context works."""

import functools
import sys
from typing import Any, NamedTuple

from kvsift._library import lib

DEVICE_TYPES = {"cpu": lib.KVS_DEVICE_CPU, "cuda": lib.KVS_DEVICE_CUDA, "hip": lib.KVS_DEVICE_HIP}
DEVICE_NAMES = {code: name for name, code in DEVICE_TYPES.items()}


class Location(NamedTuple):
    """A `kvs_device`. They come from location(), so that `is` compares them."""

    type: int
    id: int

    def __str__(self) -> str:
        return "cpu" if self is HOST else f"{DEVICE_NAMES[self.type]}:{self.id}"


location = functools.cache(Location)
HOST = location(lib.KVS_DEVICE_CPU, 0)


def torch_gpu(number: int) -> Location:
    """PyTorch calls AMD's GPUs "cuda" too."""
    is_amd = sys.modules["torch"].version.hip
    return location(lib.KVS_DEVICE_HIP if is_amd else lib.KVS_DEVICE_CUDA, number)


def device_name(device: Any) -> Any:
    """Gives kvsift's name for a torch.device, and leaves anything else for the library to judge."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(device, torch.device):
        return device
    if device.type != "cuda":
        return device.type
    return str(torch_gpu(torch.cuda.current_device() if device.index is None else device.index))

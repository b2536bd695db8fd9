"""Profiles: each layer's formats and read budget, in a file."""

import dataclasses
import os
from collections.abc import Iterable

from kvsift import _arguments
from kvsift._file import checked_path
from kvsift._handle import create
from kvsift._library import CData, check, ffi, lib, new_struct, to_str


@dataclasses.dataclass(frozen=True)
class ProfileLayer:
    """One layer of a Profile.

    Attributes:
        kv_heads, key_dim: Its heads of keys and values, and the size of a key.
        keys, values: Their formats.
        value_dim: The size of a value; `key_dim` by default.
        budget_share: The fraction of the tokens that sparse attention reads; None for dense.
    """

    kv_heads: int
    key_dim: int
    keys: str = "fib4"
    values: str = "fib4"
    _: dataclasses.KW_ONLY
    value_dim: int | None = None
    budget_share: float | None = None

    def __post_init__(self) -> None:
        if self.value_dim is None:
            object.__setattr__(self, "value_dim", self.key_dim)


@dataclasses.dataclass(init=False)
class Profile:
    """Gives each layer of a model its formats. The library checks it when it is saved or loaded.

    Attributes:
        layers: One for each layer of the model; None for a layer that has no cache of its own.
        model: Names the model, or is None.
    """

    layers: list[ProfileLayer | None]
    model: str | None

    def __init__(self, layers: Iterable[ProfileLayer | None], *, model: str | None = None) -> None:
        if not isinstance(layers, Iterable):
            raise _arguments.wrong_type("layers", layers, "a list of kvsift.ProfileLayer")
        self.layers = list(layers)
        self.model = model

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Profile":
        """Reads a profile's JSON file. An error names the file, the layer and the cause."""
        file = checked_path("path", path, "a path")
        loaded = create("kvs_profile", lib.kvs_profile_load, lib.kvs_profile_destroy, file)
        layers = [_read(loaded, index) for index in range(lib.kvs_profile_layer_count(loaded))]
        return cls(layers, model=to_str(lib.kvs_profile_model(loaded)) or None)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the profile as JSON, and replaces any file at `path` atomically."""
        file = checked_path("path", path, "a path")
        described = [_describe(index, layer) for index, layer in enumerate(self.layers)]
        pointers = ffi.new("kvs_profile_layer*[]", [layer for layer, _names in described])
        model = _arguments.string_option("model", self.model)
        check(lib.kvs_profile_save(file, pointers, len(described), model))


def _read(profile: CData, index: int) -> ProfileLayer | None:
    info = new_struct("kvs_profile_layer*")
    check(lib.kvs_profile_get_layer(profile, index, info))
    if info.kv_heads == 0:
        return None
    return ProfileLayer(
        info.kv_heads,
        info.key_dim,
        to_str(info.keys),
        to_str(info.values),
        value_dim=info.value_dim,
        budget_share=info.budget_share or None,
    )


def _describe(index: int, layer: object) -> tuple[CData, object]:
    """Returns a `kvs_profile_layer*`, and what must outlive it."""
    described = new_struct("kvs_profile_layer*")
    if layer is None:
        return described, None
    name = f"layers[{index}]"
    if not isinstance(layer, ProfileLayer):
        raise _arguments.wrong_type(name, layer, "a kvsift.ProfileLayer or None")
    described.kv_heads = _arguments.integer(f"{name}.kv_heads", layer.kv_heads, 1)
    described.key_dim = _arguments.integer(f"{name}.key_dim", layer.key_dim, 1)
    described.value_dim = _arguments.integer(f"{name}.value_dim", layer.value_dim, 1)
    described.keys = keys = _arguments.string(f"{name}.keys", layer.keys)
    described.values = values = _arguments.string(f"{name}.values", layer.values)
    described.budget_share = _arguments.float_option(f"{name}.budget_share", layer.budget_share)
    return described, (keys, values)

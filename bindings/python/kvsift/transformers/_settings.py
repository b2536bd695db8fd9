"""Each layer's formats and read budget, from a cache's arguments or from a profile."""

import dataclasses
import os
import re
from typing import NamedTuple, TypeAlias, TypeVar

import kvsift
from kvsift import Error, _arguments
from kvsift._sparse import parse_budget
from kvsift.transformers._identity import same_name

_Value = TypeVar("_Value")
PerLayer: TypeAlias = _Value | list[_Value] | tuple[_Value, ...]
Budget: TypeAlias = int | float | None
ProfileSource: TypeAlias = kvsift.Profile | str | os.PathLike[str] | None


class Shape(NamedTuple):
    """Of a layer's keys and values. The fields are kvsift.Layer's."""

    kv_heads: int
    head_dim: int
    value_dim: int
    values_in_keys: bool = False


@dataclasses.dataclass(frozen=True)
class Settings:
    """What the user chose for one layer."""

    keys: str
    values: str
    budget: Budget
    index: str | None
    precision: str | None  # Of a prompt.

    def layer(self, shape: Shape, window: int | None) -> kvsift.Layer:
        formats = self.keys, self._values(shape)
        return kvsift.Layer(
            shape.kv_heads,
            shape.head_dim,
            *formats,
            index=self.index,
            value_dim=shape.value_dim,
            window=window,
            values_in_keys=shape.values_in_keys,
        )

    def profile_layer(self, shape: Shape) -> kvsift.ProfileLayer:
        share = self.budget if isinstance(self.budget, float) else None
        sizes, formats = (shape.kv_heads, shape.head_dim), (self.keys, self._values(shape))
        return kvsift.ProfileLayer(*sizes, *formats, value_dim=shape.value_dim, budget_share=share)

    def _values(self, shape: Shape) -> str:
        return self.keys if shape.values_in_keys else self.values


def read_profile(given: ProfileSource, model: str | None, layers: int) -> kvsift.Profile | None:
    """Refuses a profile of another model. `model` is a config's `name_or_path`."""
    if given is None:
        return None
    if not isinstance(given, (kvsift.Profile, str, os.PathLike)):
        raise _arguments.wrong_type("profile", given, "a kvsift.Profile or a path")
    profile = given if isinstance(given, kvsift.Profile) else kvsift.Profile.load(given)
    if len(profile.layers) != layers:
        raise Error(f"the profile has {len(profile.layers)} layers, but the model has {layers}")
    if not same_name(profile.model, model):
        raise Error(
            f"the profile is for the model {profile.model!r}, but this is {model!r}; if they are "
            "the same, remove the profile's `model`"
        )
    return profile


def check_shape(profile: kvsift.Profile, number: int, shape: Shape | None) -> None:
    """`shape` is None if the model caches no keys in that layer."""
    entry = profile.layers[number]
    theirs, ours = entry and (entry.kv_heads, entry.key_dim, entry.value_dim), shape and shape[:3]
    if theirs != ours:
        theirs_said, ours_said = (
            "{} heads with keys of {} and values of {}".format(*own) if own else "no cache"
            for own in (theirs, ours)
        )
        raise Error(
            f"layer {number} has {theirs_said} in the profile, but {ours_said} in the model"
        )


def layer_settings(
    layers: int,
    profile: kvsift.Profile | None,
    keys: PerLayer[str | None],
    values: PerLayer[str | None],
    budget: PerLayer[Budget],
    index: str,
    precision: object,
) -> list[Settings]:
    """An argument that is not None takes the place of the profile's choice."""
    if precision not in ("auto", "int8", None):
        raise Error(f"precision is {precision!r}, but must be 'auto', 'int8' or None")
    if budget is not None and not isinstance(budget, (list, tuple)):
        parse_budget("budget", budget)
    given = _each("keys", keys, layers), _each("values", values, layers)
    settings = []
    for number, own in enumerate(_each("budget", budget, layers)):
        entry = (profile and profile.layers[number]) or kvsift.ProfileLayer(0, 0)
        if not isinstance(entry, kvsift.ProfileLayer):
            raise _arguments.wrong_type(f"profile.layers[{number}]", entry, "a ProfileLayer")
        key_format = _format("keys", given[0][number], entry.keys)
        value_format = _format("values", given[1][number], entry.values)
        share = own if budget is not None else entry.budget_share and float(entry.budget_share)
        if share is not None:
            parse_budget(f"budget[{number}]", share)
            if not index:
                raise Error(f"index is {index!r}, but a budget needs one")
        # Beside the error of so few bits, that of a prompt in int8 is small.
        few_bits = _has_few_bits(key_format) or _has_few_bits(value_format)
        rounds = precision == "int8" or (precision == "auto" and few_bits)
        rest = None if share is None else index, "int8" if rounds else None
        settings.append(Settings(key_format, value_format, share, *rest))
    return settings


def _each(name: str, given: PerLayer[_Value], layers: int) -> list[_Value]:
    if not isinstance(given, (list, tuple)):
        return [given] * layers
    if len(given) != layers:
        raise Error(f"{name} has {len(given)} entries, but the model has {layers} layers")
    return list(given)


def _format(name: str, given: object, default: str) -> str:
    if given is not None and not isinstance(given, str):
        raise _arguments.wrong_type(name, given, "a format's name, or a list of them")
    return default if given is None else given


def _has_few_bits(format: str) -> bool:
    """Whether a format has at most 4 bits a value."""
    grid = re.fullmatch(r"fib\(\s*(\d+)\s*,\s*(\d+)\s*\)", format)
    if grid is None:
        return format in ("fib1", "fib2", "fib3", "fib4")
    return (int(grid[2]) - 1).bit_length() <= 4 * int(grid[1])

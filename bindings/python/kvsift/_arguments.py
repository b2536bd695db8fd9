"""Converts Python scalars and lists for the C ABI, which checks their ranges further.

In a C option 0 means "default". Here None does, so an explicit 0 is translated or refused.
"""

import numbers
import operator
from typing import Any, TypeAlias

import numpy as np

from kvsift._errors import Error
from kvsift._library import NULL, CData, ffi, lib

Integers: TypeAlias = list[int] | tuple[int, ...] | range | Any  # Or a 1-D array.

INT32_MAX = 2**31 - 1
INT64_MAX = 2**63 - 1
_INT64_ARRAY = ffi.typeof("int64_t[]")
_FLOAT32_TINY = float(np.finfo(np.float32).tiny)
_FLOAT32_MAX = float(np.finfo(np.float32).max)


def wrong_type(name: str, value: object, expected: str) -> Error:
    return Error(f"{name} has type {type(value).__name__}, but must be {expected}")


def integer(name: str, value: Any, low: int = -INT64_MAX - 1, high: int = INT64_MAX) -> int:
    if type(value) is int and low <= value <= high:
        return value
    if isinstance(value, bool):
        raise wrong_type(name, value, "an integer")
    try:
        number = operator.index(value)
    except TypeError:
        raise wrong_type(name, value, "an integer") from None
    if not low <= number <= high:
        # Python refuses to print a very long integer.
        shown = number if number.bit_length() <= 128 else f"a {number.bit_length()}-bit integer"
        rule = f"at least {low}" if number < low else f"at most {high}"
        raise Error(f"{name} is {shown}, but must be {rule}")
    return number


def positive_option(name: str, value: object, high: int = INT64_MAX) -> int:
    return 0 if value is None else integer(name, value, 1, high)


def count_option(name: str, value: object, high: int = INT64_MAX) -> int:
    """For an option in which zero makes sense, and is spelled KVS_NONE."""
    return 0 if value is None else integer(name, value, 0, high) or lib.KVS_NONE


def seed_option(value: object) -> int:
    return integer("seed", value, 0, 2**64 - 1)


def float_option(name: str, value: Any) -> float:
    if value is None:
        return 0.0
    if type(value) is not float:
        if isinstance(value, bool) or not isinstance(value, numbers.Real):
            raise wrong_type(name, value, "a number or None")
        value = integer(name, value) if isinstance(value, int) else value
    number = float(value)
    if not _FLOAT32_TINY <= abs(number) <= _FLOAT32_MAX:
        raise Error(f"{name} is {number}, but must be None, or finite and not 0 as a float32")
    return number


def boolean(name: str, value: object) -> bool:
    if value is True or value is False:
        return value
    if not isinstance(value, (bool, np.bool_)):
        raise wrong_type(name, value, "True or False")
    return bool(value)


def choice(name: str, value: object, choices: dict[str, int]) -> int:
    if not isinstance(value, str) or value not in choices:
        raise Error(f"{name} is {value!r}, but must be one of {list(choices)}")
    return choices[value]


def string(name: str, value: object) -> CData:
    """The caller keeps the result alive for as long as a struct points to it."""
    if not isinstance(value, str):
        raise wrong_type(name, value, "a string")
    if not value or "\0" in value:
        raise Error(f"{name} is {value!r}, which is not a name")
    return ffi.new("char[]", value.encode(errors="replace"))


def string_option(name: str, value: object) -> CData:
    return NULL if value is None else string(name, value)


def is_scalar(value: object) -> bool:
    """Tells one number, for all entries, from a list or an array of them."""
    return isinstance(value, numbers.Number) or getattr(value, "ndim", None) == 0


def integers(
    name: str, values: Any, count: int, why: str = "for this batch", low: int = -INT64_MAX - 1
) -> CData:
    """Copies a list or a 1-D array of exactly `count` integers."""
    items = values.tolist() if hasattr(values, "tolist") else values
    if not isinstance(items, (list, tuple, range)):
        raise wrong_type(name, values, "a list or array of integers")
    if len(items[: count + 1]) != count:
        raise Error(f"{name} must have {count} entries {why}")
    for item in items:
        if type(item) is not int or not low <= item <= INT64_MAX:
            items = [integer(f"{name}[{i}]", item, low) for i, item in enumerate(items)]
            break
    return ffi.new(_INT64_ARRAY, list(items))

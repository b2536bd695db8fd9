"""Describes the layers of a cache."""

import dataclasses
from typing import Literal

from kvsift import _arguments
from kvsift._errors import Code, Error
from kvsift._library import NULL, CData, check, lib, new_struct, to_str
from kvsift._marks import Rope

DEFAULT_INDEX_FORMAT = "fib1"


@dataclasses.dataclass(frozen=True)
class Layer:
    """One layer. A field left as None takes the value given to Cache().

    Attributes:
        kv_heads: Heads of keys and values.
        head_dim: Values in a key: a multiple of 8.
        keys, values: Their formats.
        index: The format of an index over the sealed keys, for sparse attention. True means
            DEFAULT_INDEX_FORMAT, and False none.
        value_dim: Values in a value; `head_dim` by default.
        window: A query sees this many tokens, its own included, and older pages are freed.
        values_in_keys: Values are the first `value_dim` channels of the keys, as in MLA.
        source_layer: The layer stores nothing and reads this earlier layer, whose shape, formats
            and window it has.
        ratio: Makes an entry layer, with one entry for each 1, 4 or 128 tokens. Of Cache()'s values
            it takes only `head_dim`. It has one head, and `keys` is "bf16" by default.
        rope: How the model has turned the keys, for Sequence.shift(). False means none, whatever
            Cache() was given.
        keep_first: With a window, every query also sees this many first tokens. Their pages are
            neither freed nor sealed.
    """

    kv_heads: int | None = None
    head_dim: int | None = None
    keys: str | None = None
    values: str | None = None
    _: dataclasses.KW_ONLY
    index: bool | str | None = None
    value_dim: int | None = None
    window: int | None = None
    values_in_keys: bool = False
    source_layer: int | None = None
    ratio: int | None = None
    rope: Rope | Literal[False] | None = None
    keep_first: int | None = None


@dataclasses.dataclass(frozen=True)
class LayerInfo:
    """A layer as the cache holds it. A page has all heads; `kernel` names what attends to it."""

    kv_heads: int
    head_dim: int
    value_dim: int
    window: int | None
    unsealed_page_bytes: int
    sealed_page_bytes: int
    kernel: str
    index: str | None
    ratio: int | None = None
    keep_first: int = 0


def describe(layer: object, defaults: Layer) -> tuple[CData, object]:
    """Returns a `kvs_layer*`, and what must outlive it."""
    if not isinstance(layer, Layer):
        raise _arguments.wrong_type("an entry of layers", layer, "a kvsift.Layer")
    described = new_struct("kvs_layer*")
    if layer.source_layer is not None:
        described.flags = lib.KVS_LAYER_SHARED
        described.source_layer = _arguments.integer("source_layer", layer.source_layer)
        described.window = _arguments.positive_option("window", layer.window)
        return described, None

    if layer.ratio is not None:
        described.ratio = _arguments.integer("ratio", layer.ratio, 1)
        defaults = Layer(1, defaults.head_dim, "bf16", "bf16")
    given = {name: value for name, value in vars(layer).items() if value is not None}
    layer = dataclasses.replace(defaults, **given)
    if layer.kv_heads is None or layer.head_dim is None:
        raise Error("kv_heads and head_dim must be given, to Cache() or to each Layer()")
    formats = (
        _arguments.string("keys", layer.keys),
        _arguments.string("values", layer.values),
        _index_format(layer.index),
    )
    described.keys, described.values, described.index = formats
    described.kv_heads = _arguments.integer("kv_heads", layer.kv_heads, 1)
    described.key_dim = _arguments.integer("head_dim", layer.head_dim, 1)
    described.value_dim = _arguments.positive_option("value_dim", layer.value_dim)
    described.window = _arguments.positive_option("window", layer.window)
    if _arguments.boolean("values_in_keys", layer.values_in_keys):
        described.flags = lib.KVS_LAYER_VALUES_IN_KEYS
    if layer.keep_first is not None:
        described.keep_first = _arguments.integer("keep_first", layer.keep_first, 0)
    if isinstance(layer.rope, Rope):
        described.rope = layer.rope._pointer
    elif layer.rope is not None and layer.rope is not False:
        raise _arguments.wrong_type("rope", layer.rope, "a kvsift.Rope")
    return described, (formats, layer.rope)


def _index_format(index: object) -> CData:
    if index is None or index is False:
        return NULL
    if index is not True and not isinstance(index, str):
        raise _arguments.wrong_type("index", index, "True, False or the name of a format")
    return _arguments.string("index", DEFAULT_INDEX_FORMAT if index is True else index)


def read_info(cache: CData, layer: int) -> LayerInfo:
    info = new_struct("kvs_layer_info*")
    check(lib.kvs_cache_get_layer_info(cache, layer, info))
    return LayerInfo(
        info.kv_heads,
        info.key_dim,
        info.value_dim,
        info.window or None,
        info.unsealed_page_bytes,
        info.sealed_page_bytes,
        to_str(info.kernel),
        to_str(info.index) or None,
        info.ratio or None,
        info.keep_first,
    )


def index_of(layers: tuple[LayerInfo, ...], layer: object) -> int:
    index = layer if type(layer) is int else _arguments.integer("layer", layer)
    if not 0 <= index < len(layers):
        _arguments.integer("layer", index)  # One that is too long to print.
        raise Error(f"layer is {index}, but the cache has {len(layers)} layers", Code.OUT_OF_RANGE)
    return index

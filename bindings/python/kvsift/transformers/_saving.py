"""Turns a transformers cache into plain data and back, for files and for pickle."""

import collections
import json
from typing import Any

import kvsift
from kvsift.transformers import _identity
from kvsift.transformers._layers import STATE_IN_MODEL
from kvsift.transformers._opaque import unsupported
from kvsift.transformers._rope import Turn
from kvsift.transformers._settings import Shape

_SAVED_FIELDS = ["_first", "_has_padding", "_weights", "_ids", "_skipped", "_is_private"]
_SAVED_FIELDS += ["_has_other_inputs", "_prompt_end"]


def snapshot(cache: Any) -> tuple[dict[str, Any], list[bytes]]:
    """Returns plain data, and the rows."""
    cache._check_whole()
    storage = cache._storage
    if max(storage.layers) >= len(cache._options["keys"]):
        raise unsupported("saving the cache of a model that adds layers to it")
    if cache._config.model_type in STATE_IN_MODEL:
        raise unsupported("saving the cache of a model whose layers hold their own state")
    rows = [row.to_bytes() for row in storage.sequences] if cache._length else []
    state = {
        "config": _identity.describe_config(cache._config),
        "options": json.dumps(cache._options, default=lambda number: number.item()),
        "rows": len(rows),
        "device": storage.device,
        "recent_format": storage.pool.recent_format,
        "real": storage.real,
        "shapes": {number: tuple(storage.shape(number) or ()) for number in storage.layers},
        "turns": {number: tuple(turn) for number, turn in storage.turns.items()},
        "lengths": {number: cache.layers[number].length for number in cache._seen},
        "states": {number: _plain(cache.layers[number]) for number in cache._blank_states},
        "fields": {name: getattr(cache, name) for name in _SAVED_FIELDS},
    }
    return state, rows


def restore(
    cls: type, config: Any, state: dict[str, Any], rows: list[Any], options: dict[str, Any]
) -> Any:
    """Makes a `cls` from a snapshot. `options` take the place of the saved ones."""
    saved = json.loads(state["options"])
    if not options.keys().isdisjoint({"max_tokens", "budget_bytes"}):
        saved |= {"max_tokens": None, "budget_bytes": None}
    cache = cls(config, **saved | options)
    if not rows:
        return cache
    storage, layers = cache._storage, cache.layers
    shapes = {number: Shape(*shape) for number, shape in state["shapes"].items()}
    storage.reshape(
        {i: layers[i].settings.layer(own, layers[i].window) for i, own in shapes.items()}
    )
    storage.set_turns({number: Turn(*turn) for number, turn in state["turns"].items()})
    storage.start(len(rows), state["device"], state["recent_format"])
    real = None if state["real"] is None else state["real"].cpu()
    # A row that began as a stored prefix has the name that it was found under.
    files = map(kvsift.File, rows)
    storage.replace([storage.pool.load(file, model=file.model) for file in files], real)
    for number, fields in state["states"].items():
        vars(layers[number]).update(fields)
        if fields.get("device") is not None:
            layers[number].device = state["device"]
    for number, length in state["lengths"].items():
        layers[number].length = length
    vars(cache).update(state["fields"])
    cache._seen, cache._is_unchecked = frozenset(state["lengths"]), True
    return cache


def _plain(layer: object) -> dict[str, Any]:
    """A stock layer's state, less its history of crops, and less what the config decides."""
    fields = vars(layer).items()
    return {
        name: value
        for name, value in fields
        if name != "settings" and not isinstance(value, collections.defaultdict)
    }

"""Profiles of the tiny models."""

import json

from tests.llama import models


def write_profile(path, formats, kv_heads=models.KV_HEADS):
    """Each layer has one of `formats`, for its keys and its values."""
    shape = {"kv_heads": kv_heads, "key_dim": models.HEAD_DIM, "value_dim": models.HEAD_DIM}
    layers = [shape | {"keys": name, "values": name} for name in formats]
    path.write_text(json.dumps({"kvsift_profile": 1, "layers": layers}))
    return path

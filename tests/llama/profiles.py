"""Profiles of the tiny models."""

import kvsift
from tests.llama import models


def write_profile(path, formats, kv_heads=models.KV_HEADS):
    """Each layer has one of `formats`, for its keys and its values."""
    layers = [kvsift.ProfileLayer(kv_heads, models.HEAD_DIM, name, name) for name in formats]
    kvsift.Profile(layers).save(path)
    return path

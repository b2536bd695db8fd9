"""Attention over paged, compressed KV caches.

Import kvsift.transformers to run a Hugging Face model on it.
"""

from kvsift._cache import Cache, Usage
from kvsift._codec import Codec
from kvsift._context import Context, default_context, instruction_sets
from kvsift._errors import Code, Error
from kvsift._layer import Layer, LayerInfo
from kvsift._library import LIBRARY_PATH, PAGE_TOKENS, VERSION
from kvsift._sequence import Sequence

__version__ = VERSION

__all__ = [
    "LIBRARY_PATH",
    "PAGE_TOKENS",
    "Cache",
    "Code",
    "Codec",
    "Context",
    "Error",
    "Layer",
    "LayerInfo",
    "Sequence",
    "Usage",
    "default_context",
    "instruction_sets",
]

"""Runs llama-cpp-python with its KV cache in kvsift.

    from kvsift.llama_cpp import Llama  # In place of llama_cpp's.

The first use builds the ggml plug-in; `python -m kvsift.llama_cpp` does that ahead of time.
"""

from kvsift.llama_cpp._device import Device, Notice, Usage
from kvsift.llama_cpp._llama import Llama

__all__ = ["Device", "Llama", "Notice", "Usage"]

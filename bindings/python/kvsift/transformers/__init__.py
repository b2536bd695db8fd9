"""Runs Hugging Face models on kvsift.

Importing this module registers cache_implementation="kvsift" and attn_implementation="kvsift":

    model.generate(ids, cache_implementation="kvsift")

    model = AutoModelForCausalLM.from_pretrained(name, attn_implementation="kvsift")
    model.generate(ids, past_key_values=kvsift.transformers.Cache(model.config))

With a stock cache or use_cache=False, such a model's attention runs in kvsift, uncompressed.

Under torch.compile, attention is the custom operation torch.ops.kvsift.attend. A decode step
compiles twice, for its first length and then for any, and serves every cache. Direct calls of
kvsift.attention() or Sequence.attend() break the graph.
"""

from transformers import AttentionInterface, AttentionMaskInterface

from kvsift._context import use_torch_threads
from kvsift.transformers import _generation
from kvsift.transformers._attention import attention
from kvsift.transformers._cache import Cache
from kvsift.transformers._compiled import describe_mask

use_torch_threads()
_generation.install()
AttentionInterface.register("kvsift", attention)
AttentionMaskInterface.register("kvsift", describe_mask)

__all__ = ["Cache"]

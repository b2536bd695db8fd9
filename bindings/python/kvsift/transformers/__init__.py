"""Runs Hugging Face models on kvsift.

Importing this module registers attn_implementation="kvsift":

    model = AutoModelForCausalLM.from_pretrained(name, attn_implementation="kvsift")
    model.generate(ids, past_key_values=kvsift.transformers.Cache(model.config))
"""

from transformers import AttentionInterface, AttentionMaskInterface

from kvsift.transformers._attention import attention
from kvsift.transformers._cache import Cache
from kvsift.transformers._mask import describe_mask

AttentionInterface.register("kvsift", attention)
AttentionMaskInterface.register("kvsift", describe_mask)

__all__ = ["Cache"]

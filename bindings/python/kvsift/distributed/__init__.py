"""Attention over contexts that outgrow one machine, on torch.distributed.

Start the program with torchrun. Every rank makes the same calls in the same order, and gets the
same results. A call that fails on one rank raises kvsift.Error on all of them, and changes nothing.
"""

from kvsift.distributed._cache import Cache, Sequence
from kvsift.distributed._group import Group, default_group
from kvsift.distributed._indexer import indexer_scores, indexer_top_k, sum_scores
from kvsift.distributed._states import merge_states

__all__ = [
    "Cache",
    "Group",
    "Sequence",
    "default_group",
    "indexer_scores",
    "indexer_top_k",
    "merge_states",
    "sum_scores",
]

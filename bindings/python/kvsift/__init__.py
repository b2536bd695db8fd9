"""Attention over paged, compressed KV caches.

Make a Cache, then a Sequence for each request, and call Sequence.attend() for each layer of each
step. Engines that own their pages call paged_attention(). Import kvsift.transformers to run a
Hugging Face model.

Arrays:
    They come from NumPy, PyTorch or any library with DLPack. They are read in place unless they are
    float64, misaligned or byte-swapped, or have a strided last axis; attention(), paged_attention()
    and plans read the last of those in place too. Pinned host memory counts as the CPU's. A tensor
    with no memory of its own is refused: a DTensor or another wrapper, a fake or meta tensor, or
    one inside torch.vmap. On a GPU, only PyTorch's tensors are ever converted.

    Results are made by the query's library, or by NumPy if that has no `from_dlpack`.

Contexts:
    A cache, codec or index runs on the `context` that it was made with, and its methods refuse any
    other. A function or an Index that names none takes default_context() of its arrays' device.

Ctrl-C:
    It is raised when the library returns, so a call has happened whole or not at all. It cancels a
    save or a load, undoes a step's begin() or batch() block, and leaves no lock held.
"""

from kvsift._attention import attention, paged_attention
from kvsift._cache import Cache, CacheUsage
from kvsift._codec import Codec
from kvsift._compress import Transform, compress
from kvsift._context import Context, Kernels, Memory, default_context, host_memory, instruction_sets
from kvsift._device import Device, Support
from kvsift._entry_pages import EntryPages
from kvsift._errors import Code, Error
from kvsift._file import File
from kvsift._gpu_array import GpuArray
from kvsift._graph import Graph
from kvsift._index import Entries, Index
from kvsift._indexer import indexer_scores, indexer_top_k
from kvsift._latent import latent_attention
from kvsift._layer import DEFAULT_INDEX_FORMAT, Layer, LayerInfo
from kvsift._library import LIBRARY_PATH, PAGE_TOKENS, VERSION
from kvsift._linear import gemv, lora
from kvsift._marks import Rope
from kvsift._merge import merge_states
from kvsift._page_format import SEALED_PAGE, PageFormat
from kvsift._plan import Plan, Run
from kvsift._profile import Profile, ProfileLayer
from kvsift._prompt import Content, PrefixUsage
from kvsift._query import Query
from kvsift._sequence import Sequence
from kvsift._sparse import Report
from kvsift._step import Step
from kvsift._stream import Stream
from kvsift._top_k import top_k

__version__ = VERSION

__all__ = [
    "DEFAULT_INDEX_FORMAT",
    "LIBRARY_PATH",
    "PAGE_TOKENS",
    "SEALED_PAGE",
    "Cache",
    "CacheUsage",
    "Code",
    "Codec",
    "Content",
    "Context",
    "Device",
    "Entries",
    "EntryPages",
    "Error",
    "File",
    "GpuArray",
    "Graph",
    "Index",
    "Kernels",
    "Layer",
    "LayerInfo",
    "Memory",
    "PageFormat",
    "Plan",
    "PrefixUsage",
    "Profile",
    "ProfileLayer",
    "Query",
    "Report",
    "Rope",
    "Run",
    "Sequence",
    "Step",
    "Stream",
    "Support",
    "Transform",
    "attention",
    "compress",
    "default_context",
    "gemv",
    "host_memory",
    "indexer_scores",
    "indexer_top_k",
    "instruction_sets",
    "latent_attention",
    "lora",
    "merge_states",
    "paged_attention",
    "top_k",
]

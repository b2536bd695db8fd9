"""One call of each feature, as Python makes it. C, Rust and Go have programs that do the same.

A program takes a Shape's sizes as its arguments. For each line that it reads, with a count and a
feature's name, it makes that many calls on one thread, and prints the nanoseconds that each took
and the first value of the output. Every tensor is the start of one array of hashed floats.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np

import kvsift

_BEST, _RANK, _SLOTS, _WINDOW, _RATIO, _PAGE = 16, 8, 16, 128, 4, 64


@dataclasses.dataclass(frozen=True)
class Shape:
    tokens: int
    heads: int
    q_heads: int
    dim: int
    rows: int  # Of a chunk.
    batch: int


def features(shape: Shape, convert: Callable[[np.ndarray], Any]) -> dict[str, Callable[[], Any]]:
    """Each call returns the floats that it computes, or None. `convert` makes a caller's array."""
    tokens, heads, q_heads, dim, rows, batch = dataclasses.astuple(shape)
    count = 2 * (tokens * heads + rows * q_heads) * dim
    hashes = np.arange(count, dtype=np.uint32) * np.uint32(2654435761)
    data = ((hashes ^ hashes >> 15) * np.uint32(2246822519) >> 16).astype(np.float32) / 32768 - 1

    def floats(*sizes: int) -> Any:
        return convert(data[: math.prod(sizes)].reshape(sizes))

    def new_rows(count: int) -> tuple[Any, Any, Any]:
        return floats(count, q_heads, dim), floats(count, heads, dim), floats(count, heads, dim)

    one, chunk, each = new_rows(1), new_rows(rows), new_rows(batch)
    q, keys, latents = one[0], floats(tokens, heads, dim), floats(tokens, 1, dim)
    padded, prompt, dense = q[None], chunk[0][None], keys[None]
    small_pages, pages = (floats(tokens // n, n, heads, dim) for n in (_SLOTS, _PAGE))
    ids = convert(np.arange(tokens, dtype=np.int32))
    table, length = ids[None, : len(small_pages)], ids[:1] + len(small_pages) * _SLOTS
    vectors, raw, scores = floats(tokens, dim), floats(tokens, 2 * dim), floats(q_heads, tokens)
    matrix, x, weights = floats(tokens, heads * dim), floats(heads * dim), floats(1, q_heads)
    adapter, y = (floats(dim), floats(_RANK, dim), floats(tokens, _RANK)), floats(tokens) * 0
    states = floats(2, rows, q_heads, dim), floats(2, rows, q_heads)

    context = kvsift.Context(threads=1)
    layer = kvsift.Layer(heads, dim, index="fib1")
    entry_layers = [
        kvsift.Layer(1, dim, ratio=1, window=_WINDOW),
        kvsift.Layer(1, dim, ratio=_RATIO),
    ]
    cache, entry_cache = (
        kvsift.Cache(layers, budget_bytes=2**30, context=context)
        for layers in ([layer], entry_layers)
    )

    def filled() -> kvsift.Sequence:
        made = cache.sequence()
        made.append(0, keys, keys)
        return made

    def compressed() -> kvsift.Sequence:
        made = entry_cache.sequence()
        made.append(0, latents)
        made.compress(1, raw, raw)
        return made

    sequence, entries, index = filled(), compressed(), kvsift.Index(keys, context=context)
    sequence.publish(ids)
    saved = sequence.to_bytes()
    forks = [sequence.fork() for _ in range(batch)]
    step = cache.step(batch, tokens + 1)
    page_format = kvsift.PageFormat(heads, dim, index="fib1", context=context)
    sealed = page_format.new_pool(len(pages))
    plan = kvsift.Plan(
        q_heads=q_heads, kv_heads=heads, head_dim=dim, max_keys=tokens, keys="f32", context=context
    )
    workspace = plan.new_workspace()
    codec = kvsift.Codec("fib4", dim, context=context)

    def run_step() -> Any:
        with step.batch(forks):
            output = step.attend(0, *each)
        for fork in forks:
            fork.truncate(tokens)
        return output

    def lora() -> Any:
        kvsift.lora(y, *adapter, context=context)

    def drop(_: object) -> None:
        return None

    return {
        "decode": lambda: sequence.attend(0, *one, append=False),
        "chunk": lambda: sequence.attend(0, *chunk, append=False),
        "sample": lambda: sequence.attend(0, *one, budget=0.05, append=False),
        "batch": lambda: cache.attend(forks, 0, *each, offsets=range(batch + 1), append=False),
        "step": run_step,
        "append": lambda: filled().close(),
        "fork": lambda: sequence.fork().close(),
        "read": lambda: sequence.read(0, like=q)[0],
        "save": lambda: drop(sequence.to_bytes()),
        "load": lambda: cache.load(saved).close(),
        "prefix": lambda: cache.find_prefix(ids).close(),
        "int8": lambda: kvsift.attention(
            prompt, dense, dense, causal=True, precision="int8", context=context
        ),
        "pages": lambda: kvsift.paged_attention(
            padded, small_pages, small_pages, table, length, context=context
        ),
        "plan": lambda: plan.run(padded, dense, dense, workspace=workspace),
        "seal": lambda: drop(page_format.seal(pages, pages, sealed=sealed)),
        "encode": lambda: drop(codec.encode(vectors)),
        "index": lambda: kvsift.Index(keys, context=context).close(),
        "search": lambda: index.search(q, _BEST)[1],
        "top-k": lambda: kvsift.top_k(scores, _BEST, context=context)[1],
        "gemv": lambda: kvsift.gemv(matrix, x, context=context),
        "lora": lora,
        "merge": lambda: kvsift.merge_states(*states, context=context)[0],
        "compress": lambda: compressed().close(),
        "indexer": lambda: entries.indexer_top_k(1, q, weights, _BEST)[1],
        "latent": lambda: entries.latent_attention(q, window_layer=0, entry_layer=1),
    }

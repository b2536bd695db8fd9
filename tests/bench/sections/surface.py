"""Attention over the caller's memory: prefill, its pages, a shared prefix and a tiny call."""

import ctypes
import functools
from collections.abc import Callable, Iterator

import torch

import kvsift
from kvsift._library import check, ffi, lib
from tests.bench import native_build, peer_torch
from tests.bench.report import Row, Table, Target, progress
from tests.bench.shape import HEAD_DIM, KV_HEADS, LONG, Q_HEADS, SHORT
from tests.bench.timing import Contestant, layers_to_rotate, median_milliseconds
from tests.bench.workload import (
    Bench,
    Inputs,
    causal_work,
    decode_work,
    empty_sequence,
    kvsift_decode,
    peer_copy,
)

_WINDOW = 512
_SLOTS = 16
_SEQUENCES = 16
_OWN_TOKENS = 128  # What each sequence adds to the prefix.
_TINY_KEYS = 16
_TINY_REPEATS = 1000


def _prefill(tokens: int, most_rounds: int, bench: Bench) -> Iterator[Table]:
    title = f"Causal attention over {tokens:,} tokens in f32"
    progress(title)
    inputs = Inputs.random(tokens, tokens)
    states = map(peer_copy, (inputs.q, inputs.k, inputs.v))
    causal = functools.partial(kvsift.attention, *states, causal=True, context=bench.context)
    peers = peer_torch.causal_prefill(inputs)
    windowed = f"kvsift, window of {_WINDOW}"
    kernels = peers | {"kvsift": [causal], windowed: [functools.partial(causal, window=_WINDOW)]}
    error = peer_torch.percent_error([causal], peers["torch f32 enable_gqa"])
    limits = bench.limits("f32")
    times = median_milliseconds(title, kernels | limits.contestants, min(bench.rounds, most_rounds))
    rates = limits.rates(times)
    best_peer = min(times[name] for name in peers)
    works = {name: causal_work(tokens, _WINDOW if name == windowed else None) for name in kernels}
    rows: list[Row] = [
        {
            "kernel": name,
            "ms": times[name],
            "x PyTorch": best_peer / times[name],
            **rates.columns(work, times[name]),
        }
        for name, work in works.items()
    ]
    where = f"{tokens // 1024}k"
    speedup = best_peer / times["kvsift"]
    targets = [Target(f"causal attention at {where}, x PyTorch f32", speedup, "at least", 1.1)]
    of_peak = 100 * rates.floor(works["kvsift"]) / times["kvsift"]
    targets.append(Target(f"causal attention at {where}, % of peak", of_peak, "at least", 80))
    if tokens == 8192:
        share = times[windowed] / times["kvsift"]
        targets.append(Target(f"window of {_WINDOW} at {where} / causal", share, "at most", 0.2))
    yield rates.record(
        Table(title, rows, targets, [f"kvsift differs from PyTorch by {error:.1e}%."])
    )


def _scattered(tokens: torch.Tensor, table: torch.Tensor, head_major: bool) -> torch.Tensor:
    """Lays `[tokens, heads, dim]` out as an f16 pool, in which page i lies at `table[i]`."""
    pages = tokens.half().view(-1, _SLOTS, KV_HEADS, HEAD_DIM)[table.argsort()]
    return peer_copy(pages.transpose(1, 2) if head_major else pages)


def _paged_decode(context: kvsift.Context, inputs: Inputs, head_major: bool) -> Contestant:
    tokens = len(inputs.k)
    lengths = torch.tensor([tokens])
    attend = functools.partial(kvsift.paged_attention, head_major=head_major, context=context)
    calls = []
    for _ in range(layers_to_rotate(4 * inputs.k.numel())):
        table = torch.randperm(tokens // _SLOTS, dtype=torch.int32)
        k, v = (_scattered(states, table, head_major) for states in (inputs.k, inputs.v))
        calls.append(functools.partial(attend, inputs.q, k, v, table[None], lengths))
    return calls


def _pages(bench: Bench) -> Iterator[Table]:
    for tokens in (SHORT, LONG):
        title = f"Decode over a caller's shuffled f16 pages of {_SLOTS}, at {tokens:,} tokens"
        inputs = Inputs.random(1, tokens)
        own = kvsift_decode(bench.context, "f16", inputs)
        layouts = {
            "token-major": _paged_decode(bench.context, inputs, head_major=False),
            "head-major": _paged_decode(bench.context, inputs, head_major=True),
        }
        kernels = {"the cache's": own} | layouts
        limits = bench.limits("f32")
        times = median_milliseconds(title, kernels | limits.contestants, bench.rounds)
        rates = limits.rates(times)
        ratios = {name: time / times["the cache's"] for name, time in times.items()}
        rows: list[Row] = [
            {
                "pages": name,
                "ms": times[name],
                "time / the cache's": ratios[name],
                **rates.columns(decode_work("f16", inputs), times[name]),
                "error %": peer_torch.percent_error(calls, own),
            }
            for name, calls in kernels.items()
        ]
        targets = [
            Target(
                f"{name} pages at {tokens // 1024}k / the cache's", ratios[name], "at most", 1.15
            )
            for name in layouts
        ]
        yield rates.record(Table(title, rows, targets))


def _batch_in_a_cache(context: kvsift.Context, inputs: Inputs, shared: bool) -> Contestant:
    """The inputs' last tokens are each sequence's own."""
    first = empty_sequence(context, "f16", _SEQUENCES * len(inputs.k))
    cache = first.cache
    if shared:
        first.append(0, inputs.k[:LONG], inputs.v[:LONG])
    batch = [first.fork() for _ in range(_SEQUENCES)]
    for sequence in batch:
        start = sequence.length()
        sequence.append(0, inputs.k[start:], inputs.v[start:])
    return [functools.partial(cache.attend, batch, 0, inputs.q, offsets=range(_SEQUENCES + 1))]


def _batch_in_a_pool(context: kvsift.Context, inputs: Inputs, shared: bool) -> Contestant:
    common = LONG // _SLOTS if shared else 0
    own = len(inputs.k) // _SLOTS - common
    pools = []
    for states in (inputs.k, inputs.v):
        pages = states.half().view(-1, _SLOTS, KV_HEADS, HEAD_DIM)
        pools.append(peer_copy(torch.cat([pages[:common], *[pages[common:]] * _SEQUENCES])))
    own_pages = common + torch.arange(_SEQUENCES * own).view(_SEQUENCES, own)
    table = torch.cat([torch.arange(common).expand(_SEQUENCES, -1), own_pages], dim=1)
    lengths = torch.full((_SEQUENCES,), len(inputs.k))
    attend = functools.partial(kvsift.paged_attention, context=context)
    return [functools.partial(attend, inputs.q, *pools, table, lengths)]


def _prefix(bench: Bench) -> Iterator[Table]:
    title = f"Decode of {_SEQUENCES} sequences with a prefix of {LONG:,} f16 tokens"
    inputs = Inputs.random(_SEQUENCES, LONG + _OWN_TOKENS)
    rows: list[Row] = []
    targets = []
    for where, batch in (("the cache", _batch_in_a_cache), ("a caller's pool", _batch_in_a_pool)):
        progress(f"filling {where}")
        kernels = {
            "unshared": batch(bench.context, inputs, shared=False),
            "shared": batch(bench.context, inputs, shared=True),
        }
        error = peer_torch.percent_error(kernels["shared"], kernels["unshared"])
        times = median_milliseconds(title, kernels, bench.rounds)
        del kernels  # Over 2 GB.
        speedup = times["unshared"] / times["shared"]
        columns = {f"{name} ms": time for name, time in times.items()}
        rows.append({"pages": where, **columns, "x unshared": speedup, "error %": error})
        targets.append(Target(f"shared prefix in {where}, x unshared", speedup, "at least", 1.5))
    yield Table(title, rows, targets, [f"Each has {_OWN_TOKENS} tokens more, and {Q_HEADS} heads."])


def _tiny(bench: Bench) -> Iterator[Table]:
    title = f"One f32 head of size {HEAD_DIM} over {_TINY_KEYS} keys"
    repeat = native_build.load("tiny_call", bench.build_dir).repeat_tiny_call
    repeat.argtypes = [*[ctypes.c_void_p] * 6, *[ctypes.c_int64] * 3]
    repeat.restype = ctypes.c_size_t
    q, output = torch.randn(2, 1, 1, HEAD_DIM)
    k, v = torch.randn(2, _TINY_KEYS, 1, HEAD_DIM)
    handles = [int(ffi.cast("uintptr_t", x)) for x in (lib.kvs_attention, bench.context._pointer())]
    data = [tensor.data_ptr() for tensor in (q, k, v, output)]

    def from_c() -> torch.Tensor:
        check(ffi.cast("kvs_error*", repeat(*handles, *data, _TINY_KEYS, HEAD_DIM, _TINY_REPEATS)))
        return output

    def from_python(*arrays: object) -> Contestant:
        return [functools.partial(kvsift.attention, *arrays, context=bench.context)]

    kernels = {
        "C": [from_c],
        "Python, NumPy": from_python(q.numpy(), k.numpy(), v.numpy()),
        "Python, PyTorch": from_python(q, k, v),
    }
    exact = [lambda: torch.softmax(q[0] @ k[:, 0].T / HEAD_DIM**0.5, dim=-1) @ v[:, 0]]
    times = median_milliseconds(title, kernels, bench.rounds)
    times["C"] /= _TINY_REPEATS
    rows: list[Row] = [
        {
            "caller": name,
            "microseconds": 1e3 * times[name],
            "error %": peer_torch.percent_error(calls, exact),
        }
        for name, calls in kernels.items()
    ]
    yield Table(
        title, rows, [Target("tiny call from C, microseconds", 1e3 * times["C"], "at most", 5)]
    )


PARTS: dict[str, Callable[[Bench], Iterator[Table]]] = {
    "surface-prefill-2k": functools.partial(_prefill, 2048, 7),
    "surface-prefill-8k": functools.partial(_prefill, 8192, 3),  # Each call takes seconds.
    "surface-pages": _pages,
    "surface-prefix": _prefix,
    "surface-tiny": _tiny,
}

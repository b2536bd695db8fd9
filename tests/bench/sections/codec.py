"""How long a codec takes to make, and how fast one thread encodes and decodes."""

import functools
from collections.abc import Iterator

import torch

import kvsift
from tests.bench.report import Row, Table, Target, progress
from tests.bench.shape import HEAD_DIM
from tests.bench.timing import Contestant, median_milliseconds, seconds
from tests.bench.workload import NAMED_FORMATS, Bench

_FORMATS = (*NAMED_FORMATS, "fp8", "fib(4,32)", "fib(2,256)")
_VECTORS = 32768


def run(bench: Bench) -> Iterator[Table]:
    title = f"Codecs at size {HEAD_DIM} on one thread, in millions of vectors a second"
    progress(title)
    make = functools.partial(kvsift.Codec, dim=HEAD_DIM, context=kvsift.Context(threads=1))
    vectors = torch.randn(_VECTORS, HEAD_DIM)
    # Only the first creation is timed, as later ones might find tables ready.
    creation = {name: 1e3 * seconds(functools.partial(make, name)) for name in _FORMATS}
    contestants: dict[str, Contestant] = {}
    for name in _FORMATS:
        codec = make(name, scale_rule="unbiased")
        key_codec = make(name, scale_rule="unbiased", search_gains=True)
        contestants[f"{name} encode"] = [functools.partial(codec.encode, vectors)]
        contestants[f"{name} encode keys"] = [functools.partial(key_codec.encode, vectors)]
        contestants[f"{name} decode"] = [functools.partial(codec.decode, codec.encode(vectors))]
    times = median_milliseconds("Codecs", contestants, bench.rounds)
    rates = {name: _VECTORS / time / 1e3 for name, time in times.items()}

    rows: list[Row] = [
        {
            "format": name,
            "ms to create": creation[name],
            **{work: rates[f"{name} {work}"] for work in ("encode", "encode keys", "decode")},
        }
        for name in _FORMATS
    ]
    slowest_creation = max(creation[name] for name in NAMED_FORMATS)
    targets = [
        Target("fib4 encoding, million vectors/s", rates["fib4 encode"], "at least", 1),
        Target("slowest named codec to create, ms", slowest_creation, "at most", 50),
    ]
    yield Table(title, rows, targets, ["Keys are encoded with three gains, as in a sealed page."])

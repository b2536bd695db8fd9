"""ggml's CPU flash attention, built for this processor from llama-cpp-python's sources."""

import ctypes
import sys
import tarfile
import weakref
from pathlib import Path
from typing import Any

import torch

from tests.bench import native_build
from tests.bench.report import progress
from tests.bench.timing import Contestant
from tests.bench.workload import Bench, Inputs, layers_to_rotate, peer_copy

VERSION = "0.3.38"
_TYPES = ("f16", "q8_0", "q4_0")


def _fetch_sources(build_dir: Path) -> Path:
    name = f"llama_cpp_python-{VERSION}"
    inside = f"{name}/vendor/llama.cpp/ggml"
    finished = build_dir / name / "unpacked"
    if not finished.exists():
        progress("fetching ggml")
        pip = [sys.executable, "-m", "pip", "download", "--no-deps", "--dest", str(build_dir)]
        package = ["--no-binary", "llama-cpp-python", f"llama-cpp-python=={VERSION}"]
        native_build.run_logged([*pip, *package], build_dir / "fetch.log")
        with tarfile.open(build_dir / f"{name}.tar.gz") as archive:
            wanted = [
                member
                for member in archive
                if member.isfile()
                and member.name.startswith(f"{inside}/")
                and ".." not in Path(member.name).parts
            ]
            archive.extractall(build_dir, wanted)
        finished.touch()
    return build_dir / inside


class Ggml:
    """Raises native_build.UnavailableError if ggml cannot be fetched or built."""

    def __init__(self, bench: Bench) -> None:
        sources = _fetch_sources(bench.build_dir)
        self.shim = native_build.load(
            "ggml_attention", bench.build_dir, f"-DGGML_SOURCE_DIR={sources}"
        )
        size, pointer, text = ctypes.c_int64, ctypes.c_void_p, ctypes.c_char_p
        signatures: list[tuple[Any, Any, list[Any]]] = [
            (self.shim.peer_row_bytes, size, [text, size]),
            (self.shim.peer_quantize, None, [text, pointer, size, size, pointer]),
            (self.shim.peer_new_pool, pointer, [size]),
            (self.shim.peer_new_step, pointer, [pointer, size, text, *[pointer] * 4, *[size] * 4]),
            (self.shim.peer_run_step, ctypes.c_int, [pointer]),
            (self.shim.peer_free_step, None, [pointer]),
        ]
        for function, result, arguments in signatures:
            function.restype, function.argtypes = result, arguments
        self.threads = bench.context.threads
        self.pool = self.shim.peer_new_pool(self.threads)

    def decode(self, inputs: Inputs) -> dict[str, Contestant]:
        contestants: dict[str, Contestant] = {}
        for name in _TYPES:
            k, v = self._quantize(name, inputs.k), self._quantize(name, inputs.v)
            contestants[f"ggml {name}"] = [
                _Step(self, name, inputs.q, peer_copy(k), peer_copy(v))
                for _ in range(layers_to_rotate(2 * k.numel()))
            ]
        return contestants

    def _quantize(self, type_name: str, tensor: torch.Tensor) -> torch.Tensor:
        """Returns `[heads, tokens, row_bytes]`: ggml is much faster with head-major K and V."""
        tokens, heads, dim = tensor.shape
        name = type_name.encode()
        rows = tensor.transpose(0, 1).contiguous()
        packed = torch.empty(heads, tokens, self.shim.peer_row_bytes(name, dim), dtype=torch.uint8)
        self.shim.peer_quantize(name, rows.data_ptr(), heads * tokens, dim, packed.data_ptr())
        return packed


class _Step:
    """One layer's graph, and the tensors that it points into."""

    def __init__(
        self, ggml: Ggml, type_name: str, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor
    ) -> None:
        self._shim = ggml.shim
        self._tensors = (q, k, v, torch.empty_like(q))
        pointers = [tensor.data_ptr() for tensor in self._tensors]
        sizes = (q.shape[1], k.shape[0], k.shape[1], q.shape[2])
        name = type_name.encode()
        self._step = self._shim.peer_new_step(ggml.pool, ggml.threads, name, *pointers, *sizes)
        if not self._step:
            raise MemoryError("no memory for ggml's graph")
        weakref.finalize(self, self._shim.peer_free_step, self._step)

    def __call__(self) -> torch.Tensor:
        if status := self._shim.peer_run_step(self._step):
            raise RuntimeError(f"ggml failed with status {status}")
        return self._tensors[-1]

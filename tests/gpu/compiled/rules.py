"""What the compiled kernels must be like."""

import re
from collections.abc import Iterator

from tests.gpu.compiled.code import Kernel

# Patterns of the kernels' names. Each must match some kernel on every architecture.
ON_MATRIX_UNITS = (
    "^TiledAttention<Prefill",
    "^TiledAttention<Decode",
    "^TiledGemv",
    "^TiledScores",
    "^TiledLatent",
)
STREAMING = (*ON_MATRIX_UNITS, "^Gemv")
WARPS = "^WarpDecode"
HOPPER = "^Hopper"
# These have no body there, and are never launched.
UNUSED = {"gfx1100": r"^WarpDecode|^TiledLatentKernel<\d+, 32>"}

MATRIX_INSTRUCTION = r"HG?MMA|v_mfma_f32|v_wmma_f32"
WIDE_LOAD = r"LDG\S*\.128|UTMALDG|(global|flat|buffer)_load_(dwordx4|b128)"


def has(kernel: Kernel, instruction: str) -> bool:
    return any(re.match(instruction, name) for name in kernel.instructions)


def breaches(kernels: list[Kernel], architecture: str) -> Iterator[str]:
    """Of one architecture's kernels."""
    wanted = [(name, MATRIX_INSTRUCTION, "matrix instruction") for name in ON_MATRIX_UNITS]
    wanted += [(name, WIDE_LOAD, "load of 16 bytes") for name in STREAMING]
    if architecture.startswith(("sm_", "gfx9")):
        wanted += [(WARPS, MATRIX_INSTRUCTION, "matrix instruction")]
        wanted += [(WARPS, WIDE_LOAD, "load of 16 bytes")]
    if architecture == "sm_90a":
        wanted += [(HOPPER, "HGMMA", "wgmma"), (HOPPER, "UTMALDG", "bulk tensor copy")]
    if re.match(r"sm_(9|1\d)\d", architecture):  # These are launched before earlier ones end.
        wanted += [("", "ACQBULK", "wait for the kernels before it")]
    if unused := UNUSED.get(architecture):
        kernels = [kernel for kernel in kernels if not re.search(unused, kernel.name)]
    for pattern, instruction, what in wanted:
        family = [kernel for kernel in kernels if re.search(pattern, kernel.name)]
        if not family:
            yield f"no kernel is named like {pattern}"
        yield from (f"{k.name} has no {what}" for k in family if not has(k, instruction))
    for kernel in kernels:
        if kernel.spilled_bytes > 0:
            yield f"{kernel.name} spills {kernel.spilled_bytes} bytes"

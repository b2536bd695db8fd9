"""Stand-ins for a vendor's software, which lead a backend library to its other refusals."""

import subprocess
from collections.abc import Iterator
from pathlib import Path

OLD_NVIDIA_DRIVER = """
int cuDriverGetVersion(int* version) { *version = 11040; return 0; }
int cuInit(unsigned flags) { return 0; }
"""

# Loaded before the real runtime, it takes the place of these few functions.
UNKNOWN_AMD_CARD = """
#include <hip/hip_runtime_api.h>
#include <string.h>
hipError_t hipGetDeviceCount(int* count) { *count = 1; return hipSuccess; }
hipError_t hipGetDevice(int* device) { *device = 0; return hipSuccess; }
hipError_t hipThreadExchangeStreamCaptureMode(hipStreamCaptureMode* mode) { return hipSuccess; }
hipError_t hipGetDeviceProperties(hipDeviceProp_t* properties, int device) {
  strcpy(properties->name, "Mock");
  strcpy(properties->gcnArchName, "gfx906:sramecc+:xnack-");
  return hipSuccess;
}
"""


def build(source: str, library: Path, *flags: str) -> Path:
    command = ["cc", "-shared", "-fPIC", *flags, "-x", "c", "-", "-o", str(library)]
    subprocess.run(command, input=source, text=True, check=True)
    return library


def refusals(
    vendor: str, hip_includes: str, folder: Path
) -> Iterator[tuple[str, dict[str, str], str]]:
    """A device, the environment to open it in, and a pattern of the message."""
    if vendor == "cuda":
        driver = build(OLD_NVIDIA_DRIVER, folder / "libcuda.so.1", "-Wl,-soname,libcuda.so.1")
        yield "cuda", {"LD_PRELOAD": str(driver)}, r"too old: it supports CUDA 11\.4, and"
    else:
        flags = ("-D__HIP_PLATFORM_AMD__", f"-I{hip_includes}")
        variables = {"LD_PRELOAD": str(build(UNKNOWN_AMD_CARD, folder / "card.so", *flags))}
        yield "hip", variables, "Mock is gfx906, and the backend library was built only for gfx"
        yield "hip:1", variables, "there is no device 1: the AMD driver shows 1"

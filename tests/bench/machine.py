"""What Linux reports about the processor and this process."""

import ctypes
import os
import platform
from pathlib import Path

_ASSUMED_CACHE_BYTES = 64 * 2**20


def _fields(path: str) -> dict[str, str]:
    pairs = (line.partition(":") for line in Path(path).read_text().splitlines())
    return {name.strip(): value.strip() for name, _, value in pairs}


def processor_name() -> str:
    """Includes the family and model, since virtual machines often hide the product's name."""
    info = _fields("/proc/cpuinfo")
    if "model name" not in info or "cpu family" not in info:
        return f"{platform.machine()} (part {info.get('CPU part', 'unknown')})"
    return f"{info['model name']} (family {info['cpu family']}, model {info['model']})"


def last_level_cache_bytes() -> int:
    files = Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
    sizes = [int(file.read_text().strip().removesuffix("K")) * 1024 for file in files]
    return max(sizes, default=_ASSUMED_CACHE_BYTES)


def others_cpu_seconds() -> float:
    """Processor time that other processes have used, from an arbitrary start."""
    user, nice, system = map(int, Path("/proc/stat").read_text().split()[1:4])
    return (user + nice + system) / os.sysconf("SC_CLK_TCK") - sum(os.times()[:4])


def resident_bytes() -> int:
    return int(_fields("/proc/self/smaps_rollup")["Rss"].split()[0]) * 1024


def heap_bytes() -> int:
    """What glibc's malloc has handed out and not had back."""
    fields = "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost"

    class Heap(ctypes.Structure):
        _fields_ = tuple((name, ctypes.c_size_t) for name in fields.split())

    heap = ctypes.CFUNCTYPE(Heap)(("mallinfo2", ctypes.CDLL(None)))()
    return int(heap.uordblks + heap.hblkhd)


def trim_heap() -> None:
    """Returns malloc's free memory to the system, so that using it again counts as growth."""
    ctypes.CDLL(None).malloc_trim(0)


def peak_resident_bytes() -> int:
    return int(_fields("/proc/self/status")["VmHWM"].split()[0]) * 1024


def reset_peak_resident_bytes() -> None:
    Path("/proc/self/clear_refs").write_text("5")

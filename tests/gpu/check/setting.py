"""The device under test, and where the bundle keeps what runs on it."""

import time
from dataclasses import dataclass, field
from pathlib import Path

from tests.gpu.programs import output_of

BUNDLE = Path(__file__).resolve().parents[3]
VENDORS = ("cuda", "hip")


class CannotRunError(Exception):
    """A step or a measurement is skipped, for this reason."""


def facts_of(lines: list[str]) -> dict[str, str]:
    """Reads lines of `name: value`, and leaves out any others."""
    pairs = (line.partition(": ") for line in lines)
    return {name: value for name, found, value in pairs if found and name.isidentifier()}


@dataclass
class Setting:
    device: str  # Such as "cuda:0".
    output: Path
    emulator: Path | None
    hopper: bool
    facts: dict[str, str] = field(default_factory=dict)
    trouble: str = ""  # Why the device does not open.

    @property
    def vendor(self) -> str:
        return self.device.partition(":")[0]

    @property
    def backend_folder(self) -> Path:
        return self.emulator or BUNDLE / "lib"

    @property
    def variables(self) -> dict[str, str]:
        return {
            "KVSIFT_BACKEND_PATH": str(self.backend_folder),
            "KVSIFT_LIBRARY": str(BUNDLE / "lib/libkvsift.so.0"),
            "KVSIFT_TEST_DEVICE": self.device,
            "KVSIFT_TEST_DATA": str(BUNDLE / "tests/data"),
        }

    def open(self) -> "Setting":
        command = [str(BUNDLE / "bin/kvsift_gpu_bench"), self.device]
        lines, trouble = output_of(command, self.variables, time.monotonic() + 120)
        if trouble:
            self.trouble = lines[-1] if lines else f"opening {self.device}: {trouble}"
        else:
            self.facts = facts_of(lines)
        return self

    def require_device(self) -> None:
        if self.trouble:
            raise CannotRunError("no device opened")

    def require_hopper(self) -> None:
        self.require_device()
        if self.facts["architecture"] != "sm_90":
            raise CannotRunError(f"it needs sm_90, and this is {self.facts['architecture']}")
        if not self.hopper:
            raise CannotRunError("a mistake in these kernels can hang a device; ask with --hopper")

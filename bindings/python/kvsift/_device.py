"""What planning knows of a device."""

import dataclasses
import enum

from kvsift import _arguments
from kvsift._context import Context, Kernels, resolve
from kvsift._library import CData, check, ffi, lib, new_struct, to_str
from kvsift._location import DEVICE_NAMES, DEVICE_TYPES


class Support(enum.IntEnum):
    """How well a device handles a format at a head size. Only UNSUPPORTED is false."""

    UNSUPPORTED = lib.KVS_UNSUPPORTED
    SUPPORTED = lib.KVS_SUPPORTED
    TUNED = lib.KVS_TUNED


@dataclasses.dataclass(frozen=True)
class Device:
    """Describes a device, which need not be present.

    Attributes:
        type: "cpu", "cuda" or "hip".
        architecture: An instruction set such as "avx2", or a GPU's such as "sm_90" or "gfx942".
        processors: Threads, multiprocessors or compute units.
        shared_bytes: Shared memory that a GPU's block may take; by default, its architecture's.
        disabled_kernels: Those that are switched off, by request or by the self-check.
        name: A GPU's product name. Planning ignores it.
    """

    type: str
    architecture: str
    processors: int
    shared_bytes: int | None = None
    disabled_kernels: Kernels | int = 0
    name: str = dataclasses.field(default="", compare=False)

    @staticmethod
    def of(context: Context | None = None, *, processors: int | None = None) -> "Device":
        """Describes a context's device. Give `processors` to plan for workers of your own."""
        info = resolve(context)._device_info()
        return Device(
            DEVICE_NAMES[info.type],
            to_str(info.architecture),
            _arguments.positive_option("processors", processors) or info.processors,
            info.shared_bytes or None,
            Kernels(info.disabled_kernels),
            to_str(info.name),
        )

    def supports(self, format: str, head_dim: int) -> Support:
        """Says whether it attends over a format at a head size, and with a tuned kernel."""
        info, _architecture = self._describe()
        name = _arguments.string("format", format)
        support = ffi.new("int32_t*")
        size = _arguments.integer("head_dim", head_dim)
        check(lib.kvs_device_supports(info, name, size, support))
        return Support(support[0])

    def _describe(self) -> tuple[CData, object]:
        """Returns a `kvs_device_info*`, and what must outlive it."""
        info = new_struct("kvs_device_info*")
        info.type = _arguments.choice("type", self.type, DEVICE_TYPES)
        info.architecture = name = _arguments.string("architecture", self.architecture)
        info.processors = _arguments.integer("processors", self.processors)
        info.shared_bytes = _arguments.positive_option("shared_bytes", self.shared_bytes)
        info.disabled_kernels = _arguments.integer("disabled_kernels", self.disabled_kernels, 0)
        return info, name

"""The ggml device that holds a model's KV cache."""

import contextlib
import dataclasses
import os
import tempfile
import threading
import warnings
from collections.abc import Iterator

from kvsift import _arguments
from kvsift._errors import Code, Error
from kvsift._file import checked_path
from kvsift._library import NULL, CData, ffi, new_struct, to_str
from kvsift._profile import Profile
from kvsift._sparse import parse_budget
from kvsift.llama_cpp import _build, _plugin

# llama.cpp's models hold a device by its address, so only close() may free one.
_open: set["Device"] = set()


class Notice(UserWarning):
    """A setting, or a kind of layer, leaves some or all of the cache outside kvsift."""


@dataclasses.dataclass(frozen=True)
class Usage:
    """What a device's caches hold, over all their layers.

    Attributes:
        layers: Layers whose keys and values are in kvsift's pages.
        attentions: Attention calls that kvsift has served so far.
        pages_sealed: Pages sealed so far.
        bytes_used: In pages now.
        bytes_saved: What the same cells take in f16, less `bytes_used`.
    """

    layers: int = 0
    attentions: int = 0
    pages_sealed: int = 0
    bytes_used: int = 0
    bytes_saved: int = 0


class Device:
    """A ggml device for programs on llama_cpp's low-level API. It affects only models given it.

    Set `model_params.devices = device.devices`, put all layers on it, and turn flash attention on.

    Args:
        keys: The keys' format; "fib4" by default.
        values: The values' format; "fib4" by default.
        budget: The read budget: a count of tokens from 2 (int), or a share (float). None is dense.
        profile: A profile or its path, in place of `keys` and `values`.

    Attributes:
        notices: What the plug-in has said of layers that it does not compress.
        failures: The plug-in's errors that checked() has not raised.
    """

    def __init__(
        self,
        *,
        keys: str | None = None,
        values: str | None = None,
        budget: int | float | None = None,
        profile: Profile | str | os.PathLike[str] | None = None,
    ) -> None:
        self.notices: list[str] = []
        self.failures: list[Error] = []
        self._notices_shown = 0
        self._lock = threading.Lock()
        self._log = ffi.callback("kvsift_ggml_log_fn", self._receive)
        options = new_struct("kvsift_ggml_options*")
        formats = _arguments.string_option("keys", keys), _arguments.string_option("values", values)
        options.keys, options.values = formats
        options.budget = _budget_option(budget)
        options.log = self._log
        with _profile_path(profile) as path:
            options.profile = path
            self._plugin = _plugin.load(_build.plugin_path())
            self._list = ffi.new("void*[2]", [self._plugin.kvsift_ggml_device_create(options)])
        if not self._list[0]:
            raise self.failures[0]
        _open.add(self)

    @property
    def closed(self) -> bool:
        return not self._list[0]

    @property
    def pointer(self) -> int:
        """The address of the `ggml_backend_dev_t`'s device."""
        return int(ffi.cast("uintptr_t", self._device()))

    @property
    def devices(self) -> int:
        """The address of a null-terminated list of this one device, for `model_params.devices`."""
        self._device()
        return int(ffi.cast("uintptr_t", self._list))

    @property
    def usage(self) -> Usage:
        usage = new_struct("kvsift_ggml_usage*")
        with self._lock:
            self._plugin.kvsift_ggml_device_get_usage(self._device(), usage)
        return Usage(*(getattr(usage, field.name) for field in dataclasses.fields(Usage)))

    @contextlib.contextmanager
    def checked(self) -> Iterator[None]:
        """After the block, raises the plug-in's first failure in it, or else warns of notices."""
        earlier = len(self.failures)
        try:
            yield
        except Exception as symptom:
            self._raise_failure(earlier, symptom)
            raise
        self._raise_failure(earlier, None)
        while self._notices_shown < len(self.notices):
            notice = self.notices[self._notices_shown]
            self._notices_shown += 1
            # Above this frame are contextlib's, the block's, and its caller's.
            warnings.warn(f"kvsift: {notice}", Notice, stacklevel=4)

    def close(self) -> None:
        """Frees the device. Free its models and contexts first. Closing twice is harmless."""
        with self._lock:
            self._plugin.kvsift_ggml_device_destroy(self._list[0])
            self._list[0] = NULL
        _open.discard(self)

    def __enter__(self) -> "Device":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> str:
        raise Error("a Device cannot be pickled or copied", Code.UNIMPLEMENTED)

    def _device(self) -> CData:
        if self.closed:
            raise Error("the device is closed", Code.FAILED_PRECONDITION)
        return self._list[0]

    def _receive(self, _: CData, code: int, line: CData) -> None:
        if code == 0:
            self.notices.append(to_str(line))
        else:
            self.failures.append(Error(to_str(line), Code(code)))

    def _raise_failure(self, earlier: int, symptom: Exception | None) -> None:
        if failures := self.failures[earlier:]:
            del self.failures[earlier:]
            raise failures[0] from symptom


def _budget_option(budget: object) -> float:
    if budget is None:
        return 0.0
    tokens, share = parse_budget("budget", budget)
    if tokens == 1:
        raise Error("budget is 1, but a count must be at least 2; the whole share is 1.0")
    return tokens or share


@contextlib.contextmanager
def _profile_path(profile: object) -> Iterator[CData]:
    """The plug-in reads a profile only from a file, as it makes the device."""
    if profile is None:
        yield NULL
    elif isinstance(profile, Profile):
        with tempfile.TemporaryDirectory() as folder:
            file = os.path.join(folder, "profile.json")
            profile.save(file)
            yield ffi.new("char[]", os.fsencode(file))
    else:
        path = checked_path("profile", profile, "a kvsift.Profile, a path or None")
        yield ffi.new("char[]", os.path.abspath(path))

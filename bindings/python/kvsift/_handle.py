"""The lifetime of an object of the C ABI."""

from collections.abc import Callable
from typing import Any, TypeVar

import _cffi_backend

from kvsift._errors import Code, Error
from kvsift._library import CData, check, ffi

_Self = TypeVar("_Self", bound="Handle")

_own = _cffi_backend.FFI().gc  # ffi.gc(), without its wrapper in Python.


def create(
    type_name: str, make: Callable[..., CData], destroy: Callable[[CData], None], *arguments: Any
) -> CData:
    """Calls a C constructor. The pointer is destroyed when the last reference to it goes."""
    created = ffi.new(f"{type_name}*[1]")
    owning = map(_own, created, [destroy])
    try:
        check(make(*arguments, created))
    finally:
        # Ctrl-C is raised as the constructor returns, but cannot come within this statement. So
        # what was made always gets an owner. After a failure it is null, which `destroy` accepts.
        (owned,) = owning
    return owned


class Handle:
    """Frees its object on close(), at the end of a `with` block, or when it is collected."""

    _owned: CData = None

    @property
    def closed(self) -> bool:
        return self._owned is None

    def close(self) -> None:
        """Frees the object. What was made from it keeps working, and closing twice is harmless."""
        self._owned = None  # A call in another thread holds its own reference until it returns.

    def _pointer(self) -> CData:
        pointer = self._owned
        if pointer is None:
            raise Error(f"the {type(self).__name__.lower()} is closed", Code.FAILED_PRECONDITION)
        return pointer

    def __enter__(self: _Self) -> _Self:
        self._pointer()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> str:
        raise Error(f"a {type(self).__name__} cannot be pickled or copied", Code.UNIMPLEMENTED)

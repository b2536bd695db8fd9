"""The lifetime of an object of the C ABI."""

from collections.abc import Callable
from typing import Any, TypeVar

from kvsift._errors import Code, Error
from kvsift._library import CData, check, ffi

_Self = TypeVar("_Self", bound="Handle")


def create(
    type_name: str, make: Callable[..., CData], destroy: Callable[[CData], None], *arguments: Any
) -> CData:
    """Calls a C constructor. The pointer is destroyed when the last reference to it goes."""
    created = ffi.new(f"{type_name}**")
    check(make(*arguments, created))
    return ffi.gc(created[0], destroy)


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

"""Objects that travel through a model in place of tensors."""

from typing import Any, NoReturn

from torch.utils import _pytree

from kvsift import Code, Error


def unsupported(what: str) -> Error:
    return Error(f"kvsift does not support {what}", Code.UNIMPLEMENTED)


class _MissingAttributeError(Error, AttributeError):
    """Also an AttributeError, so that hasattr() works."""


class Opaque:
    """Only kvsift's attention can read it. Other code that tries gets an error, not bad numbers."""

    misuse: Any  # Says what went wrong.

    @classmethod
    def __torch_function__(cls, function: Any, *arguments: Any, **options: Any) -> NoReturn:
        misused = next(own for own in _pytree.tree_leaves(arguments) if isinstance(own, Opaque))
        raise Error(f"{misused.misuse} (it called {function.__name__})", Code.UNIMPLEMENTED)

    def __getitem__(self, index: object) -> NoReturn:
        raise Error(self.misuse, Code.UNIMPLEMENTED)

    def __getattr__(self, name: str) -> object:
        raise _MissingAttributeError(f"{self.misuse} (it used {name})", Code.UNIMPLEMENTED)

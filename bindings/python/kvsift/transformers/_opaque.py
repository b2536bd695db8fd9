"""Objects that travel through a model in place of tensors."""

from typing import Any, ClassVar, NoReturn

from kvsift import Code, Error


def unsupported(what: str) -> Error:
    return Error(f"kvsift does not support {what}", Code.UNIMPLEMENTED)


class _MissingAttributeError(Error, AttributeError):
    """Also an AttributeError, so that hasattr() works."""


class Opaque:
    """Only kvsift's attention can read it. Other code that tries gets an error, not bad numbers."""

    misuse: ClassVar[str]

    @classmethod
    def __torch_function__(cls, *arguments: Any, **options: Any) -> NoReturn:
        raise Error(cls.misuse, Code.UNIMPLEMENTED)

    def __getitem__(self, index: object) -> NoReturn:
        raise Error(self.misuse, Code.UNIMPLEMENTED)

    def __getattr__(self, name: str) -> object:
        raise _MissingAttributeError(self.misuse, Code.UNIMPLEMENTED)

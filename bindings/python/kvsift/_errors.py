"""The package's exception."""

import enum


class Code(enum.IntEnum):
    """Kinds of failure, numbered as in the C ABI."""

    INVALID_ARGUMENT = 3
    RESOURCE_EXHAUSTED = 8
    FAILED_PRECONDITION = 9
    OUT_OF_RANGE = 11
    UNIMPLEMENTED = 12
    INTERNAL = 13


class Error(Exception):
    """A call failed and changed nothing. The message names the cause, and `code` its kind."""

    def __init__(self, message: str, code: Code = Code.INVALID_ARGUMENT) -> None:
        super().__init__(message)
        self.code = code

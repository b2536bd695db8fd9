"""The package's exception."""

import enum


class Code(enum.IntEnum):
    """Kinds of failure, numbered as in the C ABI."""

    CANCELLED = 1
    INVALID_ARGUMENT = 3
    NOT_FOUND = 5
    PERMISSION_DENIED = 7
    RESOURCE_EXHAUSTED = 8
    FAILED_PRECONDITION = 9
    OUT_OF_RANGE = 11
    UNIMPLEMENTED = 12
    INTERNAL = 13
    UNAVAILABLE = 14
    DATA_LOSS = 15

    @classmethod
    def _missing_(cls, value: object) -> "Code | None":
        """A later release of the library may have more."""
        if not isinstance(value, int):
            return None
        code = int.__new__(cls, value)
        code._name_, code._value_ = f"CODE_{value}", value
        return code


class Error(Exception):
    """A call failed and changed nothing. The message names the cause.

    Attributes:
        code: Its kind.
        sequence: The index in the batch of the request that caused it; None if no one request did.
    """

    def __init__(
        self, message: str, code: Code = Code.INVALID_ARGUMENT, sequence: int | None = None
    ) -> None:
        super().__init__(message)
        self.sequence = sequence
        self.code = code

"""What the headers declare, apart from any language."""

from dataclasses import dataclass, field
from typing import TypeAlias


@dataclass(frozen=True)
class Named:
    name: str
    const: bool = False


@dataclass(frozen=True)
class Pointer:
    target: "Type"
    const: bool = False


@dataclass(frozen=True)
class Array:
    element: Named
    length: str  # A C expression.
    const: bool = False


Type: TypeAlias = Named | Pointer | Array
VOID = Named("void")


@dataclass
class Doc:
    """Each of `paragraphs` is one line of prose, or the several lines of a table."""

    paragraphs: list[str] = field(default_factory=list)
    parameters: dict[str, str] = field(default_factory=dict)
    returns: str = ""


@dataclass
class Constant:
    name: str
    doc: Doc
    value: int = 0


@dataclass
class Enum:
    name: str
    doc: Doc
    members: list[Constant]


@dataclass
class Handle:
    name: str
    doc: Doc


@dataclass
class Field:
    name: str
    doc: Doc
    type: Type
    offset: int = 0


@dataclass
class Struct:
    name: str
    doc: Doc
    fields: list[Field]
    size: int = 0


@dataclass
class Function:
    name: str
    doc: Doc
    parameters: dict[str, Type]
    result: Type
    is_callback: bool = False  # A typedef of a pointer to such a function.


Declaration: TypeAlias = Constant | Enum | Handle | Struct | Function

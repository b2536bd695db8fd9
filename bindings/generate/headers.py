"""Parses the public headers with pycparser. What a binding could not express is refused."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn, TypeAlias

from pycparser import CParser, c_ast, c_generator  # type: ignore[import-untyped]

from . import comments, compiler, model

Node: TypeAlias = Any  # pycparser has no annotations.


def _refuse(node: Node, what: str) -> NoReturn:
    raise SystemExit(f"{node.coord}: the bindings cannot express {what}")


def _doc(node: Node) -> model.Doc:
    return comments.find(Path(node.coord.file), node.coord.line)


def _type(node: Node) -> model.Type:
    if isinstance(node, c_ast.PtrDecl):
        return model.Pointer(_type(node.type), "const" in node.quals)
    if isinstance(node, c_ast.ArrayDecl) and isinstance(element := _type(node.type), model.Named):
        return model.Array(element, c_generator.CGenerator().visit(node.dim))
    if isinstance(node, c_ast.TypeDecl) and isinstance(node.type, c_ast.IdentifierType):
        name = " ".join(node.type.names)
        if name in [*compiler.INTEGERS, "void", "char", "float", "double"] or name[:4] == "kvs_":
            return model.Named(name, "const" in node.quals)
        _refuse(node, f"the type {name}; use one of a fixed width")
    tag = node.type if isinstance(node, c_ast.TypeDecl) else None
    if isinstance(tag, c_ast.Struct) and tag.decls is None and tag.name[:4] == "kvs_":
        return model.Named(tag.name, "const" in node.quals)  # A later header declares it.
    _refuse(node, "this type; give it a typedef")


def _function(node: Node, signature: Node, *, is_callback: bool) -> model.Function:
    parameters = signature.args.params
    if any(isinstance(parameter, c_ast.EllipsisParam) for parameter in parameters):
        _refuse(node, "a variadic function")
    types = {p.name: _type(p.type) for p in parameters if _type(p.type) != model.VOID}
    return model.Function(node.name, _doc(node), types, _type(signature.type), is_callback)


def _struct(node: Node) -> model.Struct | model.Handle:
    if node.decls is None:
        return model.Handle(node.name, _doc(node))
    if any(field.bitsize for field in node.decls):
        _refuse(node, "a bit field")
    fields = [model.Field(field.name, _doc(field), _type(field.type)) for field in node.decls]
    return model.Struct(node.name, _doc(node), fields)


def _declaration(node: Node) -> model.Declaration:
    declared, inner = node.type, getattr(node.type, "type", None)
    if isinstance(declared, c_ast.FuncDecl):
        return _function(node, declared, is_callback=False)
    if isinstance(declared, c_ast.Enum):
        members = [model.Constant(m.name, _doc(m)) for m in declared.values.enumerators]
        return model.Enum(declared.name, _doc(declared), members)
    if isinstance(node, c_ast.Typedef) and isinstance(inner, c_ast.FuncDecl):
        return _function(node, inner, is_callback=True)
    if isinstance(node, c_ast.Typedef) and isinstance(inner, c_ast.Struct):
        return _struct(inner)
    _refuse(node, "this declaration")


def _macros(source: str) -> Iterator[model.Constant]:
    """Yields the macros that have a value, following the preprocessor's line markers."""
    header, number = Path(), 0
    for line in source.splitlines():
        number += 1
        if marker := re.match(r'# (\d+) "(.*)"', line):
            header, number = Path(marker[2]), int(marker[1]) - 1
        elif macro := re.match(r"#define (KVS_\w+) +\S", line):
            yield model.Constant(macro[1], comments.find(header, number))


def read(include: Path) -> list[model.Declaration]:
    """Returns the macros, then all else in the order in which `kvsift.h` declares it."""
    source = compiler.preprocess(include)
    tree = CParser().parse(re.sub(r"^#(define|undef) .*", "", source, flags=re.MULTILINE))
    declarations: list[model.Declaration] = list(_macros(source))
    declarations += [_declaration(n) for n in tree.ext if n.name not in compiler.INTEGERS]
    compiler.measure(include, declarations)
    return declarations

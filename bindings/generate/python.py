"""Writes the declarations that cffi loads, and the layouts that it must arrive at."""

from . import model
from .comments import lay_out


def _declare(kind: model.Type, name: str = "") -> str:
    if isinstance(kind, model.Array):
        return f"{_declare(kind.element, name)}[{kind.length}]"
    if isinstance(kind, model.Pointer):
        return f"{_declare(kind.target)}*{' const' * kind.const} {name}".rstrip()
    return f"{'const ' * kind.const}{kind.name} {name}".rstrip()


def _function(function: model.Function) -> list[str]:
    name = f"(*{function.name})" if function.is_callback else function.name
    start = f"{'typedef ' * function.is_callback}{_declare(function.result, name)}("
    parameters = [_declare(kind, name) for name, kind in function.parameters.items()]
    line = f"{start}{', '.join(parameters) or 'void'});"
    return [line] if len(line) <= 100 else [start, "    " + ",\n    ".join(parameters) + ");"]


def _body(item: model.Declaration) -> list[str]:
    lines = []
    match item:
        case model.Constant():
            return [f"#define {item.name} {item.value}"]
        case model.Handle():
            return [f"typedef struct {item.name} {item.name};"]
        case model.Enum():
            for member in item.members:
                lines += [*lay_out(member.doc, "    //"), f"    {member.name} = {member.value},"]
            return [f"enum {item.name} {{", *lines, "};"]
        case model.Struct():
            for field in item.fields:
                lines += [*lay_out(field.doc, "    //"), f"    {_declare(field.type, field.name)};"]
            return [f"struct {item.name} {{", *lines, "};"]
        case model.Function():
            return _function(item)


def _layout(struct: model.Struct) -> str:
    offsets = "".join(f'        "{field.name}": {field.offset},\n' for field in struct.fields)
    return f'    "{struct.name}": {{\n{offsets}    }},\n'


def render(declarations: list[model.Declaration]) -> str:
    source = "\n\n".join("\n".join(lay_out(item.doc, "//") + _body(item)) for item in declarations)
    structs = [item for item in declarations if isinstance(item, model.Struct)]
    # A struct may point to a later one.
    names = "".join(f"typedef struct {struct.name} {struct.name};\n" for struct in structs)
    sizes = "".join(f'    "{struct.name}": {struct.size},\n' for struct in structs)
    return (
        '"""The C ABI. Made by `python -m bindings.generate`: do not edit."""\n\n'
        f'DECLARATIONS = r"""\n{names}\n{source}\n"""\n\n'
        "# In bytes, as the C compiler has them.\n"
        f"SIZES = {{\n{sizes}}}\n"
        f"OFFSETS = {{\n{''.join(map(_layout, structs))}}}\n"
    )

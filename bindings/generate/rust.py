"""Writes the body of the kvsift-sys crate."""

from . import model
from .comments import lay_out

_SCALARS = {"void": "c_void", "char": "c_char", "float": "f32", "double": "f64"} | {
    f"{sign}int{bits}_t": f"{sign or 'i'}{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}
_KEYWORDS = {"box", "fn", "in", "loop", "match", "mod", "move", "ref", "type", "use", "where"}
_PREAMBLE = """// Made by `python -m bindings.generate`: do not edit.

use core::ffi::{c_char, c_void};
use core::marker::{PhantomData, PhantomPinned};
use core::mem::{offset_of, size_of, zeroed};"""


def _name(name: str) -> str:
    return f"r#{name}" if name in _KEYWORDS else name


def _type(kind: model.Type) -> str:
    if isinstance(kind, model.Array):
        return f"[{_type(kind.element)}; {kind.length}]"
    if isinstance(kind, model.Pointer):
        return f"*{'const' if kind.target.const else 'mut'} {_type(kind.target)}"
    return _SCALARS.get(kind.name, kind.name)


def _constant(constant: model.Constant, kind: str) -> list[str]:
    return [*lay_out(constant.doc, "///"), f"pub const {constant.name}: {kind} = {constant.value};"]


def _enum(enum: model.Enum) -> list[str]:
    kind = "u64" if enum.name.endswith("_flag") else "i32"
    members = [line for member in enum.members for line in _constant(member, enum.name)]
    return [f"pub type {enum.name} = {kind};", *members]


def _struct(struct: model.Struct) -> list[str]:
    name = struct.name
    lines = ["#[repr(C)]", "#[derive(Clone, Copy, Debug)]", f"pub struct {name} {{"]
    for field in struct.fields:
        lines += lay_out(field.doc, "    ///")
        lines.append(f"    pub {_name(field.name)}: {_type(field.type)},")
    default = "unsafe { zeroed() }"
    if struct.fields[0].name == "struct_size":
        default = f"Self {{ struct_size: {struct.size}, ..{default} }}"
    return [
        *lines,
        "}",
        f"impl Default for {name} {{",
        "    fn default() -> Self {",
        f"        {default}",
        "    }",
        "}",
        "const _: () = {",
        f"    assert!(size_of::<{name}>() == {struct.size});",
        *(
            f"    assert!(offset_of!({name}, {_name(f.name)}) == {f.offset});"
            for f in struct.fields
        ),
        "};",
    ]


def _function(function: model.Function) -> list[str]:
    parameters = [f"{_name(name)}: {_type(kind)}" for name, kind in function.parameters.items()]
    result = "" if function.result == model.VOID else f" -> {_type(function.result)}"
    if function.is_callback:
        pointer = f'unsafe extern "C" fn({", ".join(parameters)}){result}'
        return [*lay_out(function.doc, "///"), f"pub type {function.name} = Option<{pointer}>;"]
    line = f"    pub fn {function.name}({', '.join(parameters)}){result};"
    if len(line) > 100:
        listed = "".join(f"        {parameter},\n" for parameter in parameters)
        line = f"    pub fn {function.name}(\n{listed}    ){result};"
    return ['extern "C" {', *lay_out(function.doc, "    ///"), line, "}"]


def _item(item: model.Declaration) -> list[str]:
    doc = lay_out(item.doc, "///")
    match item:
        case model.Constant():
            return _constant(item, "i64")
        case model.Handle():
            opaque = "    _opaque: PhantomData<(*mut u8, PhantomPinned)>,"
            return [*doc, "#[repr(C)]", f"pub struct {item.name} {{", "    _data: (),", opaque, "}"]
        case model.Enum():
            return doc + _enum(item)
        case model.Struct():
            return doc + _struct(item)
        case model.Function():
            return _function(item)


def render(declarations: list[model.Declaration]) -> str:
    return "\n\n".join([_PREAMBLE, *("\n".join(_item(item)) for item in declarations)]) + "\n"

"""Describes the ABI of some headers, and compares two descriptions, with libabigail.

abidw reads debug information, which the real library would need a second build to get. So it is
given a stand-in that defines each declared function with an empty body. The test
Abi.ExportsMatchTheHeaders ties the real library's exports to the same declarations.
"""

import re
import subprocess
import xml.etree.ElementTree as ElementTree
from pathlib import Path

_DECLARATION = re.compile(r'^(__attribute__\(\(visibility\("default"\)\)\)[^;]*);', re.MULTILINE)
_CONSTANT = re.compile(r"^#define (KVS_\w+) [-(\d]", re.MULTILINE)
_MAY_CHANGE = ("KVS_VERSION_MINOR", "KVS_VERSION_PATCH", "KVS_FILE_VERSION")
_DIFFERS = 4  # The bit of abidiff's exit status. Lower bits are failures of its own.


def _run(*command: str | Path, folder: Path | None = None) -> str:
    return subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, text=True, check=True).stdout


def _stand_in(include: Path) -> str:
    preprocess = ("gcc", "-E", "-P", "-I", include, include / "kvsift/kvsift.h")
    source = _DECLARATION.sub(r"\1 { __builtin_trap(); }", _run(*preprocess))
    # No function names an enum or a macro, so each gets a variable that abidw will see.
    enums = re.findall(r"\benum (kvs_\w+) {", source)
    source += "".join(f"enum {name} enum_{name};\n" for name in enums)
    macros = _run(*preprocess, "-dM")
    for name in sorted(set(_CONSTANT.findall(macros)).difference(_MAY_CHANGE)):
        value = re.findall(rf"#define {name} (.*)", macros)[0]
        source += f"enum macro_{name} {{ {name} = {value} }} macro_{name};\n"
    return source


def describe(include: Path, folder: Path) -> Path:
    """Writes abidw's description into `folder`."""
    (folder / "kvsift.c").write_text(_stand_in(include))
    _run("gcc", "-g", "-shared", "-fPIC", "-nostdlib", "kvsift.c", "-o", "abi.so", folder=folder)
    portable = ["--no-architecture", "--no-corpus-path", "--no-comp-dir-path", "--no-show-locs"]
    stable = ["--type-id-style", "hash", "--no-parameter-names"]
    _run("abidw", *portable, *stable, "--out-file", "abi.xml", "abi.so", folder=folder)
    return folder / "abi.xml"


def _abidiff(old: Path, new: Path, *options: str) -> str:
    command: list[str | Path] = ["abidiff", "--no-default-suppression", *options, old, new]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode % _DIFFERS:
        raise RuntimeError(f"abidiff failed: {done.stderr}")
    return done.stdout if done.returncode else ""


def changes(old: Path, new: Path) -> str:
    """Reports every difference; "" if there is none."""
    return _abidiff(old, new) or _abidiff(old, new, "--harmless")


def breaks(old: Path, new: Path) -> str:
    """Reports what would break a program built against `old`; "" if nothing would.

    Fields added at the end of a struct that has `struct_size` are cut off first. abidiff's own
    suppression of those would also hide other changes to the same struct.
    """
    released = {s.get("name"): s for s in ElementTree.parse(old).iter("class-decl") if len(s)}
    tree = ElementTree.parse(new)
    for struct in tree.iter("class-decl"):
        before = released.get(struct.get("name"))
        if before is None or before.find("*/var-decl[@name='struct_size']") is None:
            continue
        size = before.attrib["size-in-bits"]
        for member in struct[len(before) :]:
            if int(member.attrib["layout-offset-in-bits"]) >= int(size):
                struct.remove(member)
                struct.set("size-in-bits", size)
    cut = new.with_name("cut.xml")
    cut.write_text(ElementTree.tostring(tree.getroot(), "unicode").replace('"', "'"))
    return _abidiff(old, cut, "--no-added-syms") + _moved_fields(released, tree)


def _moved_fields(
    released: dict[str | None, ElementTree.Element], tree: ElementTree.ElementTree
) -> str:
    """abidiff takes an exchange of two fields of one type for two harmless renamings."""
    report = ""
    for struct in tree.iter("class-decl"):
        before = released.get(struct.get("name"), ())
        for was, now in zip(before, struct, strict=False):
            if was[0].get("name") != now[0].get("name"):
                report += f"{struct.get('name')}::{was[0].get('name')} has moved or been renamed\n"
    return report

"""Asks the C compiler to preprocess the headers, and for their constants and layouts."""

import os
import shlex
import subprocess
import tempfile
from pathlib import Path

from .model import Constant, Declaration, Enum, Struct

INTEGERS = [f"{sign}int{bits}_t" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_UMBRELLA = '#include "kvsift/kvsift.h"\n'


def _run(command: list[str], source: str = "") -> str:
    done = subprocess.run(command, input=source, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise SystemExit(f"{shlex.join(command)} failed:\n{done.stderr}")
    return done.stdout


def _compile(include: Path, source: str, *flags: str) -> str:
    compiler = shlex.split(os.environ.get("CC", "cc"))
    return _run([*compiler, "-std=c99", f"-I{include}", *flags, "-xc", "-"], source)


def preprocess(include: Path) -> str:
    """Returns plain C99 with line markers, in which each `#define` still stands in its place."""
    with tempfile.TemporaryDirectory() as system:
        # The system's own header is full of extensions, and the parser needs only the names.
        Path(system, "stdint.h").write_text("".join(f"typedef int {n};\n" for n in INTEGERS))
        return _compile(include, _UMBRELLA, "-E", "-dD", "-undef", "-nostdinc", f"-I{system}")


def measure(include: Path, declarations: list[Declaration]) -> None:
    """Fills in every value, size and offset."""
    questions: list[tuple[object, str, str]] = []
    for item in declarations:
        if isinstance(item, Constant):
            questions.append((item, "value", item.name))
        elif isinstance(item, Enum):
            questions += [(member, "value", member.name) for member in item.members]
        elif isinstance(item, Struct):
            questions.append((item, "size", f"sizeof({item.name})"))
            questions += [(f, "offset", f"offsetof({item.name}, {f.name})") for f in item.fields]
    prints = "".join(f'printf("%lld\\n", (long long)({text}));\n' for _, _, text in questions)
    source = f"#include <stddef.h>\n#include <stdio.h>\n{_UMBRELLA}int main(void) {{\n{prints}}}\n"
    with tempfile.TemporaryDirectory() as folder:
        program = str(Path(folder, "measure"))
        _compile(include, source, "-o", program)
        answers = _run([program]).split()
    for (subject, attribute, _), answer in zip(questions, answers, strict=True):
        setattr(subject, attribute, int(answer))

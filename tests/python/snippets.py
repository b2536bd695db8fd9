"""Finds the code in a Markdown page, for the tests to run.

- A page's Python blocks run in order as one program; under `torchrun`, if a comment in the page
  says `run with torchrun`.
- Python blocks that name `llama_cpp` are a program apart, which `make test-llama` runs beside a
  tiny `model.gguf`.
- A C block with `main` is a program. A page's other C blocks are joined into one, with the usual
  headers and `check()`: at file scope if they begin with `static`, `typedef` or `#`, and otherwise
  in `main`.
- A C block after the comment `from FILE` is not run, but must be a part of that example.
- A page with the comment `run on a GPU` runs on one, or else on the emulator.
- An HTML comment whose first line says `setup c` or `setup python` is a block that readers do not
  see.
"""

import re
import textwrap
from typing import NamedTuple

_BLOCK = re.compile(
    r"^(?:<!-- from (?P<source>\S+) -->\n)?"
    r"(?P<indent> *)(?:```(?P<shown>\w*)|<!-- setup (?P<hidden>\w+))\n"
    r"(?P<code>.*?)^(?P=indent)(?:```|-->)$",
    re.MULTILINE | re.DOTALL,
)
_FILE_SCOPE = re.compile(r"(\s*//.*\n)*\s*(static\b|typedef\b|#)")
_C_PRELUDE = """\
#include <kvsift/kvsift.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
"""
_C_CHECK = """\
static inline void check(kvs_error* error) {
  if (error == NULL) return;
  fprintf(stderr, "%s\\n", kvs_error_message(error));
  exit(1);
}
"""


class Block(NamedTuple):
    language: str
    line: int
    code: str
    source: str | None  # The example that it is a part of, from the page's folder.


def blocks(text):
    return [
        Block(
            match["shown"] or match["hidden"] or "",
            text.count("\n", 0, match.start("code")) + 1,
            textwrap.dedent(match["code"]),
            match["source"],
        )
        for match in _BLOCK.finditer(text)
    ]


def python_program(text, in_llama=False):
    """Each line keeps its number in the page. Blocks that name llama_cpp are a program apart."""
    program = ""
    for block in blocks(text):
        if block.language == "python" and ("llama_cpp" in block.code) == in_llama:
            program += "\n" * (block.line - 1 - program.count("\n")) + block.code
    return program


def c_programs(text, name):
    programs, file_scope, body = [], "", ""
    for block in blocks(text):
        if block.language != "c" or block.source:
            continue
        code = f'#line {block.line} "{name}"\n{block.code}'
        if re.search(r"\bint main\(", code):
            programs.append(code)
        elif _FILE_SCOPE.match(block.code):
            file_scope += code
        else:
            body += code
    if file_scope or body:
        check = "" if "void check(" in file_scope else _C_CHECK
        programs.append(f"{_C_PRELUDE}{check}{file_scope}int main(void) {{\n{body}return 0;\n}}\n")
    return programs

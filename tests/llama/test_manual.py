"""Runs the Python in README.md and the manual that needs llama-cpp-python."""

from pathlib import Path

import pytest

from tests.python import snippets

ROOT = Path(__file__).parents[2]
PROGRAMS = {
    path.name: program
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if (program := snippets.python_program(path.read_text(), in_llama=True))
}


@pytest.mark.filterwarnings("error::kvsift.llama_cpp.Notice")
@pytest.mark.parametrize("page", PROGRAMS)
def test_python(page, model_path, tmp_path, monkeypatch):
    (tmp_path / "model.gguf").symlink_to(model_path())
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    exec(compile(PROGRAMS[page], page, "exec"), names)
    assert names["llm"].usage.pages_sealed > 0

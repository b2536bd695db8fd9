"""Compiles and runs the C and Python in README.md and the manual, and the Python example."""

import contextlib
import multiprocessing
import os
import re
import runpy
import subprocess
from pathlib import Path

import pytest
import torch.distributed.run

import kvsift
from tests.python import gpus, snippets

ROOT = Path(__file__).parents[2]
PAGES = {
    str(path.relative_to(ROOT)): path.read_text()
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}
ON_A_GPU = "<!-- run on a GPU -->"
TORCHRUN = "<!-- run with torchrun -->"
OTHER_LANGUAGES = {"", "text", "sh", "cmake", "toml", "json", "rust", "go"}


def run(command, folder):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr


def torchrun(script):
    """Its ranks are forks, since importing PyTorch in each would take most of the time."""
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    forks = ["--nproc-per-node=2", "--start-method=fork", "--run-path"]
    torch.distributed.run.main([*loopback, *forks, script])


@pytest.mark.filterwarnings("ignore:.*fork.* may lead to deadlocks")
@pytest.mark.parametrize("page", [page for page in PAGES if snippets.python_program(PAGES[page])])
def test_python(page, tmp_path, monkeypatch):
    program = snippets.python_program(PAGES[page])
    monkeypatch.chdir(tmp_path)
    if TORCHRUN not in PAGES[page]:
        with contextlib.ExitStack() as stack:
            if ON_A_GPU in PAGES[page]:
                kind = "hardware" if gpus.HAS_HARDWARE else "emulator"
                stack.enter_context(gpus.torch_on(gpus.context_on(kind)))
            exec(compile(program, ROOT / page, "exec"), {"__name__": "__main__"})
        return
    ending = "import os; open('rank' + os.environ['RANK'], 'w').close()"
    Path("page.py").write_text(program + ending)
    launcher = multiprocessing.get_context("fork").Process(target=torchrun, args=["page.py"])
    launcher.start()
    launcher.join(300)
    launcher.terminate()
    assert launcher.exitcode == 0
    assert len(list(tmp_path.glob("rank*"))) == 2


@pytest.mark.parametrize("page", [page for page in PAGES if snippets.c_programs(PAGES[page], page)])
def test_c(page, tmp_path):
    if ON_A_GPU in PAGES[page]:
        gpus.context_on("hardware" if gpus.HAS_HARDWARE else "emulator")  # Names the backend.
    library = kvsift.LIBRARY_PATH.resolve()
    (tmp_path / f"libkvsift.so.{kvsift.__version__.partition('.')[0]}").symlink_to(library)
    compiler = [os.environ.get("CC", "cc"), "-std=c99", "-Wall", "-Wno-unused", "-Werror"]
    links = [library, "-lm", f"-Wl,-rpath,{tmp_path}"]
    for program in snippets.c_programs(PAGES[page], page):
        (tmp_path / "page.c").write_text(program)
        run([*compiler, "-I", ROOT / "include", "page.c", *links, "-o", "page"], tmp_path)
        run(["./page"], tmp_path)


@pytest.mark.parametrize("page", [page for page in PAGES if "<!-- from " in PAGES[page]])
def test_excerpts_are_parts_of_their_examples(page):
    for block in snippets.blocks(PAGES[page]):
        if block.source:
            example = ((ROOT / page).parent / block.source).read_text()
            assert " ".join(block.code.split()) in " ".join(example.split()), block.line


@pytest.mark.parametrize("page", PAGES)
def test_no_block_is_missed(page):
    found = snippets.blocks(PAGES[page])
    assert {block.language for block in found} <= {"c", "python"} | OTHER_LANGUAGES
    assert 2 * len(found) == PAGES[page].count("```") + 2 * PAGES[page].count("<!-- setup")


def without_blocks(path):
    return re.sub(r"```.*?```", "", path.read_text(), flags=re.DOTALL)


@pytest.mark.parametrize("page", [*PAGES, "CHANGELOG.md", "docs/examples/data/README.md"])
def test_links_lead_somewhere(page):
    prose = re.sub(r"`[^`\n]*`", "", without_blocks(ROOT / page))
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = (ROOT / page).parent / file if file else ROOT / page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", without_blocks(target).lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings], file


def test_the_python_example(capsys):
    runpy.run_path(str(ROOT / "docs/examples/quickstart.py"), run_name="__main__")
    assert re.fullmatch(r"2 sequences share \d+ KiB\n.* by [1-9]\.\d%\n", capsys.readouterr().out)

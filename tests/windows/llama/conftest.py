"""Runs kvsift.exe under Wine. WINDOWS_TOOLS names the folder of the programs that it starts."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

BUILD = Path(__file__).parents[3] / "build/windows"


class Launcher:
    """A copy of the command, the library and the plug-in, in a folder of their own."""

    tools = Path(os.environ["WINDOWS_TOOLS"])

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        for name in "kvsift.exe", "kvsift.dll", "plugin/ggml-kvsift.dll":
            shutil.copy(BUILD / name, folder)

    def start(self, *words, **variables):
        kept = {name: text for name, text in os.environ.items() if not name.startswith("KVSIFT_")}
        return subprocess.Popen(
            [Path(__file__).parents[1] / "wine.sh", self.folder / "kvsift.exe", "run", *words],
            env=kept | {"WINEPATH": ""} | variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,
        )

    def run(self, *words, status=0, **variables):
        """Returns its standard output and standard error."""
        process = self.start(*words, **variables)
        output, errors = process.communicate(timeout=300)
        assert process.returncode == status, errors[-3000:]
        return output, errors


@pytest.fixture
def launcher(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Launcher(tmp_path / getattr(request, "param", "Program Files"))

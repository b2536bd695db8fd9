"""Runs the `kvsift` command."""

import re
import subprocess

import pytest

import kvsift

COMMAND = kvsift.LIBRARY_PATH.with_name("kvsift")

needs_command = pytest.mark.skipif(not COMMAND.is_file(), reason="no command beside the library")


def run(*arguments, status=0):
    done = subprocess.run([COMMAND, *arguments], capture_output=True, encoding="ascii")
    assert done.returncode == status, done.stderr
    assert re.fullmatch("[ -~\n]*", done.stdout + done.stderr)
    return done.stderr if status and not done.stdout else done.stdout

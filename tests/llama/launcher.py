"""Starts `kvsift run`, in an environment with none of its settings or llama.cpp's."""

import os
import re
import subprocess

import kvsift

COMMAND = kvsift.LIBRARY_PATH.absolute().with_name("kvsift")


def environment(**variables):
    setting = re.compile("KVSIFT_(?!ISA)|LLAMA_ARG_|GGML_BACKEND_PATH")
    kept = {name: value for name, value in os.environ.items() if not setting.match(name)}
    return kept | {name: str(value) for name, value in variables.items()}


def launch(*words, command=COMMAND, status=0, **variables):
    done = subprocess.run(
        [command, "run", *map(str, words)],
        env=environment(**variables),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        timeout=300,
    )
    assert done.returncode == status, done.stderr[-3000:]
    return done


def said(log):
    """kvsift's lines among a tool's."""
    return re.findall("kvsift: (.*)", log)

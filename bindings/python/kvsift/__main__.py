"""Runs the `kvsift` command, which lies beside the library."""

import ctypes
import os
import signal
import subprocess
import sys
from typing import NoReturn

from kvsift._library import LIBRARY_PATH


def _become(words: list[str]) -> NoReturn:
    if sys.platform == "win32":
        # There, exec() splits words at spaces and does not wait. The command hears Ctrl-C itself.
        for interrupt in signal.SIGINT, signal.SIGBREAK:
            signal.signal(interrupt, lambda *_: None)
        sys.exit(ctypes.c_int32(subprocess.call(words)).value)
    os.execv(words[0], words)


def main() -> None:
    command = LIBRARY_PATH.absolute().with_name("kvsift.exe" if os.name == "nt" else "kvsift")
    try:
        _become([str(command), *sys.argv[1:]])
    except OSError as failure:
        sys.exit(f"kvsift: cannot run {command}: {failure.strerror}")


if __name__ == "__main__":
    main()

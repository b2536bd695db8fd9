"""Runs the `kvsift` command, which lies beside the library."""

import os
import sys

from kvsift._library import LIBRARY_PATH


def main() -> None:
    command = LIBRARY_PATH.with_name("kvsift")
    try:
        os.execv(command, [str(command), *sys.argv[1:]])
    except OSError as failure:
        sys.exit(f"kvsift: cannot run {command}: {failure.strerror}")


if __name__ == "__main__":
    main()

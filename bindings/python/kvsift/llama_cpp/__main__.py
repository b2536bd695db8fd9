"""Builds the ggml plug-in for the installed llama-cpp-python, checks it, and prints its path."""

import argparse
import sys

from kvsift._errors import Error
from kvsift.llama_cpp._build import plugin_path
from kvsift.llama_cpp._device import Device


def main() -> None:
    argparse.ArgumentParser("python -m kvsift.llama_cpp", description=__doc__).parse_args()
    try:
        Device().close()
        print(plugin_path())
    except Error as failure:
        sys.exit(f"kvsift: {failure}")


if __name__ == "__main__":
    main()

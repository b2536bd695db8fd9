"""Fails if the headers' ABI differs from the baseline."""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from tests.abi import compare

BASELINE = Path(__file__).with_name("baseline.xml")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tests.abi", description=__doc__)
    parser.add_argument("--refresh", action="store_true", help="record compatible changes")
    refresh = parser.parse_args().refresh
    with tempfile.TemporaryDirectory() as folder:
        current = compare.describe(Path(__file__).parents[2] / "include", Path(folder))
        if refresh and not BASELINE.exists():
            shutil.copyfile(current, BASELINE)
        if breaks := compare.breaks(BASELINE, current):
            print(f"{breaks}\nThis breaks programs built against the baseline. If that is meant,")
            print(f"raise KVS_VERSION_MAJOR, delete {BASELINE.name} and run `make abi-baseline`.")
            return 1
        if refresh:
            shutil.copyfile(current, BASELINE)
        elif changes := compare.changes(BASELINE, current):
            print(f"{changes}\nThe ABI has grown. Run `make abi-baseline`, and commit the result.")
            return 1
    print("The ABI matches its baseline.")
    return 0


if __name__ == "__main__":
    sys.exit(main())

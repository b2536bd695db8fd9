"""Times the curve again and redraws it, with the KL that python -m tests.quality --curve found."""

import argparse
import json
from pathlib import Path

from tests.quality.curve import points


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tests.quality.curve", description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, default=points.DATA, help="the curve's JSON")
    path = parser.parse_args().data
    print(points.time_and_draw(json.loads(path.read_text())["points"], path))


if __name__ == "__main__":
    main()

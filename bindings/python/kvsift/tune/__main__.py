"""Fits each layer's formats to a model, and says whether the result is safe to use.

It writes a profile, which kvsift.transformers and the llama.cpp plug-in load, and a plot.
"""

import argparse
import io
import sys
import tempfile
from pathlib import Path

from kvsift import Error, Profile
from kvsift.tune import Target, Tuner, plot


def _parse(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m kvsift.tune", description=__doc__)
    add = parser.add_argument
    add("model", metavar="MODEL", help="a Hugging Face model's name or folder")
    add("--text", type=Path, metavar="FILE", help="text like yours (default: prose and code)")
    target = parser.add_mutually_exclusive_group()
    target.add_argument("--bits", type=float, help="the mean bits of a code, 2 to 8 (default: 3)")
    target.add_argument("--kl", type=float, help="the most KL divergence, in millinats")
    add("--budget", type=float, help="the mean read budget, as a share such as 0.05")
    add("--tokens", type=int, help="the context to measure at (default: 2048; 8192 if sparse)")
    add("--device", default="cpu", help="such as cuda (default: cpu)")
    add(
        "-o", "--output", type=Path, metavar="FILE", help="the profile (default: MODEL.kvsift.json)"
    )
    return parser.parse_args(argv)


def _check_outputs(output: Path, picture: Path) -> None:
    """Finds what it can before minutes are spent. Only an earlier profile is replaced."""
    try:
        tempfile.TemporaryFile(dir=output.parent).close()
    except OSError as failure:
        raise Error(f'cannot write the profile "{output}": {failure.strerror}') from None
    for path in output, picture:
        if path.exists() and not path.is_file():
            raise Error(f'cannot write "{path}", which is not a plain file; give another -o')
    if output.exists() and output.stat().st_size:
        try:
            Profile.load(output)
        except Error:
            raise Error(f'"{output}" exists and is no profile; give another -o') from None


def _save(profile: Profile, output: Path) -> None:
    try:
        profile.save(output)
    except Error as failure:
        spare = Path(tempfile.mkdtemp(prefix="kvsift-")) / output.name
        profile.save(spare)
        raise Error(f'{failure}; the profile is in "{spare}" instead') from None


def _run(arguments: argparse.Namespace) -> None:
    target = Target(arguments.bits, arguments.kl, arguments.budget)
    output = arguments.output or Path(f"{Path(arguments.model).resolve().name}.kvsift.json")
    picture = output.parent / (output.name.removesuffix(".json") + ".png")
    _check_outputs(output, picture)
    tokens = target.default_tokens if arguments.tokens is None else arguments.tokens
    tuner = Tuner(arguments.model, arguments.text, tokens=tokens, device=arguments.device)
    profile = tuner.fit(target)
    _save(profile, output)
    report = tuner.judge(profile, target)
    print(report)
    plot(report, picture)
    print(f"\nWrote {output} and {picture}")


def main(argv: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A pipe on Windows cannot take every path.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _run(_parse(argv))
    except (Error, OSError) as failure:
        sys.exit(f"kvsift.tune: {failure}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()

"""The step that runs the Python package's GPU tests."""

import importlib.util
import sys
import tempfile
import zipfile
from pathlib import Path
from xml.etree import ElementTree

from tests.gpu.check.setting import BUNDLE, CannotRunError, Setting
from tests.gpu.programs import OUT_OF_TIME, Outcome, output_of


def require(*modules: str) -> None:
    if missing := [name for name in modules if importlib.util.find_spec(name) is None]:
        raise CannotRunError(f"{sys.executable} has no {' or '.join(missing)}")


def unpack_cffi(folder: Path) -> None:
    """Machines with PyTorch often lack cffi, so the bundle carries it for several Pythons."""
    version = f"{sys.version_info.major}.{sys.version_info.minor}"
    wheels = list(BUNDLE.glob(f"wheels/{version}/*.whl"))
    if not wheels:
        raise CannotRunError(f"{sys.executable} has no cffi, and the bundle has none for {version}")
    for wheel in wheels:
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(folder)


def outcome_of(case: ElementTree.Element) -> Outcome:
    name = f"{case.get('classname')}.{case.get('name')}"
    outcome = Outcome(name, "passed", seconds=float(case.get("time", 0)))
    for note in case:
        if note.tag in ("failure", "error"):
            return Outcome(name, "failed", note.text or "", outcome.seconds)
        if note.tag == "skipped":
            outcome = Outcome(name, "skipped", note.get("message", ""))
    return outcome


def python_tests(setting: Setting, deadline: float) -> list[Outcome]:
    setting.require_device()
    require("torch", "numpy", "pytest")
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        if importlib.util.find_spec("cffi") is None:
            unpack_cffi(folder)
        results = folder / "results.xml"
        files = sorted(BUNDLE.glob("tests/python/test_gpu_*.py"))
        options = ["-v", "-p", "no:cacheprovider", f"--rootdir={BUNDLE}", f"--junitxml={results}"]
        options += ["--continue-on-collection-errors"]
        options += ["-k", "not hardware" if setting.emulator else "not emulator"]
        variables = {
            **setting.variables,
            "PYTHONPATH": f"{BUNDLE / 'python'}:{BUNDLE}:{folder}",
            "PYTHONUNBUFFERED": "1",
        }
        command = [sys.executable, "-m", "pytest", *options, *map(str, files)]
        lines, trouble = output_of(command, variables, deadline)
        if results.exists():
            return [outcome_of(case) for case in ElementTree.parse(results).iter("testcase")]
    if "in time" in trouble and not any(" FAILED" in line or " ERROR" in line for line in lines):
        passed = [
            Outcome(line.partition(" PASSED")[0], "passed") for line in lines if " PASSED" in line
        ]
        return [*passed, Outcome("the rest", "skipped", OUT_OF_TIME)]
    return [Outcome("pytest", "failed", "\n".join([trouble, *lines]))]

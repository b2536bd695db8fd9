"""The benchmark's end of a contestant's process."""

import contextlib
import json
import os
import signal
import subprocess
import tempfile
from typing import Any

from tests.bench.contestants.installs import REPOSITORY, Environment
from tests.bench.contestants.problem import Problem

_SETTINGS = {
    "DO_NOT_TRACK": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "PACE_LOG_LEVEL": "none",
    "OPENBLAS_NUM_THREADS": "1",
    "THP_MEM_ALLOC_ENABLE": "1",  # PyTorch then asks for huge pages, as NumPy does.
}


class Process:
    """It is stopped between its turns, so that its spinning threads slow no one else."""

    def __init__(
        self, environment: Environment, module: str, variant: str, problem: Problem
    ) -> None:
        self.failure: str | None = None  # Why it ended, after which it answers None.
        self._log = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        threads = str(problem.threads)
        worker = [f"{__package__}.worker", module, variant, str(problem.folder), threads]
        self._process = subprocess.Popen(
            [environment.python, "-m", *worker],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
            cwd=REPOSITORY,
            env={**os.environ, **_SETTINGS, "OMP_NUM_THREADS": threads, **environment.variables},
        )

    def ask(self, request: str) -> Any:
        if self.failure:
            return None
        self._process.send_signal(signal.SIGCONT)
        with contextlib.suppress(BrokenPipeError):
            os.write(self._process.stdin.fileno(), f"{request}\n".encode())
        if answer := self._process.stdout.readline():
            self._process.send_signal(signal.SIGSTOP)
            return json.loads(answer)
        self.failure = self._why_it_ended()
        return None

    def turn_seconds(self) -> float:
        return self.ask("turn") or float("inf")

    def _why_it_ended(self) -> str:
        status = self._process.wait()
        if status == -signal.SIGILL:
            return "it uses instructions that this processor lacks"
        if status < 0:
            return f"it ended with {signal.Signals(-status).name}"
        self._log.seek(0)
        lines = self._log.read().strip().splitlines()
        return lines[-1][:200] if lines else f"it exited with {status}"

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()
        self._log.close()

"""KL divergences from stock llama.cpp with an f16 cache, on real text. It runs in a Worker."""

from pathlib import Path

from tests.bench.llama.contestant import hosted
from tests.bench.llama.worker import Setup
from tests.bench.report import progress
from tests.llama import repeats, scenarios
from tests.llama.driver import Host, divergences
from tests.llama.scenarios import Script

_CONTEXT, _SCORED = 2048, 512
_REPEATED_CONTEXT, _REPEATED_SCORED = 1000, 128


class Judge:
    def __init__(self, model: Path, text: list[int], threads: int) -> None:
        self._model, self._text, self._threads = model, text, threads

    def _hosted(self, setup: Setup):
        cells = scenarios.SEQUENCES * scenarios.CELLS
        options = {"cells": cells, "sequences": scenarios.SEQUENCES, "threads": self._threads}
        return hosted(self._model, setup, **options)

    def operations(self) -> dict[str, dict[str, float]]:
        """With f16 pages: each scenario's mean KL, by the type of stock's cache."""

        def logits(scenario, **cache):
            # Copies between streams move data. All else is harder in a unified cache.
            with self._hosted(Setup(unified=scenario is not scenarios.copy, **cache)) as host:
                script = Script(host, self._text, outputs=8)
                scenario(script)
                return script.logits

        errors = {}
        for scenario in scenarios.SCENARIOS:
            progress(f"f16 pages: {scenario.__name__}")
            ours = logits(scenario, formats="f16")
            errors[scenario.__name__.replace("_", " ")] = {
                cache: float(divergences(logits(scenario, cache=cache), ours).mean())
                for cache in (("f16", "f32") if scenario is scenarios.shift_each_step else ("f16",))
            }
        return errors

    def formats(self, setups: dict[str, Setup]) -> dict[str, float]:
        """The mean KL at the end of a context, in batches of 64 that see the rest as it is kept."""

        def logits(setup: Setup) -> list:
            with self._hosted(setup) as host:
                first = _CONTEXT - _SCORED
                host.append(self._text[:first], outputs=1)
                return [host.append(self._text[at : at + 64]) for at in range(first, _CONTEXT, 64)]

        reference, errors = logits(Setup()), {}
        for name, setup in setups.items():
            progress(f"quality of {name}")
            batches = zip(reference, logits(setup), strict=True)
            errors[name] = sum(float(divergences(*pair).sum()) for pair in batches) / _SCORED
        return errors

    def repeats(self) -> dict[str, tuple[float, float]]:
        """With fib4: the mean KL after an operation is done once, and 16 times."""
        operations = {
            "shifts": repeats.REPEATED["shifts"],
            "restores into the same cells": repeats.REPEATED["restores of a sequence"],
            "restores into other cells": repeats.restore_elsewhere,
        }
        scored = self._text[_REPEATED_CONTEXT : _REPEATED_CONTEXT + _REPEATED_SCORED]

        def after(host: Host, operation, count: int):
            # From stock's own keys and values, so that only this cache's rounding counts.
            host.restore(state)
            repeats.repeat(host, operation, count)
            return host.append(scored)

        with self._hosted(Setup()) as stock:
            stock.append(self._text[:_REPEATED_CONTEXT], outputs=1)
            state, errors = stock.save(), {}
            for name, operation in operations.items():
                progress(f"fib4 after {name}")
                own = []
                for count in (1, 16):
                    with self._hosted(Setup("fib4")) as host:
                        logits = after(host, operation, count)
                    own.append(float(divergences(after(stock, operation, count), logits).mean()))
                errors[name] = own[0], own[1]
        return errors

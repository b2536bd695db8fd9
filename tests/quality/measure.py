"""Measures every method on one workload."""

import functools
import inspect
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import kvsift
from tests.quality import experiment, methods
from tests.quality.checkpoints import Checkpoints, digest
from tests.quality.methods import Int8Prompt, Kvsift, Method, Stretched, Uncompressed
from tests.quality.tuned import ByLayer, Tuned
from tests.quality.workloads import Workload

Scores = dict[str, float]  # kl, top1, perplexity and bytes.
Runs = dict[str, dict[str, list[Scores]]]  # By workload, method and seed.


class Measurement:
    """Loads the model and prefills only when a step that is not checkpointed needs them."""

    def __init__(self, workload: Workload, checkpoints: Checkpoints) -> None:
        self._workload = workload
        self._checkpoints = checkpoints
        self._inputs = (workload.identity, digest(Path(experiment.__file__)))

    @functools.cached_property
    def _model(self):
        return AutoModelForCausalLM.from_pretrained(self._workload.model, dtype=torch.float32)

    @functools.cached_property
    def _ids(self) -> torch.Tensor:
        """One more than the workload's tokens, as the last one's target."""
        workload = self._workload
        tokenizer = AutoTokenizer.from_pretrained(workload.model)
        ids = tokenizer(workload.text.read_text("utf-8"), verbose=False).input_ids
        if len(ids) <= workload.tokens:
            raise SystemExit(f"{workload.text} has only {len(ids)} tokens")
        ids[: workload.alike] = tokenizer("\n").input_ids * workload.alike
        return torch.tensor(ids[: workload.tokens + 1])

    @functools.cached_property
    def _past(self) -> experiment.Prefill:
        prompt = self._ids[: -self._workload.decoded - 1]
        return self._step("prefill", (), lambda: experiment.prefill(self._model, prompt))

    @functools.cached_property
    def _reference(self) -> tuple[torch.Tensor, int]:
        past = self._past
        return self._step("reference", (), lambda: self._decode(past, Uncompressed(), 0))

    def _step(self, label, inputs, compute):
        label = f"{self._workload.name}: {label}"
        return self._checkpoints.step(label, (self._inputs, inputs), compute)

    def _decode(self, past, method: Method, seed: int) -> tuple[torch.Tensor, int]:
        decoded = self._ids[-self._workload.decoded - 1 : -1]
        return experiment.decode(self._model, past, decoded, method, seed)

    def _score(self, method: Method | Tuned, seed: int) -> Scores:
        if isinstance(method, Tuned):
            method = ByLayer(method.fit(self._workload.model, self._checkpoints))
        log_probs, held = reference = self._reference
        if method != Uncompressed():
            log_probs, held = self._decode(self._past, method, seed)
        targets = self._ids[-self._workload.decoded :]
        return {**experiment.compare(reference[0], log_probs, targets), "bytes": held}

    def runs(self, method: Method | Tuned, seeds: int) -> list[Scores]:
        """One for the rotation and the draws of each seed from 0."""
        inner = method.method if isinstance(method, Stretched) else method
        sources = {methods.__file__, inspect.getfile(type(inner))}
        code = [digest(*map(Path, sorted(sources)))]
        if isinstance(inner, Kvsift | Int8Prompt | Tuned):
            code += [digest(kvsift.LIBRARY_PATH), kvsift.default_context().instruction_set]
        if isinstance(method, Tuned):
            code += [method.fit(self._workload.model, self._checkpoints)]
        return [
            self._step(
                f"{method.name}, seed {seed}", code, functools.partial(self._score, method, seed)
            )
            for seed in range(seeds)
        ]

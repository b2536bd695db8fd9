"""A contestant of the model section. In its own process, its peak memory stands alone."""

import dataclasses
import functools
import statistics
import time
from typing import Any

import torch
import transformers

import kvsift
import kvsift.transformers
from tests.bench import machine
from tests.bench.timing import seconds, wait_for_idle_workers
from tests.quality.workloads import PROSE, SMOLLM2

STEPS = 8  # In one turn.
SHORT = 128


@dataclasses.dataclass(frozen=True)
class Setup:
    formats: str | None = None  # None for stock transformers, with its default attention and cache.
    budget: float | None = None


class Decoder:
    def __init__(self, setup: Setup, threads: int) -> None:
        transformers.logging.disable_progress_bar()
        torch.set_num_threads(threads)
        torch.set_grad_enabled(False)
        self._model: torch.nn.Module = transformers.AutoModelForCausalLM.from_pretrained(
            SMOLLM2, dtype=torch.float32, attn_implementation="kvsift" if setup.formats else "sdpa"
        )
        config = transformers.AutoConfig.from_pretrained(SMOLLM2)
        tokenizer = transformers.AutoTokenizer.from_pretrained(SMOLLM2)
        longest = {"truncation": True, "max_length": config.max_position_embeddings}
        self._ids = tokenizer(PROSE.read_text(), return_tensors="pt", **longest).input_ids
        self._cache: transformers.Cache = transformers.DynamicCache(config=config)
        if setup.formats:
            self._cache = kvsift.transformers.Cache(
                config, setup.formats, setup.formats, setup.budget
            )

    def _forward(self, ids: torch.Tensor) -> torch.Tensor:
        return self._model(ids, past_key_values=self._cache, logits_to_keep=1).logits[:, -1]

    def prefill(self) -> dict[str, float]:
        """Fills the model's longest context, less one turn."""
        machine.reset_peak_resident_bytes()
        prompt = self._ids[:, :-STEPS]
        elapsed = seconds(lambda: self._forward(prompt))
        return {"tokens": self._ids.shape[1], "tokens/s": prompt.shape[1] / elapsed}

    def fill(self, length: int) -> None:
        """Reaches one turn short of `length` quickly, by repeating a short prompt's keys."""
        if not self._cache.get_seq_length():
            self._forward(self._ids[:, : SHORT - STEPS])
        cache = self._cache
        if isinstance(cache, kvsift.transformers.Cache) and cache.get_seq_length() < length - STEPS:
            again = torch.arange(cache.get_seq_length(), length - STEPS) % (SHORT - STEPS)
            for number, layer in enumerate(cache.layers):
                held = cache.sequences[0].read(number, 0, SHORT - STEPS)
                cache.sequences[0].append(number, *(side[again.numpy()] for side in held))
                layer.length += len(again)

    def attention_turn(self, length: int) -> tuple[float, float]:
        """A layer's median seconds: in the model's attention function, and in attend() alone."""
        attention = transformers.AttentionInterface()["kvsift"]
        inside, inputs = [], {}

        def timed(module: Any, q: Any, k: Any, v: Any, *others: Any, **options: Any) -> Any:
            start = time.perf_counter()
            output = attention(module, q, k, v, *others, **options)
            inside.append(time.perf_counter() - start)
            inputs[module.layer_idx] = q, k.states, v.states
            return output

        transformers.AttentionInterface.register("kvsift", timed)
        self.turn(length)
        transformers.AttentionInterface.register("kvsift", attention)
        with self._cache.sequences[0].fork() as fork:
            calls = [
                functools.partial(fork.attend, layer, *(states[:, :, 0] for states in given))
                for layer, given in inputs.items()
            ]
            alone = [seconds(call) for call in calls * STEPS]
        wait_for_idle_workers()
        return tuple(statistics.median(own[len(own) // 4 :]) for own in (inside, alone))

    def turn(self, length: int) -> float:
        """The median seconds of a step, over the last few tokens up to `length`."""
        if extra := self._cache.get_seq_length() - (length - STEPS):
            self._cache.crop(-extra)
        steps = [
            seconds(lambda token=token: self._forward(token).argmax())
            for token in self._ids[:, length - STEPS : length].split(1, dim=1)
        ]
        wait_for_idle_workers()
        return statistics.median(steps[STEPS // 4 :])

    def memory(self) -> dict[str, float]:
        if isinstance(self._cache, kvsift.transformers.Cache):
            held = self._cache.bytes_used
        else:
            held = sum(tensor.nbytes for tensor in self._stock_tensors())
        return {"cache MiB": held / 2**20, "peak MiB": machine.peak_resident_bytes() / 2**20}

    def _stock_tensors(self) -> list[torch.Tensor]:
        if isinstance(self._cache, kvsift.transformers.Cache):
            return []
        return [getattr(layer, side) for layer in self._cache.layers for side in ("keys", "values")]

    def narrow(self) -> None:
        """Turns the weights and a stock cache to bf16, whose prefill is too slow on some CPUs."""
        self._model.to(torch.bfloat16)
        for tensor in self._stock_tensors():
            tensor.data = tensor.bfloat16()


_decoders: list[Decoder] = []


def start(setup: Setup, threads: int) -> None:
    _decoders.append(Decoder(setup, threads))


def call(method: str, *arguments: object) -> object:
    return getattr(_decoders[0], method)(*arguments)

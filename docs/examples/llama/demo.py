"""Asks about a long text in stock llama-cpp-python and on kvsift, and compares the costs."""

import argparse
import dataclasses
import multiprocessing
import os
import re
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import llama_cpp

import kvsift.llama_cpp

QUESTION = "Which two colours did the author paint the paper with in the first experiment?"
ANSWER_TOKENS, TIMED_TOKENS, SPARE_TOKENS = 48, 32, 256
MIB = 2**20
RUNS: dict[str, tuple[type[llama_cpp.Llama], dict[str, Any]]] = {
    "stock f16": (llama_cpp.Llama, {}),
    "stock f16, flash attention": (llama_cpp.Llama, {"flash_attn": True}),
    "kvsift fib4": (kvsift.llama_cpp.Llama, {}),
}


@dataclasses.dataclass
class Result:
    answer: str
    prompt_tokens: int
    prefill_rate: float
    decode_rate: float
    cache_bytes: int
    process_bytes: int
    pages_sealed: int


def ask(name: str, options: argparse.Namespace) -> Result:
    model_class, settings = RUNS[name]
    llm = model_class(
        str(options.model),
        n_ctx=options.tokens + SPARE_TOKENS,
        n_threads=options.threads,
        n_threads_batch=options.threads,
        verbose=False,
        **settings,
    )
    text = llm.detokenize(llm.tokenize(options.text.read_bytes())[: options.tokens])
    content = f"<text>\n{text.decode(errors='ignore')}\n</text>\n\nQuestion: {options.question}"
    reply: Any = llm.create_chat_completion(
        [{"role": "user", "content": content}], max_tokens=ANSWER_TOKENS, temperature=0
    )
    prefill = llama_cpp.llama_perf_context(llm.ctx)

    # Answers differ in length, so decoding is timed on the same tokens after each.
    start = time.perf_counter()
    for token in llm.input_ids[:TIMED_TOKENS].tolist():
        llm.eval([token])
        llama_cpp.llama_synchronize(llm.ctx)
    decode_seconds = time.perf_counter() - start

    usage = llm.usage if isinstance(llm, kvsift.llama_cpp.Llama) else None
    (peak_kib,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return Result(
        answer=reply["choices"][0]["message"]["content"],
        prompt_tokens=prefill.n_p_eval,
        prefill_rate=1000 * prefill.n_p_eval / prefill.t_p_eval_ms,
        decode_rate=TIMED_TOKENS / decode_seconds,
        # Stock's saved state is its f16 cache's cells in use, and little else.
        cache_bytes=usage.bytes_used if usage else llama_cpp.llama_state_seq_get_size(llm.ctx, 0),
        process_bytes=1024 * int(peak_kib),
        pages_sealed=usage.pages_sealed if usage else 0,
    )


def print_table(results: dict[str, Result]) -> None:
    row = "{:28}{:>10}{:>10}{:>10}{:>10}{:>10}".format
    print(row("", "Prefill", "Decode", "Cache", "Process", "Pages"))
    print(row("", "tokens/s", "tokens/s", "MiB", "peak MiB", "sealed"))
    for name, result in results.items():
        rates = f"{result.prefill_rate:.0f}", f"{result.decode_rate:.1f}"
        sizes = f"{result.cache_bytes / MIB:.1f}", f"{result.process_bytes / MIB:.0f}"
        print(row(name, *rates, *sizes, result.pages_sealed))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a GGUF with a chat template")
    parser.add_argument("text", type=Path)
    parser.add_argument("--question", default=QUESTION)
    parser.add_argument("--tokens", type=int, default=7680, help="of the text, at most")
    parser.add_argument("--threads", type=int, default=min(len(os.sched_getaffinity(0)), 8))
    options = parser.parse_args()

    kvsift.llama_cpp.Device().close()  # Builds the plug-in, if this is its first use.
    print(f"Question: {options.question}\n", flush=True)
    results = {}
    for name in RUNS:
        # A process for each, so that its peak memory is its own.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            result = results[name] = process.submit(ask, name, options).result()
        print(f"{name}, after {result.prompt_tokens} tokens:\n  {result.answer}\n", flush=True)
    print_table(results)


if __name__ == "__main__":
    main()

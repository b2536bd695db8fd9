"""Checks greedy text from kvsift against stock. A near tie may go either way."""

import llama_cpp
import numpy as np

from tests.llama import models

ANSWER_TOKENS = 12
# fib8 moves a tiny model's logits by up to about 0.02, and they spread by 2.
SHARP = {"keys": "fib8", "values": "fib8"}
MARGIN = 0.1


def assert_greedy(path, prompt, answer):
    """Each character of `answer` is a token that stock would choose after those before it."""
    assert len(answer) == ANSWER_TOKENS, answer
    options = {"n_ctx": 1024, "n_threads": 1, "n_threads_batch": 1, "verbose": False}
    stock = llama_cpp.Llama(str(path), logits_all=True, **options)
    chosen = [len(models.SPECIAL) + byte for byte in answer.encode()]
    stock.eval(stock.tokenize(prompt.encode()) + chosen[:-1])
    logits = stock.scores[stock.n_tokens - len(chosen) : stock.n_tokens]
    assert (logits.max(axis=1) - logits[np.arange(len(chosen)), chosen]).max() < MARGIN
    stock.close()


def chat_prompt(content):
    return f"user: {content}\nassistant:"

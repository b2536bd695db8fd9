"""kvsift.transformers under PyTorch's limit on threads, and under Ctrl-C."""

import contextlib
import copy

import pytest
import torch

import kvsift.transformers
from tests.python.interrupts import each_interruption
from tests.python.models import cache_for, logits_in_steps, model, prompt


def test_the_default_pool_stays_within_the_hosts_limits():
    before, most = torch.get_num_threads(), kvsift.Context().threads
    try:
        for threads in (1, most + 1):
            torch.set_num_threads(threads)
            pool = cache_for("llama").pool
            assert pool.context.threads == min(threads, most)
            assert pool.bytes_free == kvsift.host_memory()
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize(
    ("action", "files"), [("forward", "transformers._forward"), ("crop", "transformers._cache")]
)
def test_after_an_interrupt_the_cache_is_right_or_says_that_it_is_not(action, files):
    (ids, mask), runner, start = prompt(8), model("llama"), cache_for("llama")
    expected = logits_in_steps(runner, ids, mask, [8], cache_for("llama"))[:, -1]
    logits_in_steps(runner, ids, mask, [6], start)
    caches = [copy.copy(start)]

    def run():
        if action == "crop":
            caches[0].crop(-2)
        else:
            logits_in_steps(runner, ids, mask, [7], caches[0])

    right = 0
    for _ in each_interruption(run, files):
        with contextlib.suppress(kvsift.Error):
            logits = logits_in_steps(runner, ids, mask, [8], caches[0])[:, -1]
            torch.testing.assert_close(logits, expected, atol=1e-4, rtol=0)
            right += 1
        caches[0] = copy.copy(start)
    assert right > 20

"""Plans, device descriptions, and parts run by the host."""

import concurrent.futures
import gc

import numpy as np
import pytest

import kvsift
from tests.python.masks import assert_states_match, joined
from tests.python.reference import gaussian, masked_attention, qkv
from tests.python.test_own_pages import LENGTHS, pool

SHAPE = {"q_heads": 4, "kv_heads": 2, "head_dim": 64, "keys": "f32", "max_keys": 5000}
GPUS = [kvsift.Device("cuda", "sm_90", 132), kvsift.Device("hip", "gfx942", 304)]


def test_a_contexts_description():
    context = kvsift.Context(threads=3)
    assert kvsift.Device.of(context) == kvsift.Device("cpu", context.instruction_set, 3)
    assert kvsift.Device.of(processors=9).processors == 9
    assert kvsift.Device.of().supports("fib4", 128) is kvsift.Support.TUNED
    assert not kvsift.Device.of().supports("f16", 2048)


@pytest.mark.parametrize("device", [kvsift.Device("cpu", "neon", 64), *GPUS], ids=str)
def test_planning_for_a_device_that_is_not_here(device):
    short, long = (
        kvsift.Plan(**SHAPE | {"keys": "f16", "max_keys": keys}, max_batch=2, device=device)
        for keys in (64, 2**20)
    )
    assert device.architecture in long.kernel
    assert (long.max_batch, long.max_queries, long.max_keys) == (2, 1, 2**20)
    assert short.splits == 1 < long.splits <= long.max_splits == short.max_splits
    assert (long.parts > 0, long.waves_per_eu > 0) == (device.type == "cpu", device.type == "hip")


@pytest.mark.parametrize(
    "kind", [{}, {"deterministic": True}, {"naive": True}, {"window": 50}], ids=str
)
def test_one_workspace_serves_every_call_within_the_limits(kind):
    plan = kvsift.Plan(**SHAPE, max_queries=70, **kind)
    workspace = plan.new_workspace()
    workspace.fill(255)
    for queries, keys in ((1, 5000), (70, 90), (3, 1)):
        inputs = gaussian(0, queries, 4, 64), *qkv(1, keys)[1:]
        actual = plan.run(*inputs, workspace=workspace, causal=True, return_lse=True)
        assert_states_match(
            actual, masked_attention(*inputs, causal=True, window=kind.get("window"))
        )


def test_a_plan_over_pages():
    pools, table, tokens = pool(16, LENGTHS)
    q = gaussian(2, 4, 4, 64)
    plan = kvsift.Plan(**SHAPE, max_batch=8)
    actual = plan.run(q, *pools, page_table=table, lengths=LENGTHS, return_lse=True)
    assert_states_match(actual, joined(masked_attention(q[[i]], *x) for i, x in enumerate(tokens)))


@pytest.mark.parametrize("workers", [1, 3])
def test_the_hosts_threads_run_the_parts(workers):
    expected = masked_attention(qkv(3, 5000)[0][:1], *qkv(3, 5000)[1:])
    with kvsift.Plan(**SHAPE, device=kvsift.Device.of(processors=5)) as plan:
        run = plan.begin(qkv(3, 5000)[0][:1], *qkv(3, 5000)[1:], return_lse=True)
    gc.collect()  # Only the run now holds the plan and the arrays.
    assert run.parts == plan.parts == 5
    with concurrent.futures.ThreadPoolExecutor(workers) as threads:
        list(threads.map(run.run_part, reversed(range(run.parts))))
    assert_states_match(run.result(), expected)


def test_each_part_runs_exactly_once():
    run = kvsift.Plan(**SHAPE, device=kvsift.Device.of(processors=2)).begin(*qkv(4, 1))
    run.run_part(1)
    for misuse, cause in (
        (run.result, r"parts \[0\] have not finished"),
        (lambda: run.run_part(1), "part"),
        (lambda: run.run_part(2), "part is 2"),
    ):
        with pytest.raises(kvsift.Error, match=cause):
            misuse()
    run.run_part(0)
    np.testing.assert_allclose(run.result(), masked_attention(*qkv(4, 1))[0], rtol=1e-5)

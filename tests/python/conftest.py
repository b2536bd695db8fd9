"""Fixtures of the GPU tests. `-k hardware` chooses those on a real GPU."""

import pytest

from tests.python import gpus


@pytest.fixture(params=gpus.KINDS)
def gpu(request):
    """A GPU's default context. No kernel may have met bad contents by the end."""
    context = gpus.context_on(request.param)
    yield context
    context.check()


@pytest.fixture
def no_waits(gpu):
    """Lets "cuda" tensors be made, and gives a block in which the host must not wait for them."""
    with gpus.torch_on(gpu) as block:
        yield block

"""Everything that llama.cpp does to a cache, in each layout of sequences."""

import numpy as np
import pytest

from tests.llama import scenarios
from tests.llama.comparison import BOUNDS, LAYOUTS, assert_like_stock

CASES = [
    (scenario, layout)
    for scenario in scenarios.SCENARIOS
    for layout in LAYOUTS
    if (scenario, layout) != (scenarios.draft_tree, "streams")
]


@pytest.mark.parametrize("name", BOUNDS)
@pytest.mark.parametrize(("scenario", "layout"), CASES)
def test_scenario(model_path, scenario, layout, name):
    assert_like_stock(model_path(), scenario, name, layout)


def random_operations(seed):
    """Sixty operations on four sequences, none of which passes 400 positions."""

    def scenario(script):
        random, host = np.random.default_rng(seed), script.host
        # A cell that two sequences share moves for both, and leaves gaps that no batch may follow.
        sharing, states = set(), []
        script.interleave(140)
        for _ in range(60):
            one, other = random.permutation(4)[:2].tolist()
            start, stop = sorted(random.integers(0, host.end(one) + 1, 2).tolist())
            match random.integers(10):
                case 0 | 1:
                    script.prompt(random.integers(1, 150), one)
                case 2:
                    script.batch(random.integers(0, 4, random.integers(1, 90)).tolist())
                case 3:
                    host.remove(one, stop)
                case 4:
                    host.remove(one, start, stop)
                case 5:
                    host.remove(other)
                    host.copy(one, other)
                    sharing |= {one, other}
                case 6 if one not in sharing:
                    host.shift(start, (stop - start) // 2, one)
                case 7:
                    states.append(host.save(one))
                case 8 if states:
                    host.remove(one)
                    host.restore(states[random.integers(len(states))], one)
                    sharing.discard(one)
                case 9:
                    host.restore(host.save())
            for sequence in scenarios.ALL:
                host.remove(sequence, 400)
            script.steps(1, random.permutation(4)[: random.integers(1, 5)].tolist())

    return scenario


RANDOM = {seed: random_operations(seed) for seed in range(4)}


@pytest.mark.parametrize("name", ["f16", "fib8"])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("seed", RANDOM)
def test_random_operations(model_path, seed, layout, name):
    assert_like_stock(model_path(), RANDOM[seed], name, layout)

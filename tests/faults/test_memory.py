import pytest

import tinygrad_mlp as tm
from tests.faults import memory


@pytest.mark.parametrize("wrap", [lambda f: f, tm.jit], ids=["eager", "compiled"])
def test_training_steps_leave_nothing_behind(wrap):
    assert memory.is_flat(*memory.steps(wrap, 2 * memory.MAX_BLOCKS))


def test_dropped_models_leave_nothing_behind():
    assert memory.is_flat(*memory.models(15, warm_up=20))


def test_a_leak_is_noticed():
    kept = []
    assert not memory.is_flat(*memory.growth(lambda i: kept.append(tm.ones(1)), 2000, 0))

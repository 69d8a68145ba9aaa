import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import tinygrad_mlp as tm
from tests.autograd.support import gradient, leaf


@pytest.fixture
def pool():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    with ThreadPoolExecutor(4) as executor:
        yield executor
    sys.setswitchinterval(interval)


def test_no_grad_belongs_to_one_thread(pool):
    with tm.no_grad():
        assert pool.submit(gradient, lambda x: x * x, 3.0).result().item() == 6
        assert not (leaf(1.0) * 2).requires_grad


def test_threads_add_up_in_a_shared_leaf(pool):
    w = leaf([1.0, 1.0])
    list(pool.map(lambda _: (w * w).sum().backward(), range(1000)))
    assert w.grad.tolist() == [2000, 2000]


def test_threads_never_draw_the_same_numbers(pool):
    assert len(set(pool.map(lambda _: tuple(tm.rand(3, dtype="f").tolist()), range(500)))) == 500

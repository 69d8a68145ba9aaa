"""Threads and forks."""

import multiprocessing
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tinygrad_mlp as tm
from tests.jit.support import BATCH, TARGET, X, plain, training, weights
from tinygrad_mlp.compiler import threads


@pytest.fixture
def product(monkeypatch):
    """A compiled function that is large enough for two threads, and an argument."""
    monkeypatch.setattr(threads.setting, "chosen", 2)
    compiled, a = tm.jit(lambda a: a @ a), np.eye(256)
    assert "on 2 threads" in compiled.ir(a)
    return compiled, a


def test_threads_share_one_function(product):
    compiled, a = product
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda k: compiled(a * k).numpy().trace(), range(40)))
    assert (found, compiled.traces) == ([256 * k * k for k in range(40)], 1)


def test_no_step_is_lost_between_threads():
    (model, _, step), (twin, _, eager) = training(), training()
    compiled = tm.jit(step)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: compiled(BATCH, TARGET), range(40)))
    for _ in range(40):
        eager(BATCH, TARGET)
    assert_allclose(weights(model), weights(twin))


def test_threads_trace_at_once(capsys):
    def work(k):
        return plain(tm.jit(lambda x: print(end=str(k)) or x * k)(X))

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [list(X * k) for k in range(4)]
    assert sorted(capsys.readouterr().out) == list("0123")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_forked_amid_another_threads_call_can_go_on(product):
    compiled, a = product
    compiled(a)
    inside, forked = threading.Event(), threading.Event()

    def stay_in_a_call():
        with compiled._turn.lock:
            inside.set()
            forked.wait()

    def child():
        assert compiled(a * 2).numpy().trace() == 1024

    threading.Thread(target=stay_in_a_call).start()
    inside.wait()
    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    forked.set()
    process.join(30)
    assert process.exitcode == 0
    assert compiled(a).numpy().trace() == 256


@pytest.mark.parametrize("count", [0, 65, 1.5, True, "2"])
def test_a_bad_number_of_threads(count):
    with pytest.raises(ValueError, match="from 1 to 64"):
        tm.set_num_threads(count)

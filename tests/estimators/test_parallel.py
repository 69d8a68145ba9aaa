import runpy
from pathlib import Path

import joblib
import pytest

import tinygrad_mlp as tm

distributed = pytest.importorskip("distributed")


def test_a_search_scores_alike_on_processes_and_on_dask(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "dask_search.py"))
    serial = example["search"]().cv_results_["mean_test_score"]
    with joblib.parallel_config(backend="loky", n_jobs=2):
        assert (example["search"]().cv_results_["mean_test_score"] == serial).all()
        threads = joblib.Parallel()(joblib.delayed(tm.get_num_threads)() for _ in range(2))
        assert max(threads) <= max(1, joblib.cpu_count() // 2)
    with example["local_cluster"]() as cluster:
        assert (example["search_on"](cluster).cv_results_["mean_test_score"] == serial).all()
        with distributed.Client(cluster) as client:
            assert list(client.run(tm.get_num_threads).values()) == [1, 1]

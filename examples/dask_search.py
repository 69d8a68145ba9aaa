"""A grid search on Dask: two local workers, or the cluster whose scheduler's address is given."""

import sys

import joblib
from distributed import Client, LocalCluster
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV

from tinygrad_mlp.estimators import MLPClassifier


def search() -> GridSearchCV:
    X, y = load_digits(return_X_y=True)
    mlp = MLPClassifier((32,), learning_rate_init=0.02, tol=0.01, random_state=0)
    grid = {"alpha": [1e-4, 1e-1], "dropout": [0.0, 0.2]}
    return GridSearchCV(mlp, grid, cv=3, refit=False).fit(X / 16, y)


def search_on(cluster) -> GridSearchCV:
    with Client(cluster), joblib.parallel_config(backend="dask", n_jobs=-1):
        return search()


def local_cluster() -> LocalCluster:
    private = {"host": "127.0.0.1", "dashboard_address": None}
    http = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}  # else on every interface
    return LocalCluster(n_workers=2, threads_per_worker=1, scheduler_kwargs=http, **private)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        found = search_on(sys.argv[1])
    else:
        with local_cluster() as cluster:
            found = search_on(cluster)
    print(f"best: {found.best_params_}, with accuracy {found.best_score_:.1%}")

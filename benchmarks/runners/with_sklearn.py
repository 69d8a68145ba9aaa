"""scikit-learn's MLPClassifier, for the workloads that it can express."""

import warnings
from functools import partial

import numpy as np
from sklearn.neural_network import MLPClassifier

from benchmarks.runners import Job
from benchmarks.workloads import CHECKED_STEPS, LEARNING_RATE, Workload


def train(workload: Workload) -> Job:
    warnings.simplefilter("ignore")
    X, y = workload.data()
    if workload.outputs == 2:  # as labels, it would give them a single logistic output
        y = np.eye(2, dtype=int)[y]
    model = MLPClassifier(
        workload.sizes[1:-1],
        alpha=0,
        batch_size=workload.batch,
        learning_rate_init=LEARNING_RATE,
        shuffle=False,
    )
    model.partial_fit(X[: workload.batch], y[: workload.batch], classes=np.arange(workload.outputs))
    arrays = list(workload.weights().values())
    model.out_activation_ = "softmax"
    model.coefs_, model.intercepts_ = [x.T.copy() for x in arrays[::2]], arrays[1::2]
    del model._optimizer  # so that Adam starts afresh
    rows = CHECKED_STEPS * workload.batch
    return Job(
        model.partial_fit(X[:rows], y[:rows]).loss_,
        partial(model.partial_fit, X, y),
        workload.steps,
    )

"""micrograd, on the scalar graph."""

from micrograd.engine import Value

from benchmarks import workloads
from benchmarks.runners import Job


def scalar() -> Job:
    weights, inputs = ([Value(x) for x in xs] for xs in workloads.scalar_values())

    def run() -> None:
        for leaf in weights + inputs:
            leaf.grad = 0
        workloads.scalar_neurons(weights, inputs).backward()

    run()
    return Job(weights[0].grad, run)

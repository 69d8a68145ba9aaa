"""Where a compiled step spends its time: `python -m benchmarks.kernels mnist`."""

import argparse
import time
from unittest import mock

import numpy as np

import tinygrad_mlp as tm
from benchmarks import workloads
from benchmarks.runners import batches, ours
from tinygrad_mlp.compiler.codegen import module
from tinygrad_mlp.compiler.scheduling.splitting import tiling_for

counters = np.zeros((4096, 16), np.int64)  # rows apart, so that threads share no cache line
labels: list[str] = []
_run_task = module._Module._run_task


def _timed_task(self, caller, task, part):
    """The task's code, between two readings of the processor's cycle counter."""
    kernel, space = task.kernel, task.shares[part].space
    if not kernel.shape:
        return _run_task(self, caller, task, part)
    function = caller.function
    place = f"inttoptr (i64 {counters[len(labels)].ctypes.data} to ptr)"
    detail = tiling_for(kernel, space, self.target)[1:] if kernel.kind == "matmul" else ""
    kinds = ",".join(node.kind[:3] for node in kernel.nodes)
    labels.append(f"thread {part} {kernel.kind} {space} {detail} {kinds[:50]}")
    before = function.emit("call i64 @llvm.readcyclecounter()")
    _run_task(self, caller, task, part)
    spent = function.emit(f"sub i64 {function.emit('call i64 @llvm.readcyclecounter()')}, {before}")
    total = function.emit(f"add i64 {function.emit(f'load i64, ptr {place}')}, {spent}")
    return function.do(f"store i64 {total}, ptr {place}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", help="part of a workload's name")
    parser.add_argument("--seed", type=int, default=0, help="for the random architectures")
    options = parser.parse_args()
    known = [*workloads.standard(), workloads.pinn(), *workloads.custom_models()]
    workload = next(
        w for w in known + workloads.random_networks(options.seed, 64) if options.name in w.name
    )
    step, data = tm.jit(ours.step_for(workload)), batches(workload.data(), workload.batch)
    with mock.patch.object(module._Module, "_run_task", _timed_task):
        step(*data[0])
    counters[:] = steps = 0
    began = time.perf_counter()
    while time.perf_counter() - began < 1:
        for batch in data:
            step(*batch)
        steps += len(data)
    seconds = (time.perf_counter() - began) / steps
    print(f"{workload.name}: {seconds * 1e6:.1f} µs a step, with the counters")
    for label, ticks in zip(labels, counters[:, 0], strict=False):
        print(f"{ticks / steps:10.0f} ticks  {label}")


if __name__ == "__main__":
    main()

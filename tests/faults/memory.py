"""Is memory flat over long runs? `python -m tests.faults.memory` prints the growth of each."""

import argparse
import gc
import os
import subprocess
import sys
import warnings

import numpy as np

import tinygrad_mlp as tm
from tests.jit.support import BATCH, TARGET, training
from tinygrad_mlp import optim

MAX_BLOCKS, MAX_MEGABYTES = 1000, 8  # allocators and caches wander by about this much


def resident_megabytes():
    """Python's own count misses what LLVM allocates."""
    if sys.platform == "win32":
        return 0.0
    kilobytes = subprocess.check_output(["ps", "-o", "rss=", "-p", str(os.getpid())])
    return int(kilobytes) / 1024


def growth(work, count, warm_up):
    """Python's blocks and resident megabytes gained over `count` calls of `work(i)`."""
    marks = []
    for turns in (range(warm_up), range(warm_up, warm_up + count)):
        for i in turns:
            work(i)
        gc.collect()
        marks.append((resident_megabytes(), sys.getallocatedblocks()))
    megabytes, blocks = np.subtract(marks[1], marks[0])
    return int(blocks), float(megabytes)


def steps(wrap, count):
    step = wrap(training(dropout=0.1, rule=optim.Adam)[2])
    return growth(lambda i: step(BATCH, TARGET), count, 200)


def models(count, warm_up=40):
    """A constant makes each model's code its own, so that none comes from the cache."""

    def compile_and_drop(i):
        _, opt, step = training()
        opt.weight_decay = 1e-4 * (i + 1)
        tm.jit(step)(BATCH, TARGET)

    return growth(compile_and_drop, count, warm_up)


def is_flat(blocks, megabytes):
    return blocks < MAX_BLOCKS and megabytes < MAX_MEGABYTES


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--models", type=int, default=500)
    options = parser.parse_args()
    warnings.simplefilter("error")
    results = {
        f"{options.steps:,} eager steps": steps(lambda f: f, options.steps),
        f"{options.steps:,} compiled steps": steps(tm.jit, options.steps),
        f"{options.models:,} models compiled and dropped": models(options.models),
    }
    for name, (blocks, megabytes) in results.items():
        print(f"{name}: {blocks:+} Python blocks, {megabytes:+.1f} MB resident")
    sys.exit(not all(is_flat(*result) for result in results.values()))

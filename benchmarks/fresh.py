"""What needs a new process each time: import, the first step, peak memory, and a busy core."""

import os
import statistics
import subprocess
import sys
import time

_WORKLOAD = """
from benchmarks import workloads
(workload,) = [w for w in workloads.standard() if w.name == {name!r}]
x = workloads.rows_for(workload, workload.batch)
y = x[:, :2].argmax(1)
"""
_STEPS = {
    "ours": """
import tinygrad_mlp as tm
from benchmarks.runners.ours import step_for
step = tm.jit(step_for(workload))
for _ in range({steps}): step(x, y)
""",
    "JAX": """
from benchmarks.runners.with_jax import jax, step_for
step, state = step_for(workload)
step = jax.jit(step, donate_argnums=0)
for _ in range({steps}): state, loss = step(state, (x, y))
loss.block_until_ready()
""",
    "PyTorch": """
from benchmarks.runners.with_torch import torch, step_for
step = step_for(workload)
for _ in range({steps}): step(torch.from_numpy(x), torch.from_numpy(y))
""",
}


def _printed(code: str, **environment: str) -> float:
    command = [sys.executable, "-c", code]
    return float(
        subprocess.run(
            command, env=os.environ | environment, check=True, stdout=subprocess.PIPE
        ).stdout
    )


def seconds(programs: dict[str, str], rounds: int = 5, untimed: str = "") -> dict[str, float]:
    """The median time of each program, taken in turns."""
    timed = (
        untimed
        + "\nimport time\nbegan = time.perf_counter()\n{}\nprint(time.perf_counter() - began)"
    )
    times = [
        {name: _printed(timed.format(code)) for name, code in programs.items()}
        for _ in range(rounds)
    ]
    return {name: statistics.median(each[name] for each in times) for name in programs}


def training(library: str, workload: str, steps: int) -> str:
    return _WORKLOAD.format(name=workload) + _STEPS[library].format(steps=steps)


def peak_bytes(library: str, workload: str) -> float:
    """On Linux, where a child's own peak is in /proc."""
    report = "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    return 1024 * _printed(training(library, workload, 200) + report)


def beside_a_busy_core(workload: str) -> dict[str, float]:
    """Mean seconds for a step on one thread and on all, while another process spins."""
    timing = """
import time
began, steps = time.perf_counter(), 0
while time.perf_counter() - began < 2: step(x, y); steps += 1
print((time.perf_counter() - began) / steps)
"""
    code = training("ours", workload, 20) + timing
    with subprocess.Popen(
        [sys.executable, "-c", "import time\nend = time.time() + 60\nwhile time.time() < end: pass"]
    ) as busy:
        try:
            time.sleep(0.2)
            return {"ours": _printed(code), "one thread": _printed(code, OMP_NUM_THREADS="1")}
        finally:
            busy.kill()

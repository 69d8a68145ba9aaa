"""How many threads compiled code may use."""

import contextlib
import math
import os
from pathlib import Path

MAX_THREADS = 64


class _Setting:
    chosen: int | None = None


setting = _Setting()


def set_num_threads(count: int) -> None:
    """Let compiled code use up to `count` threads. Small steps stay on one regardless."""
    if isinstance(count, bool) or not hasattr(count, "__index__") or not 1 <= count <= MAX_THREADS:
        raise ValueError(f"the number of threads is from 1 to {MAX_THREADS}, not {count!r}")
    setting.chosen = int(count)


def get_num_threads() -> int:
    """The number that was set, or else the least of the usable cores and `OMP_NUM_THREADS`."""
    if setting.chosen is not None:
        return setting.chosen
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [cores or 1, MAX_THREADS]
    with contextlib.suppress(ValueError):
        limits.append(int(os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]))
    with contextlib.suppress(OSError, ValueError):  # a container's quota, or "max"
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        limits.append(math.ceil(int(quota) / int(period)))
    return max(1, min(limits))

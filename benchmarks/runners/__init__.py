"""How each library runs the workloads. Each module is imported only in that library's process."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Job(NamedTuple):
    """`result` is a number that all libraries must agree on. One `run()` does `units` of work."""

    result: float
    run: Callable[[], Any]
    units: int = 1


def batches(arrays: tuple[Any, ...], size: int) -> list[tuple[Any, ...]]:
    return [tuple(a[i : i + size] for a in arrays) for i in range(0, len(arrays[0]), size)]

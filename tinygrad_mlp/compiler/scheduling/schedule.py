"""Phases: runs of kernels that threads go through without waiting for each other."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from tinygrad_mlp.compiler.ir import VIRTUAL, Node, Ref
from tinygrad_mlp.compiler.scheduling.fusion import fuse
from tinygrad_mlp.compiler.scheduling.kernel import Kernel
from tinygrad_mlp.compiler.scheduling.order import in_order
from tinygrad_mlp.compiler.scheduling.splitting import HANDOVER_CYCLES, Share, cycles, split
from tinygrad_mlp.compiler.target import Target

_CYCLES_PER_THREAD = 15_000  # with less to do, a thread costs more than it saves


class Task(NamedTuple):
    kernel: Kernel
    shares: list[Share]  # thread i takes share i


@dataclass
class Phase:
    tasks: list[Task] = field(default_factory=list)
    threaded: bool = False  # otherwise the calling thread takes every share

    @property
    def parts(self) -> int:
        return max(len(task.shares) for task in self.tasks)


@dataclass
class Schedule:
    phases: list[Phase]
    buffer_of: dict[Node, Node]  # for scatters, which work in the buffer of their first base
    threads: int
    cycles: float  # an estimate, on one thread


def schedule(effects: list[Node], threads: int, target: Target) -> Schedule:
    kernels = in_order(fuse(effects, target))
    work = sum(cycles(kernel, kernel.space, target) for kernel in kernels if kernel.shape)
    threads = max(1, min(threads, int(work / _CYCLES_PER_THREAD)))
    buffer_of: dict[Node, Node] = {}
    for kernel in kernels:
        if kernel.anchor is not None and kernel.kind == "scatter":
            base = kernel.anchor.operands[0].node
            buffer_of[kernel.anchor] = buffer_of.get(base, base)
    phases = _phases([Task(k, split(k, threads, target)) for k in kernels], buffer_of, threads)
    for phase in phases:
        shared_out = (
            cycles(k, share.space, target) for k, shares in phase.tasks for share in shares[1:]
        )
        phase.threaded = sum(shared_out) > HANDOVER_CYCLES
    return Schedule(phases, buffer_of, threads, work)


class _Accesses:
    """The latest phase in which a buffer is read (or written), and each thread's span in it."""

    def __init__(self) -> None:
        self.phase = 0
        self.spans: dict[int, tuple[int, int]] = {}

    def first_phase_after(self, spans: list[tuple[int, int]]) -> int:
        """The same phase, if no thread would touch what another one does."""
        clash = any(
            thread != other and low <= other_high and other_low <= high
            for thread, (low, high) in enumerate(spans)
            for other, (other_low, other_high) in self.spans.items()
        )
        return self.phase + clash

    def add(self, phase: int, spans: list[tuple[int, int]]) -> None:
        if phase > self.phase:
            self.phase, self.spans = phase, {}
        if phase == self.phase:
            for thread, (low, high) in enumerate(spans):
                old_low, old_high = self.spans.get(thread, (low, high))
                self.spans[thread] = min(low, old_low), max(high, old_high)


def _phases(tasks: list[Task], buffer_of: dict[Node, Node], threads: int) -> list[Phase]:
    """Each task in the first phase that its reads and writes allow. Stores follow all checks."""
    phases: list[Phase] = []
    history: dict[tuple[Node, bool], _Accesses] = {}
    checked = 0
    for task in tasks:
        phase = checked if task.kernel.has("store") else 0
        accesses = _accesses(task, buffer_of) if threads > 1 else []
        for buffer, writes, spans in accesses:
            for earlier in ((buffer, True), (buffer, False))[: 1 + writes]:
                if earlier in history:
                    phase = max(phase, history[earlier].first_phase_after(spans))
        if threads == 1:
            phase = max(phase, len(phases) - 1)
        for buffer, writes, spans in accesses:
            history.setdefault((buffer, writes), _Accesses()).add(phase, spans)
        if task.kernel.has("check"):
            checked = max(checked, phase + 1)
        if phase == len(phases):
            phases.append(Phase())
        phases[phase].tasks.append(task)
    return phases


def _accesses(
    task: Task, buffer_of: dict[Node, Node]
) -> list[tuple[Node, bool, list[tuple[int, int]]]]:
    """Each buffer that a task touches, whether it writes it, and the span of each thread."""
    kernel, shares = task

    def access(
        ref: Ref, writes: bool, reach: tuple[int, int]
    ) -> tuple[Node, bool, list[tuple[int, int]]]:
        spans = [share.view(ref).span() for share in shares]
        widened = [(low + reach[0], high + reach[1]) for low, high in spans]
        return buffer_of.get(ref.node, ref.node), writes, widened

    anywhere = (
        kernel.anchor.size if kernel.anchor and kernel.kind == "scatter" and len(shares) == 1 else 0
    )
    return [
        *[
            access(ref, False, reach)
            for ref, reach in kernel.reads()
            if ref.node.kind not in VIRTUAL
        ],
        *[access(ref, True, (-anywhere, anywhere)) for ref in kernel.writes()],
    ]

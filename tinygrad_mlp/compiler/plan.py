"""A trace made callable: one generated function checks the guards and runs the code."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from tinygrad_mlp.autograd import Tensor
from tinygrad_mlp.autograd.arrays import Array
from tinygrad_mlp.autograd.dispatch import SEVERED, wrap
from tinygrad_mlp.autograd.errors import TraceError
from tinygrad_mlp.autograd.storage import COMPILED, tick
from tinygrad_mlp.compiler.codegen.module import REPEATS
from tinygrad_mlp.compiler.ir import Node
from tinygrad_mlp.compiler.runtime.executable import Executable, allocate
from tinygrad_mlp.compiler.threads import get_num_threads
from tinygrad_mlp.compiler.tracing.arguments import items_of, rebuilt
from tinygrad_mlp.compiler.tracing.guards import MISS, compares_by_value, unless_all_hold
from tinygrad_mlp.compiler.tracing.trace import Trace
from tinygrad_mlp.compiler.tracing.tracer import is_number


def output(value: Any, needs: int, name: str | None = None, grad: Tensor | None = None) -> Tensor:
    """A result without its graph, which says so if it is differentiated or drawn."""
    tensor = wrap(value)
    tensor.op, tensor._needs, tensor.name, tensor._grad = COMPILED, needs, name, grad
    return tensor


def _copy_of(buffer: Array) -> Tensor:
    return wrap(buffer.copy())


class Plan:
    """`call(args, kwargs, repeats)` gives the function's result, or MISS if a guard fails."""

    def __init__(self, trace: Trace) -> None:
        writer = _Writer(trace)
        self.executable, self.call = writer.executable, writer.call
        self._name, self._guards = trace.name, trace.guards
        self.reads_gradients = not trace.tracer.grads_read.keys().isdisjoint(
            tensor
            for tensor, grad in trace.tracer.grads_set.items()
            if grad is not None or trace.tracer.grads_read.get(tensor) is not None
        )

    def cause_of_miss(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
        failing = self._name.failing(self._guards, args=args, kwargs=kwargs)
        return next((guard.path for guard in failing), "the state that it reads")


class _Writer:
    def __init__(self, trace: Trace) -> None:
        self.trace, self.name, self.tracer = trace, trace.name, trace.tracer
        self.fresh: dict[str, Node] = {}  # the arrays that each call allocates
        self.buffers: dict[Node, Array] = {}
        result = self._result(trace.result)
        gradients = [self._gradient(*pair) for pair in self.tracer.grads_set.items()]
        trace.finish()
        self.executable = executable = Executable(self.tracer.builder.effects, get_num_threads())
        captured = {each.slot: each.array for each in self.tracer.outside if each.array is not None}
        for slot, array in (self.buffers | captured).items():
            executable.bind(slot, array)
        name = self.name
        arrays = ", ".join(
            f"{name(each.outside.slot)}: x{i}" for i, each in enumerate(trace.inputs)
        )
        self.call = name.define(
            "args, kwargs, repeats",
            [
                *unless_all_hold(trace.guards, f"return {name(MISS)}"),
                *self._before(),
                *self._stamps(),
                f"if {name(executable.run)}({name(executable.argument)}):",
                f"    {name(executable)}.raise_failure({{{arrays}}})",
                *gradients,
                f"return {result}",
            ],
        )

    def _before(self) -> list[str]:
        name, executable = self.name, self.executable
        table = name(executable.table)
        lines = [f"{table}[{REPEATS}] = repeats"]
        slots = dict(self.fresh)
        for local, slot in self.fresh.items():
            lines.append(f"{local} = {name(np.empty)}({slot.shape}, {name(slot.dtype)})")
        for i, each in enumerate(self.trace.inputs):
            lines.append(f"x{i} = {name(np.ascontiguousarray)}({each.array})")
            slots[f"x{i}"] = each.outside.slot
        words = executable.word_of
        lines += [f"{table}[{words[slot]}] = id({x})" for x, slot in slots.items() if slot in words]
        if executable.pool is not None:  # which has no workers at first, or after a fork
            pool, threads = name(executable.pool), executable.schedule.threads
            lines.append(f"if {pool}.threads < {threads}: {pool}.grow({threads})")
        return lines

    def _stamps(self) -> list[str]:
        """Graphs go stale before the call, so that no interrupt can come between."""
        lines = [
            f"{x.tensor}._storage.mark_written()" for x in self.trace.inputs if x.outside.written
        ]
        written = [o.tensor for o in self.tracer.outside if o.written and o.array is not None]
        if written:
            stamps = "".join(f"{self.name(tensor._storage)}.written_at = " for tensor in written)
            lines.append(f"{stamps}{self.name(tick)}()")
        trained = {tensor._storage for tensor in self.trace.snapshot.tensors if tensor._needs}
        for storage in (self.name(t._storage) for t in written if t._storage in trained):
            lines.append(f"if {storage}.dependents: {storage}.release_dependents()")
        return lines

    def _slot_for(self, tensor: Tensor, label: str) -> Node:
        builder = self.tracer.builder
        slot = builder.node("slot", tensor.shape, tensor.dtype, attr=label)
        builder.store(slot, self.tracer.ref(tensor))
        return slot

    def _array(self, tensor: Tensor) -> str:
        local = f"o{len(self.fresh)}"
        self.fresh[local] = self._slot_for(tensor, "output")
        return local

    def _result(self, value: Any) -> str:
        name = self.name
        if is_number(value):
            return f"{self._array(value)}.item()"
        if isinstance(value, Tensor):
            grad = value._stored_grad() if self.tracer.is_local(value) else None
            kept = "None" if grad is None else f"{name(wrap)}({self._array(grad)})"
            needs = SEVERED if value._needs else 0
            return f"{name(output)}({self._array(value)}, {needs}, {value.name!r}, {kept})"
        items = items_of(value)
        if items is not None:
            parts = "".join(f"{self._result(item)}, " for _, item in items)
            if type(value) in (tuple, list):
                return f"({parts})" if type(value) is tuple else f"[{parts}]"
            return f"{name(rebuilt)}({name(rebuilt(value, [None] * len(items)))}, [{parts}])"
        if isinstance(value, np.ndarray):
            return f"{name(value.copy())}.copy()"
        if (
            value is None
            or type(value) is bool
            or compares_by_value(value)
            or self.trace.snapshot.reaches(value)
        ):
            return name(value)
        raise TraceError(
            f"a compiled function cannot return a {type(value).__name__}. Return Tensors and "
            "numbers, alone or in tuples, lists and dicts."
        )

    def _gradient(self, tensor: Tensor, grad: Tensor | None) -> str:
        target = f"{self.trace.source_of(tensor)}._grad"
        if grad is None:
            return f"{target} = None"
        if tensor not in self.trace.snapshot.tensors:
            return f"{target} = {self.name(wrap)}({self._array(grad)})"
        # Most gradients are never read, so one stays in its buffer until it is.
        buffer = allocate(grad.size * grad.dtype.itemsize).view(grad.dtype).reshape(grad.shape)
        self.buffers[self._slot_for(grad, "gradient")] = buffer
        return f"{target} = {self.name(partial(_copy_of, buffer))}"

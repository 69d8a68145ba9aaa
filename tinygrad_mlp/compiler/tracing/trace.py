"""One trace of a function: its effects in the IR, and all that must hold for them to be right."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tinygrad_mlp.autograd import Tensor, random
from tinygrad_mlp.autograd.arrays import as_array
from tinygrad_mlp.autograd.dispatch import wrap
from tinygrad_mlp.autograd.errors import TraceError
from tinygrad_mlp.autograd.mode import mode, switched
from tinygrad_mlp.compiler.threads import setting
from tinygrad_mlp.compiler.tracing.arguments import (
    Arguments,
    Leaf,
    ListArgument,
    is_flexible,
    numbers_in,
)
from tinygrad_mlp.compiler.tracing.guards import LAYOUT, Guard, Namespace
from tinygrad_mlp.compiler.tracing.snapshot import Snapshot
from tinygrad_mlp.compiler.tracing.tracer import Outside, Tracer


@dataclass
class Input:
    """Memory that each call brings. `tensor` and `array` are expressions in generated code."""

    outside: Outside
    path: str
    array: str
    tensor: str | None = None


def trace(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Trace:
    """Floats and lists of numbers are run-time inputs, unless the function needs their values."""
    attempt = Trace(function, args, kwargs, flexible=True)
    if any(is_flexible(leaf.value) for leaf in attempt.arguments.leaves):
        try:
            if not attempt.snapshot.user_names & {"isinstance", "type"}:
                return attempt.run()
        except Exception:  # if the cause is another, the second attempt raises it
            pass
        attempt = Trace(function, args, kwargs, flexible=False)
    return attempt.run()


class Trace:
    def __init__(
        self,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        flexible: bool,
    ) -> None:
        self.function = function
        self.name = name = Namespace()
        self.arguments = arguments = Arguments(name, args, kwargs, flexible)
        fixed = [
            (leaf.path, leaf.value) for leaf in arguments.leaves if not arguments.varies(leaf.value)
        ]
        roots = [(getattr(function, "__name__", "the function"), function), *fixed]
        self.snapshot = Snapshot(name, [*roots, ("the random state", random.state)])
        self.tracer = Tracer(self.snapshot)
        self.inputs: list[Input] = []
        self.result: Any = None
        self._varying: dict[Tensor, str] = {}  # the local name of each Tensor that a call brings
        self._local_by_array: dict[int, str] = {}
        self.guards = [
            *arguments.guards,
            Guard("tm.no_grad", f"{name(mode)}.recording is {mode.recording}"),
            Guard("tm.set_num_threads", name.is_still(f"{name(setting)}.chosen", setting.chosen)),
        ]

    def run(self) -> Trace:
        args, kwargs = self.arguments.replaced(self._stand_in)
        try:
            with switched(tracer=self.tracer, recording=mode.recording):
                self.result = self.function(*args, **kwargs)
        finally:
            self.tracer.finish()
            changed = self.snapshot.undo_changes() + self.arguments.changed()
        if changed:
            raise TraceError(
                f"the function changes {changed[0]}, which would happen only once and not in each "
                "call. Do that outside the function, keep the state in a Tensor and change it in "
                "place, or draw random numbers with tm.rand and tm.randn."
            )
        return self

    def finish(self) -> None:
        """Add the stores and the remaining guards, once the result has been read."""
        self._guard_gradients()
        self._guard_identities()
        self._guard_written_memory()
        self.guards += self.snapshot.guards
        for tensor, path in self.snapshot.tensors.items():
            self._guard(LAYOUT + path, f"{self.name(tensor)}._value is {self.name(tensor._value)}")
        for outside in self.tracer.outside:
            if outside.written:
                self.tracer.builder.store(outside.slot, outside.memory.content)

    def source_of(self, tensor: Tensor) -> str:
        """The expression for a Tensor from outside the function."""
        if tensor in self._varying:
            return self._varying[tensor]
        if tensor not in self.snapshot.tensors:
            raise TraceError(
                "the function reaches a Tensor's gradient in a way that cannot be watched for "
                "changes. Pass the Tensor as an argument."
            )
        return self.name(tensor)

    def _guard(self, path: str, *conditions: str) -> None:
        self.guards.append(Guard(path, " and ".join(conditions)))

    def _same_layout(self, expression: str, array: Any) -> str:
        shape, dtype = array.shape, self.name(array.dtype)
        return f"{expression}.shape == {shape} and {expression}.dtype == {dtype}"

    # Arguments

    def _stand_in(self, leaf: Leaf) -> Any:
        value, source, name = leaf.value, leaf.source, self.name
        if isinstance(value, Tensor):
            self._tensor_argument(leaf)
            return value
        if not self.arguments.varies(value):
            self._guard(leaf.path, name.is_still(source, value))
            return value
        array, local = as_array(value), f"a{len(self.inputs)}"
        same_type = f"type({local} := {source}) is {name(type(value))}"
        if type(value) is float or isinstance(value, np.generic):
            self._guard(leaf.path, same_type)
        else:
            convert = name(numbers_in if type(value) is list else as_array)
            steps = [] if array is value else [f"({local} := {convert}({local})) is not None"]
            self._guard(LAYOUT + leaf.path, same_type, *steps, self._same_layout(local, array))
        tensor = wrap(array.view())
        self.inputs.append(Input(self.tracer.vary(tensor, leaf.path), leaf.path, local))
        if type(value) is list:
            tensor.__class__ = ListArgument
        return self.tracer.read_number(tensor) if type(value) is float else tensor

    def _tensor_argument(self, leaf: Leaf) -> None:
        tensor, source = leaf.value, leaf.source
        storage, twin = tensor._shared_storage(), self._local_by_array.get(id(tensor._value))
        if tensor in self._varying:
            self._guard(leaf.path, f"{source} is {twin}")
        elif twin or storage in self.snapshot.storages:
            # It shares memory with something else in reach, so it is watched like a captured one.
            self._guard(leaf.path, f"{source} is {self.name(tensor)}")
            if twin:
                self._guard(leaf.path, f"{source}._value is {twin}._value")
            self.snapshot.include(leaf.path, tensor)
        else:
            self._vary_tensor(self.tracer.vary(tensor, leaf.path), leaf.path, source)

    def _vary_tensor(self, outside: Outside, path: str, source: str) -> None:
        tensor, local = outside.tensor, f"t{len(self.inputs)}"
        self._guard(
            LAYOUT + path,
            f"type({local} := {source}) is {self.name(type(tensor))}",
            f"{local}._needs == {tensor._needs}",
            self._same_layout(f"{local}._value", tensor),
        )
        if tensor._needs:
            self._guard(path, f"({local}.op is None) is {tensor.op is None}")
        self.inputs.append(Input(outside, path, f"{local}._value", local))
        self._varying[tensor] = self._local_by_array[id(tensor._value)] = local

    def _guard_gradients(self) -> None:
        varied = {each.tensor: each for each in self.tracer.outside if each.array is None}
        for tensor, grad in self.tracer.grads_read.items():
            path = f"the gradient of {self.snapshot.tensors.get(tensor, 'an argument')}"
            source = self.source_of(tensor)
            if grad is None:
                self._guard(path, f"{source}._grad is None")
            elif grad in varied and grad not in self._varying:
                self._vary_tensor(varied[grad], path, f"{source}._stored_grad()")
            else:
                self._guard(path, f"{source}._grad is {self.source_of(grad)}")

    # Inputs are traced as separate Tensors in separate memory. These guards keep that true
    # wherever it matters: for those that collect a gradient, and for memory that is written.

    def _guard_identities(self) -> None:
        for tensor, local in self._varying.items():
            if tensor._needs:
                self._guard("the arguments", f"{local} not in {self.name(self.snapshot.tensors)}")
        if len(self._varying) > 1 and any(tensor._needs for tensor in self._varying):
            distinct = ", ".join(self._varying.values())
            self._guard("the arguments", f"len({{{distinct}}}) == {len(self._varying)}")

    def _guard_written_memory(self) -> None:
        captured = [each for each in self.tracer.outside if each.array is not None]
        off_limits = {each.tensor._storage for each in captured if each.written}
        written, read = [], []
        sharers = Counter(tensor._storage for tensor in self._varying)
        for each in self.inputs:
            tensor, storage = each.outside.tensor, f"{each.tensor}._shared_storage()"
            if each.outside.written:
                if (
                    not each.tensor
                    or sharers[tensor._storage] > 1
                    or not tensor._value.flags.carray
                ):
                    raise TraceError(
                        f"the function changes {each.path} in place, which needs a Tensor with "
                        "contiguous memory of its own. Pass one, or write x = x * 2 for x *= 2."
                    )
                own = f"{storage} not in {self.name(self.snapshot.storages)}"
                self._guard(each.path, own, f"{each.array}.flags.carray")
                written.append(storage)
            elif each.tensor:
                if off_limits:
                    self._guard(each.path, f"{each.tensor}._storage not in {self.name(off_limits)}")
                read.append(storage)
        if written and len(self._varying) > 1:
            apart = f"{{{', '.join(written)}}}.difference([{', '.join(read)}])"
            self._guard("the memory that arguments share", f"len({apart}) == {len(written)}")

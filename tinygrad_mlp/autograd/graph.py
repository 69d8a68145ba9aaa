"""Walking a recorded graph, and refusing one that no longer matches its values."""

from __future__ import annotations

from operator import attrgetter
from typing import TYPE_CHECKING

from tinygrad_mlp.autograd.errors import GraphError, TraceError
from tinygrad_mlp.autograd.storage import COMPILED, RELEASED

if TYPE_CHECKING:
    from tinygrad_mlp.autograd.tensor import Tensor

_RUN_AGAIN = "Run the forward pass again, or cut the old graph off with .detach()."


def walk(root: Tensor, constants: bool = False) -> list[Tensor]:
    """`root` and the Tensors behind it that need a gradient, each after its parents.

    With `constants`, those that need none are listed too. A stale graph raises.
    """
    nodes = [root]
    seen = {root}
    replaced = []
    for node in nodes:
        if not node.parents:
            if node.op is not None:
                _refuse_missing_graph(node)
            continue
        born = node._born
        if node._storage is not None and node._storage.written_at > born:
            raise _changed(node)
        for parent in node.parents:
            storage = parent._storage
            if storage is not None and (
                storage.written_at > born or storage.replaced_at or parent._born > born
            ):
                parent = _as_it_was_used(parent, node)
                replaced.append(parent._shared_storage())
            if parent not in seen and (parent._needs or constants):
                seen.add(parent)
                nodes.append(parent)
    for storage in replaced:
        storage.replaced_at = 0  # checked; the graph of a gradient may now use the old values
    nodes.sort(key=attrgetter("_born"))
    return nodes


def describe(tensor: Tensor) -> str:
    """A few words that identify `tensor` in an error."""
    if tensor.name is not None:
        return repr(tensor.name)
    what = f"the result of {tensor.op.name}" if tensor.op and tensor.parents else "a Tensor"
    return f"{what} of shape {tensor.shape}"


def _as_it_was_used(parent: Tensor, node: Tensor) -> Tensor:
    """The parent that `node` saw, from before any recorded `parent[i] = v`."""
    used = parent
    while used._born > node._born:
        earlier = used._shared_storage().earlier
        if used.op is None or earlier is None:
            raise GraphError(
                f"{describe(used)} was set to requires_grad=True after the forward pass used it, "
                "so the graph lacks part of its gradient. Set it before the forward pass."
            )
        used = earlier
    storage = used._shared_storage()
    if storage.written_at > node._born:
        raise _changed(used)
    if 0 < storage.replaced_at < node._born:
        raise GraphError(
            f"{describe(used)} is a view that was used after an item of its base was assigned, "
            "and did not see the assignment. Take the view after the assignment, or .copy() it."
        )
    if used is not parent:
        node.parents = tuple(used if x is parent else x for x in node.parents)
    return used


def _changed(tensor: Tensor) -> GraphError:
    return GraphError(
        f"{describe(tensor)} was changed in place after the forward pass used it, as by an "
        f"optimizer step, so this graph is stale. {_RUN_AGAIN}"
    )


def _refuse_missing_graph(node: Tensor) -> None:
    if node.op is RELEASED:
        raise GraphError(
            f"the graph behind {describe(node)} is gone: its weights have since been updated, "
            f"or it was copied without its graph. {_RUN_AGAIN}"
        )
    if node.op is COMPILED:
        raise TraceError(
            f"{describe(node)} came out of a compiled function, so it carries no graph. "
            "Differentiate inside the function, call the function without tm.jit, "
            "or use .detach() if the output is meant as a constant."
        )

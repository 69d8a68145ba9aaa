"""Groups nodes into kernels, so that most values stay in registers.

First, from the outputs back, a node joins the one kernel that uses it. Then, from the inputs on, a
kernel joins one whose result it reads point by point. That puts a bias and an activation, or an
optimizer's update, on the tiles of the matrix product before it.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import TypeAlias

from tinygrad_mlp.autograd.op import Shape
from tinygrad_mlp.compiler.ir import ANCHORS, SOURCES, Node, needed_for
from tinygrad_mlp.compiler.scheduling.kernel import Kernel

MAX_FUSED = 96  # nodes in a kernel: more would not fit in registers, and would compile slowly

Uses: TypeAlias = dict[Node, list[tuple[Node, int]]]  # each user, and the operand's position


def fuse(effects: list[Node]) -> list[Kernel]:
    """The kernels that the effects need, each after those whose results it reads."""
    nodes = needed_for(effects)
    uses = _uses(nodes)
    if _copy_shared_bases(nodes, uses):
        nodes = needed_for(effects)
        uses = _uses(nodes)
    computed = [node for node in nodes if node.kind not in SOURCES]
    final = _final_nodes(computed, uses)
    kernel_of = _join_users(computed, uses, final)
    kernels = _join_producers(kernel_of, final)
    for kernel in kernels:
        kernel.nodes.sort(key=lambda node: node.order)
        kernel.kept = [
            node
            for node in kernel.members()
            if any(kernel_of[user] is not kernel for user, _ in uses[node])
        ]
    return kernels


def _uses(nodes: list[Node]) -> Uses:
    uses: Uses = defaultdict(list)
    for node in nodes:
        for position, operand in enumerate(node.operands):
            uses[operand.node].append((node, position))
    return uses


def _copy_shared_bases(nodes: list[Node], uses: Uses) -> bool:
    """A scatter writes into its base, so give it a copy of one that anything else needs."""
    copied = False
    for node in nodes:
        if node.kind == "scatter":
            base = node.operands[0]
            own = base.node.kind == "empty" or base.node.kind not in SOURCES
            if not (own and base.is_whole() and len(uses[base.node]) == 1):
                copy = Node(node.order - 0.5, "copy", base.shape, base.dtype, (base,))
                node.operands = (copy.whole(), *node.operands[1:])
                copied = True
    return copied


def _final_nodes(nodes: list[Node], uses: Uses) -> set[Node]:
    """The nodes that lead only to stores, and so can wait until every check has passed."""
    final: set[Node] = set()
    for node in reversed(nodes):
        if node.kind != "check" and all(
            user in final and _pointwise(user, position) and user.kind not in ANCHORS
            for user, position in uses[node]
        ):
            final.add(node)
    return final


def _pointwise(user: Node, position: int) -> bool:
    """Whether `user` reads each entry of an operand once, at the point where it is computed."""
    if user.kind in ANCHORS:
        return user.kind == "reduce" and user.operands[0].is_whole()
    if user.kind == "gather" and position == 0:
        return False
    operand = user.operands[position]
    return operand.is_whole() if operand.shape else operand.node.size == 1


def _fit(nodes: Iterable[Node], shape: Shape) -> bool:
    return all(ref.reshaped(shape) is not None for node in nodes for ref in node.operands)


def _admit(kernel: Kernel, nodes: list[Node], shape: Shape) -> bool:
    """Add nodes of `shape` to a kernel, if one loop nest can serve both."""
    if len(kernel.nodes) + len(nodes) > MAX_FUSED:
        return False
    if shape != kernel.shape and not _fit(nodes, kernel.shape):
        if kernel.anchor is not None or not _fit(kernel.nodes, shape):
            return False
        kernel.shape = shape
    kernel.nodes += nodes
    return True


def _join_users(nodes: list[Node], uses: Uses, final: set[Node]) -> dict[Node, Kernel]:
    kernel_of: dict[Node, Kernel] = {}
    for node in reversed(nodes):
        if node.kind in ANCHORS:
            looped = {"reduce": node.operands[0], "scatter": node.operands[-1]}.get(node.kind, node)
            kernel_of[node] = Kernel(looped.shape, anchor=node)
            continue
        stores = [user for user, _ in uses[node] if user.kind == "store"] if node in final else []
        others = [(user, position) for user, position in uses[node] if user not in stores]
        homes = {kernel_of[user] for user, _ in others}
        joining = [node, *stores]
        if len(homes) == 1 and all(_pointwise(*use) for use in others):
            kernel = homes.pop()
            if not _admit(kernel, joining, node.shape):
                kernel = Kernel(node.shape, nodes=joining)
        else:
            kernel = Kernel(node.shape, nodes=joining)
        kernel_of.update(dict.fromkeys(joining, kernel))
    return kernel_of


def _join_producers(kernel_of: dict[Node, Kernel], final: set[Node]) -> list[Kernel]:
    """Merge elementwise kernels into their producers.

    A kernel's level is above that of all it reads, so a merge that respects levels makes no cycle.
    """
    level: dict[Kernel, int] = {}
    read: set[Kernel] = set()
    for kernel in sorted(set(kernel_of.values()), key=_last_result):
        pointwise: dict[Kernel, bool] = {}
        for node in kernel.members():
            for position, operand in enumerate(node.operands):
                producer = kernel_of.get(operand.node)
                if producer is not None and producer is not kernel:
                    pointwise[producer] = pointwise.get(producer, True) and _pointwise(
                        node, position
                    )
        home = kernel
        hosts = [p for p, ok in pointwise.items() if ok and p.kind in ("map", "matmul")]
        hosts.sort(key=lambda host: (host.kind == "matmul", level[host]), reverse=True)
        for host in hosts if kernel.anchor is None else ():
            in_time = host not in read or all(
                level[p] < level[host] for p in pointwise if p is not host
            )
            stores = any(node.kind == "store" for node in kernel.nodes)
            may_store = not stores or all(node in final for node in host.members())
            if in_time and may_store and _admit(host, kernel.nodes, kernel.shape):
                home = host
                kernel_of.update(dict.fromkeys(kernel.nodes, host))
                break
        producers = [producer for producer in pointwise if producer is not home]
        level[home] = max([level.get(home, 0), *[level[p] + 1 for p in producers]])
        read.update(producers)
    return sorted(level, key=level.__getitem__)


def _last_result(kernel: Kernel) -> float:
    """Only a kernel's last node can feed another, not counting the stores of its results."""
    results = [node for node in kernel.members() if node.kind != "store"] or kernel.nodes
    return max(node.order for node in results)

"""Splits the sums of a product among threads, where that keeps each at its own rows of a weight.

With a small batch, each thread applies and updates its own rows of a weight matrix. The gradient of
the layer's input sums over all of those rows, so a split of its result would move half the matrix
to another core and back in every step. Partial sums move only the result.
"""

from tinygrad_mlp.compiler.ir import Node, Ref, needed_for

_MIN_WEIGHT_BYTES = 64 * 1024  # a smaller one moves in less time than the added wait takes
_MIN_TERMS_PER_ROW = 4  # of the batch, for each thread


def split_sums(effects: list[Node], threads: int) -> bool:
    """Rewrite such products in place, and return whether there were any."""
    updated = {node.attr for node in effects if node.kind == "store"}
    products = [n for n in needed_for(effects) if n.kind == "matmul" and len(n.shape) == 2]
    chosen = [n for n in products if n.operands[1].node in updated and _pays(n, threads)]
    for product in chosen:
        _rewrite(product, threads)
    return bool(chosen)


def _pays(product: Node, threads: int) -> bool:
    (rows, terms), weight = product.operands[0].shape, product.operands[1]
    return (
        weight.strides[1] == 1
        and weight.size * weight.dtype.itemsize >= _MIN_WEIGHT_BYTES
        and terms >= max(2, rows * _MIN_TERMS_PER_ROW) * threads
    )


def _rewrite(product: Node, parts: int) -> None:
    left, right = product.operands
    each, rest = divmod(left.shape[1], parts)

    def stacked(ref: Ref, axis: int) -> Ref:
        first, step = ref.sliced(axis, 0, each), each * ref.strides[axis]
        return first._replace(shape=(parts, *first.shape), strides=(step, *first.strides))

    order, shape, dtype = product.order, product.shape, product.dtype
    factors = stacked(left, 1), stacked(right, 0)
    partial = Node(order - 0.3, "matmul", (parts, *shape), dtype, factors)
    total = Node(order - 0.2, "reduce", shape, dtype, (partial.whole(),), ("add", (0,)))
    if rest:
        factors = left.sliced(1, each * parts, rest), right.sliced(0, each * parts, rest)
        remainder = Node(order - 0.1, "matmul", shape, dtype, factors)
        product.kind, product.operands = "add", (total.whole(), remainder.whole())
    else:
        product.kind, product.operands, product.attr = total.kind, total.operands, total.attr

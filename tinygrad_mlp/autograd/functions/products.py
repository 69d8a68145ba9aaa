"""Matrix products and their relatives."""

from __future__ import annotations

import math
import operator
import re
import string
from typing import TYPE_CHECKING, Any

import numpy as np

from tinygrad_mlp.autograd.dispatch import apply, as_tensor
from tinygrad_mlp.autograd.ops import products as ops

if TYPE_CHECKING:
    from tinygrad_mlp.autograd.tensor import Tensor


def matmul(a: Any, b: Any) -> Tensor:
    """The matrix product `a @ b`, over any leading batch axes."""
    return apply(ops.matmul, a, b)


def dot(a: Any, b: Any) -> Tensor:
    """As `np.dot`: the matrix product for vectors and matrices, and `*` for a scalar."""
    a, b = as_tensor(a), as_tensor(b)
    if a.ndim == 0 or b.ndim == 0:
        return a * b
    if b.ndim <= 2:
        return matmul(a, b)
    others = (*b.shape[:-2], b.shape[-1])
    columns = ops.as_rows(b.mT).T.reshape(b.shape[-2], math.prod(others))
    return matmul(a, columns).reshape(a.shape[:-1] + others)


def outer(a: Any, b: Any) -> Tensor:
    """The matrix of every entry of `a` times every entry of `b`."""
    a, b = as_tensor(a), as_tensor(b)
    return apply(ops.outer, a if a.ndim == 1 else a.ravel(), b if b.ndim == 1 else b.ravel())


def trace(x: Any, offset: int = 0) -> Tensor:
    """The sum of a diagonal of the first two axes."""
    x = as_tensor(x)
    if x.ndim < 2:
        raise ValueError(f"trace needs a matrix, not shape {x.shape}. For a vector, use .sum().")
    return apply(ops.trace, x, offset=operator.index(offset))


def diag(x: Any, k: int = 0) -> Tensor:
    """A copy of a matrix's k-th diagonal, or the matrix that has a vector on that diagonal."""
    x = as_tensor(x)
    if x.ndim not in (1, 2):
        raise ValueError(f"diag needs a vector or a matrix, not shape {x.shape}. Reshape it.")
    return apply(ops.diag, x, k=operator.index(k))


def einsum(subscripts: str, *operands: Any) -> Tensor:
    """A sum of products over labelled axes, as `np.einsum("ij,jk->ik", a, b)`."""
    tensors = [as_tensor(x) for x in operands]
    try:
        terms, output = _parse(subscripts, tensors)
        sizes = _label_sizes(terms, tensors)
    except ValueError as error:
        shapes = ", ".join(str(x.shape) for x in tensors)
        raise ValueError(f"einsum {subscripts!r} of shapes {shapes}: {error}") from None
    for position, (term, x) in enumerate(zip(terms, tensors, strict=True)):
        shape = tuple(sizes[label] for label in term)
        tensors[position] = x if x.shape == shape else x.broadcast_to(shape)
    return apply(ops.einsum, *tensors, terms=tuple(terms), output=output)


def _parse(subscripts: str, operands: list[Tensor]) -> tuple[list[str], str]:
    """Each operand's labels and the output's, with `...` spelled out."""
    pattern = r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*"
    inputs, arrow, output = str(subscripts).replace(" ", "").partition("->")
    terms = inputs.split(",")
    if len(terms) != len(operands) or not all(re.fullmatch(pattern, t) for t in [*terms, output]):
        raise ValueError('write one term of letters for each operand, as in "ij,jk->ik"')
    spare = "".join(letter for letter in string.ascii_letters if letter not in subscripts)
    unnamed = [x.ndim - len(t) + 3 if "." in t else 0 for t, x in zip(terms, operands, strict=True)]
    batch = spare[: max(0, *unnamed)]
    terms = [t.replace("...", batch[len(batch) - n :]) for t, n in zip(terms, unnamed, strict=True)]
    if any(len(term) != x.ndim for term, x in zip(terms, operands, strict=True)):
        raise ValueError("give each axis one letter")
    if not arrow:
        output = "..." + "".join(sorted(c for c in inputs if c.isalpha() and inputs.count(c) == 1))
    if batch and "." not in output:
        raise ValueError("put ... in the output too")
    output = output.replace("...", batch)
    if len(set(output)) < len(output) or not set(output) <= set("".join(terms)):
        raise ValueError("the output may use each of the inputs' letters once, and no others")
    return terms, output


def _label_sizes(terms: list[str], operands: list[Tensor]) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for term, x in zip(terms, operands, strict=True):
        for label, size in zip(term, x.shape, strict=True):
            known = sizes.get(label, 1)
            if size != x.shape[term.index(label)] or (known != size and 1 not in (known, size)):
                raise ValueError(f"the axes labelled {label!r} differ in size; make them equal")
            (sizes[label],) = np.broadcast_shapes(known, size)
    return sizes

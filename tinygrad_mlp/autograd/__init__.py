"""Tensors, their ops and the backward pass. Start reading at tensor.py and backward.py."""

from tinygrad_mlp.autograd.tensor import Tensor  # first: the other modules load through it

__all__ = ["Tensor"]

"""Optimizers, under PyTorch's names and with its defaults."""

from tinygrad_mlp.optim.optimizer import Optimizer
from tinygrad_mlp.optim.rules import SGD, Adam

__all__ = ["SGD", "Adam", "Optimizer"]

"""Optimizers and schedulers, under PyTorch's names and with its defaults."""

from tinygrad_mlp.optim import lr_scheduler
from tinygrad_mlp.optim.optimizer import Optimizer
from tinygrad_mlp.optim.rules import SGD, Adagrad, Adam, AdamW, RMSprop

__all__ = ["SGD", "Adagrad", "Adam", "AdamW", "Optimizer", "RMSprop", "lr_scheduler"]

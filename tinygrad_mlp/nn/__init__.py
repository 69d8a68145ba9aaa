"""Layers and losses, under PyTorch's names and with its defaults."""

from tinygrad_mlp.nn import functional
from tinygrad_mlp.nn.activations import ReLU, Sigmoid, Tanh
from tinygrad_mlp.nn.containers import MLP, Sequential
from tinygrad_mlp.nn.layers import Dropout, Linear
from tinygrad_mlp.nn.losses import CrossEntropyLoss, MSELoss
from tinygrad_mlp.nn.module import Module, Parameter

__all__ = [
    "MLP",
    "CrossEntropyLoss",
    "Dropout",
    "Linear",
    "MSELoss",
    "Module",
    "Parameter",
    "ReLU",
    "Sequential",
    "Sigmoid",
    "Tanh",
    "functional",
]

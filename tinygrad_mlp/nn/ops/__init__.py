"""The ops behind layers and losses. Each is one node, so that pictures speak in these terms."""

from tinygrad_mlp.nn.ops import activations, layers, losses

__all__ = ["activations", "layers", "losses"]

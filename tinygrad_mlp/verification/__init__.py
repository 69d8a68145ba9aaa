"""Hand-derived gradients against autodiff: which step is wrong, and why."""

from tinygrad_mlp.verification.check import verify
from tinygrad_mlp.verification.derivative import verify_derivative
from tinygrad_mlp.verification.report import Report, Result
from tinygrad_mlp.verification.shapes import verify_shapes

__all__ = ["Report", "Result", "verify", "verify_derivative", "verify_shapes"]

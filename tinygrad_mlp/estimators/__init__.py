"""scikit-learn's `MLPClassifier` and `MLPRegressor`, trained by compiled code."""

from importlib.util import find_spec

if find_spec("sklearn") is None:
    raise ModuleNotFoundError(
        'the estimators need scikit-learn: pip install "tinygrad_mlp[sklearn]"', name="sklearn"
    )

from tinygrad_mlp.estimators.classifier import MLPClassifier
from tinygrad_mlp.estimators.regressor import MLPRegressor

__all__ = ["MLPClassifier", "MLPRegressor"]

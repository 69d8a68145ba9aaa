import numpy as np
from scipy import special

from tests.ops.case import Case
from tinygrad_mlp.nn import functional as F


def reduction(pick):
    return {"reduction": pick.one_of("mean", "sum", "none")}


def reduced(losses, reduction):
    return {"mean": np.mean, "sum": np.sum, "none": np.asarray}[reduction](losses)


def layer(pick):
    shape, outputs = pick.shape(min_ndim=1), pick.integer(1, 3)
    arrays = [pick.floats(shape), pick.floats((outputs, shape[-1])), pick.floats((outputs,))]
    return arrays[: pick.one_of(2, 3)]


def prediction_and_target(pick):
    shape = pick.shape(min_size=1)
    return [pick.floats(shape), pick.floats(shape)], reduction(pick)


def logits_and_labels(pick):
    shape = pick.shape(min_ndim=2, min_size=2)
    labels = pick.integers(shape[:1] + shape[2:], 0, shape[1] - 1)
    return [pick.floats(shape), labels], reduction(pick)


def logits_and_probabilities(pick):
    shape = pick.shape(min_ndim=2, min_size=2)
    return [pick.floats(shape), pick.floats(shape, 0.1, 1)], reduction(pick)


def cross_entropy(logits, labels, reduction):
    chosen = np.take_along_axis(special.log_softmax(logits, 1), labels[:, None], 1)
    return reduced(-chosen[:, 0], reduction)


def soft_cross_entropy(logits, target, reduction):
    return reduced(-(target * special.log_softmax(logits, 1)).sum(1), reduction)


CASES = [
    Case("linear", F.linear, lambda x, w, b=0: np.einsum("...i,oi->...o", x, w) + b, layer),
    Case(
        "mse_loss",
        F.mse_loss,
        lambda y, t, reduction: reduced(np.square(y - t), reduction),
        prediction_and_target,
    ),
    Case("cross_entropy", F.cross_entropy, cross_entropy, logits_and_labels),
    Case("soft_cross_entropy", F.cross_entropy, soft_cross_entropy, logits_and_probabilities),
]

"""Every layer and loss with its options, as calls that this library and PyTorch both accept.

Each entry is a class name, its arguments and keywords, and how to make the data.
"""

import numpy as np

WEIGHTS = np.array([0.5, 2.0, 1.0, 0.25])

# The last item is the shape of one batch.
LAYERS = [
    ("Linear", (4, 3), {}, (6, 4)),
    ("Linear", (4, 3), {"bias": False}, (6, 2, 4)),
    ("Linear", (4, 3), {}, (4,)),
    ("Embedding", (5, 3), {}, (6, 2)),
    ("Embedding", (5, 3), {"padding_idx": -1}, (6,)),
    ("LayerNorm", (4,), {}, (6, 4)),
    ("LayerNorm", ((2, 4),), {"eps": 1e-3, "bias": False}, (6, 2, 4)),
    ("LayerNorm", (4,), {"elementwise_affine": False}, (6, 4)),
    ("BatchNorm1d", (4,), {}, (6, 4)),
    ("BatchNorm1d", (4,), {"momentum": None, "eps": 1e-3}, (6, 4, 3)),
    ("BatchNorm1d", (4,), {"affine": False, "momentum": 0.3}, (6, 4)),
    ("BatchNorm1d", (4,), {"track_running_stats": False}, (6, 4)),
    ("Flatten", (), {}, (6, 2, 4)),
    ("Flatten", (0, 1), {}, (6, 2, 4)),
    ("PReLU", (), {}, (6, 4)),
    ("PReLU", (4, 1.5), {}, (6, 4, 3)),
    ("LeakyReLU", (0.1,), {}, (6, 4)),
    ("ELU", (0.5,), {}, (6, 4)),
    ("GELU", ("tanh",), {}, (6, 4)),
    ("Softplus", (3.0, 5.0), {}, (6, 4)),
    ("Softmax", (1,), {}, (6, 4, 3)),
    ("LogSoftmax", (), {"dim": -1}, (6, 4)),
    *[
        (name, (), {}, (6, 4))
        for name in [
            "Identity",
            "Sigmoid",
            "Tanh",
            "ReLU",
            "LeakyReLU",
            "ELU",
            "GELU",
            "SiLU",
            "Softplus",
        ]
    ],
]
OWN_LAYERS = [
    ("Maxout", (4, 3), {"pieces": 3}, (6, 4)),
    ("ShiftedReLU", (), {}, (6, 4)),
    ("Dropout", (0.3,), {}, (6, 4)),
]

# The last item is the kind of target, for 6 samples of 4 outputs.
LOSSES = [
    ("MSELoss", (), {}, "reals"),
    ("L1Loss", (), {}, "reals"),
    ("HuberLoss", (), {}, "reals"),
    ("HuberLoss", (), {"delta": 0.3}, "reals"),
    ("BCELoss", (), {}, "fractions"),
    ("BCELoss", (WEIGHTS,), {}, "bits"),
    ("BCEWithLogitsLoss", (), {}, "bits"),
    ("BCEWithLogitsLoss", (WEIGHTS,), {"pos_weight": np.array([3.0, 0, 1, 0.5])}, "bits"),
    ("BCEWithLogitsLoss", (), {"pos_weight": np.array(2.5)}, "fractions"),
    ("LogisticLoss", (), {}, "signs"),
    ("CrossEntropyLoss", (), {}, "labels"),
    ("CrossEntropyLoss", (WEIGHTS,), {}, "labels"),
    ("CrossEntropyLoss", (), {"ignore_index": 2}, "labels"),
    ("CrossEntropyLoss", (WEIGHTS,), {"ignore_index": 0, "label_smoothing": 0.2}, "labels"),
    ("CrossEntropyLoss", (), {}, "fractions"),
    ("CrossEntropyLoss", (WEIGHTS,), {"label_smoothing": 0.1}, "fractions"),
    ("NLLLoss", (), {}, "labels"),
    ("NLLLoss", (WEIGHTS,), {"ignore_index": 1}, "labels"),
]
OWN_LOSSES = [
    ("HingeLoss", (), {}, "signs"),
    ("HingeLoss", (WEIGHTS,), {}, "signs"),
    ("MSELoss", (WEIGHTS,), {}, "reals"),
]


def label(entry):
    name, arguments, keywords, data = entry
    return "-".join([name, *["given"] * bool(arguments), *keywords, str(data).replace(" ", "")])


def build(library, entry, convert=lambda array: array, **more):
    """The entry's module, from `library`, with its arrays passed through `convert`."""
    name, arguments, keywords, _ = entry

    def ready(value):
        return convert(value) if isinstance(value, np.ndarray) else value

    kind = getattr(library, name, None) or getattr(
        library, {"LogisticLoss": "SoftMarginLoss"}[name]
    )
    return kind(*map(ready, arguments), **{k: ready(v) for k, v in keywords.items()}, **more)


def layer_input(entry, generator):
    name, *_, shape = entry
    return generator.integers(0, 5, shape) if name == "Embedding" else generator.normal(1, 3, shape)


def loss_target(entry, generator):
    return {
        "reals": generator.normal(size=(6, 4)),
        "fractions": generator.dirichlet(np.ones(4), 6),
        "bits": generator.integers(0, 2, (6, 4)).astype(float),
        "signs": generator.choice([-1.0, 1.0], (6, 4)),
        "labels": generator.permutation([0, 1, 2, 3, *generator.integers(0, 4, 2)]),
    }[entry[-1]]


def prediction(entry, scores):
    """What the entry's loss takes, from a Tensor of raw scores."""
    return scores.sigmoid() if entry[0] == "BCELoss" else scores

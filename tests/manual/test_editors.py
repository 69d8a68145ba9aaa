"""What editors rely on: `__all__`, py.typed and the annotations."""

from importlib import resources

import pytest

import tinygrad_mlp as tm
from tests.manual import typed_usage
from tests.manual.names import PUBLIC

PROMISED = {
    "tm": """Tensor zeros ones full arange linspace eye zeros_like ones_like rand randn exp expm1
        log log1p logaddexp sqrt square power abs sign sin cos tanh sigmoid relu maximum minimum
        clip where sum mean max min prod var std cumsum argmax norm logsumexp softmax log_softmax
        matmul dot outer einsum trace diag reshape transpose swapaxes squeeze expand_dims flatten
        broadcast_to concatenate stack hstack vstack split flip pad take_along_axis no_grad
        manual_seed grad value_and_grad jacobian hessian custom_op jit TraceError fit predict save
        load verify verify_derivative gradcheck draw explain find_nonfinite diagnose nn optim""",
    "nn": """Module Parameter Linear Sequential MLP Maxout Dropout Embedding LayerNorm BatchNorm1d
        Flatten Identity Sigmoid Tanh ReLU LeakyReLU ShiftedReLU PReLU ELU GELU SiLU Softplus
        Softmax init functional MSELoss L1Loss HuberLoss BCELoss BCEWithLogitsLoss CrossEntropyLoss
        NLLLoss HingeLoss LogisticLoss l1_penalty l2_penalty clip_grad_norm_""",
    "F": """linear dropout embedding layer_norm batch_norm sigmoid tanh relu leaky_relu prelu elu
        gelu silu softplus softmax mse_loss l1_loss huber_loss binary_cross_entropy
        binary_cross_entropy_with_logits cross_entropy nll_loss""",
    "optim": "SGD Adagrad RMSprop Adam AdamW lr_scheduler",
}


@pytest.mark.parametrize("alias", PUBLIC)
def test_all_holds_the_promised_names_and_each_is_documented(alias):
    module = PUBLIC[alias]
    assert set(PROMISED[alias].split()) - set(module.__all__) == set()
    assert [name for name in module.__all__ if not getattr(module, name).__doc__] == []


def test_the_package_is_marked_as_typed():
    assert resources.files(tm).joinpath("py.typed").is_file()


def test_the_code_that_mypy_accepts_also_runs():
    """setup.cfg has mypy check typed_usage.py along with the package."""
    assert typed_usage.train() > 0
    typed_usage.by_hand()

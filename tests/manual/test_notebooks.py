"""The library in IPython: the tutorial, displays, completion, and cells that are run again."""

import json
import sys

import numpy as np
import pytest
from IPython.core.completer import provisionalcompleter
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from tests.manual import ROOT
from tests.manual.names import PUBLIC
from tinygrad_mlp import Tensor

START = """
import numpy as np
import tinygrad_mlp as tm
from tinygrad_mlp import Tensor, nn, optim
from tinygrad_mlp.nn import functional as F
x = np.ones((4, 1))
"""
pytestmark = pytest.mark.filterwarnings("error::tinygrad_mlp.EagerWarning")


@pytest.fixture
def shell(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # the shell replaces it
    shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
    yield shell
    InteractiveShell.clear_instance()


@pytest.fixture
def run(shell):
    def run(*cells):
        for cell in cells:
            outcome = shell.run_cell(cell, store_history=True)
            outcome.raise_error()
        return outcome.result

    run(START)
    return run


def test_the_tutorial(shell, run):
    notebook = json.loads((ROOT / "examples" / "tutorial.ipynb").read_text(encoding="utf-8"))
    cells = [cell for cell in notebook["cells"] if cell["cell_type"] == "code"]
    assert not any(cell["outputs"] or cell["execution_count"] for cell in cells)
    run("%reset -f")
    results = [run("".join(cell["source"])) for cell in cells]

    shown = {kind for result in results for kind in shell.display_formatter.format(result)[0]}
    assert {"image/svg+xml", "text/latex", "text/html"} <= shown
    assert run("first_try.first_error, first_try['z'].mistake") == ("z", "input_for_output")
    assert run("second_try.ok")
    assert run("history.validation_metrics['accuracy'][-1]") > 0.9


@pytest.mark.parametrize(
    ("expression", "phrase"),
    [
        ("Tensor([1.5, 2], requires_grad=True, name='w')", "1.5"),
        ("model", "Linear(1, 3)"),
        ("loss_fn", "MSELoss"),
        ("opt", "0.25"),
        ("tm.fit(model, loss_fn, opt, (x, x + 1), 2, jit=False, progress=False)", "2 epochs"),
        ("tm.verify_derivative(np.sin, np.cos)", "correct"),
        ("tm.diagnose(model, loss_fn, x, x)", "layer"),
        ("tm.explain(model(x).sum(), model=model)", "\nBackward\n"),
        ("tm.draw(model(x))", "Picture"),
    ],
)
def test_a_result_shows_its_content(shell, run, expression, phrase):
    run("model, loss_fn = nn.MLP([1, 3, 1]), nn.MSELoss()")
    run("opt = optim.SGD(model.parameters(), lr=0.25)")
    text = shell.display_formatter.format(run(expression))[0]["text/plain"]
    assert phrase in text
    assert " at 0x" not in text


LAYER = "class Layer(nn.Module):\n    def forward(self, x):\n        return x * {}\n"
# A cell that holds the factor, and the expression that uses it.
DEFINITIONS = {
    "function": ("def f(x):\n    return x * {}", "f(x)"),
    "function in a function": ("def g(x):\n    return x * {}\ndef f(x):\n    return g(x)", "f(x)"),
    "default": ("def f(x, k={}):\n    return x * k", "f(x)"),
    "number": ("k = {}", "x * k"),
    "compiled function": ("@tm.jit\ndef f(x):\n    return x * {}", "f(x)"),
    "custom op": ("f = tm.custom_op(lambda x: x * {0}, lambda g, out, x: g * {0})", "f(x)"),
    "class": (LAYER, "Layer()(x)"),
    "class and instance": (LAYER + "layer = Layer()", "layer(x)"),
    "patched method": ("Base.forward = lambda self, x: x * {}", "base(x)"),
    "autoreload": ("Base.forward.__code__ = (lambda self, x: x * {}).__code__", "base(x)"),
}


@pytest.mark.parametrize(("cell", "use"), DEFINITIONS.values(), ids=DEFINITIONS)
def test_a_redefinition_reaches_compiled_code(run, cell, use):
    run(LAYER.format(1).replace("Layer", "Base"), "base = Base()", cell.format(1))
    run(
        f"compiled = tm.jit(lambda x: {use})",
        f"class Model(nn.Module):\n    def forward(self, x):\n        return {use} + self.bias",
        "model = Model(); model.bias = nn.Parameter(0.0)",
        "loss_fn, opt = nn.MSELoss(), optim.SGD(model.parameters(), lr=0)",
    )
    for factor in (2, 3):
        run(cell.format(factor))
        assert np.all(run("compiled(x).numpy()") == factor)
        assert np.all(run("tm.predict(model, x)") == factor)
        history = run("tm.fit(model, loss_fn, opt, (x, 0 * x), 1, progress=False)")
        assert history.train_loss == [factor**2]


def test_other_cells_cause_no_new_trace(run):
    run("compiled = tm.jit(lambda x: np.tanh(x))", "compiled(x)", "unrelated = 1", "compiled(x)")
    assert run("compiled.traces") == 1


@pytest.mark.parametrize("alias", [*PUBLIC, "tensor"])
def test_completion_finds_every_public_name(shell, run, alias):
    run("tensor = Tensor(1.0)")
    if alias == "tensor":
        names = {name for name in dir(Tensor) if name[0] != "_" and hasattr(Tensor([[1.0]]), name)}
    else:
        names = set(PUBLIC[alias].__all__)
    with provisionalcompleter():
        found = shell.Completer.completions(f"{alias}.", len(alias) + 1)
        assert names - {completion.text.rpartition(".")[2] for completion in found} == set()

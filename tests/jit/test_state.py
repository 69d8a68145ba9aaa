"""A change to anything that the function reads is seen, and no other change costs a trace."""

import abc
import gc
import logging
import sys
import types
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from tqdm import tqdm

import tinygrad_mlp as tm
from tests.jit.support import BATCH, TARGET, X, notebook, plain, training, user_module, weights
from tinygrad_mlp import nn, optim

CLASS = "class C:\n k = 2\n def m(self): return self.k\nc = C()"
RECORD = "@dataclasses.dataclass{}\nclass C: k: int\nc = C(2)"
NET = "class N(nn.Module):\n def forward(self, x): return {}\nn = N()"

# The set-up, what the function returns, and a change that alters it.
CHANGES = {
    "global": ("k = 2.0", "x * k", "k = 3.0"),
    "sign of zero": ("k = 0.0", "1 / (x * k)", "k = -0.0"),
    "NumPy scalar": ("k = np.float32(2)", "x * k", "k = np.float32(3)"),
    "shadowed builtin": ("", "x * abs(-2)", "abs = lambda k: 5"),
    "redefined helper": ("def g(x): return x", "g(x)", "def g(x): return -x"),
    "helper's global": ("k = 1\ndef g(x): return x * k", "g(x)", "k = 2"),
    "reloaded code": ("def g(x): return x", "g(x)", "g.__code__ = (lambda x: -x).__code__"),
    "closure": ("g = (lambda k: lambda: k)(2)", "x * g()", "g.__closure__[0].cell_contents = 3"),
    "mutable default": ("d = [2]\ndef g(d=d): return d[0]", "x * g()", "d[0] = 3"),
    "function attribute": ("def g(): pass\ng.k = 2", "x * g.k", "g.k = 3"),
    "comprehension": ("k = 2", "sum([x * k for _ in range(2)])", "k = 3"),
    "class attribute": (CLASS, "x * c.m()", "C.k = 3"),
    "hidden class attribute": (CLASS, "x * c.m()", "c.k = 3"),
    "swapped attributes": (CLASS + "\nc.old = 0", "x * c.m()", "del c.old; c.k = 3"),
    "uncovered class attribute": (CLASS + "\nc.k = 5", "x * c.m()", "del c.k"),
    "patched method": (CLASS, "x * c.m()", "C.m = lambda self: 3"),
    "method on the instance": (CLASS, "x * c.m()", "c.m = lambda: 3"),
    "new override": (CLASS + "\nclass D(C): pass\nd = D()", "x * d.m()", "D.k = 3"),
    "bound method": (CLASS + "\nm = c.m", "x * m()", "c.k = 3"),
    "object made inside": (CLASS, "x * C().m()", "C.k = 3"),
    "object passed on": (CLASS + "\ndef g(o): return o.k", "x * g(c)", "c.k = 3"),
    "object returned": (CLASS + "\ndef g(): return c", "x * g().k", "c.k = 3"),
    "object chosen": (CLASS + "\nd = C()", "x * (c if len(x) else d).k", "c.k = 3"),
    "super": (
        CLASS + "\nclass D(C):\n def m(self): return super().m()\nd = D()",
        "x * d.m()",
        "d.k = 3",
    ),
    "property": (
        CLASS + "\nC.p = property(lambda self: self.o)\nc.o = C()",
        "x * c.p.k",
        "c.o.k = 3",
    ),
    "classmethod": (CLASS + "\nC.g = classmethod(lambda cls: cls.k)", "x * c.g()", "C.k = 3"),
    "staticmethod": (CLASS + "\nk = 1\nC.g = staticmethod(lambda: k)", "x * c.g()", "k = 3"),
    "descriptor": (
        "class P:\n def __get__(s, o, t): return o.v\nclass C: k = P()\nc = C(); c.v = 2",
        "x * c.k",
        "c.v = 3",
    ),
    "metaclass": (
        "k = 2\nclass M(type):\n def m(cls): return k\nclass C(metaclass=M): pass",
        "x * C.m()",
        "k = 3",
    ),
    "__getattr__": (
        "class C:\n def __getattr__(s, n): return s.d[n]\nc = C(); c.d = {'k': 2}",
        "x * c.k",
        "c.d['k'] = 3",
    ),
    "operator": (CLASS + "\nC.__rmul__ = C.__mul__ = lambda s, x: x * s.k", "c * x", "c.k = 3"),
    "new operator": (CLASS, "x * bool(c)", "C.__len__ = lambda self: 0"),
    "slots": ("class C: __slots__ = ('k',)\nc = C(); c.k = 2", "x * c.k", "c.k = 3"),
    "dataclass": (RECORD.format(""), "x * c.k", "c.k = 3"),
    "dataclass with slots": (RECORD.format("(slots=True)"), "x * c.k", "c.k = 3"),
    "asdict": (RECORD.format(""), "x * dataclasses.asdict(c)['k']", "c.k = 3"),
    "namespace": ("c = types.SimpleNamespace(k=2)", "x * c.k", "c.k = 3"),
    "argparse": ("import argparse\nc = argparse.Namespace(k=2)", "x * c.k", "c.k = 3"),
    "enum": ("E = enum.Enum('E', 'a b')\ne = E.a", "x * e.value", "e = E.b"),
    "enum method": (
        "k = 2\nclass E(enum.Enum):\n a = 1\n def m(self): return k",
        "x * E.a.m()",
        "k = 3",
    ),
    "getattr": (CLASS + "\nname = 'k'", "x * getattr(c, name)", "c.k = 3"),
    "getattr's default": (CLASS, "x * getattr(c, 'j', 1)", "c.j = 3"),
    "hasattr": (CLASS, "x * hasattr(c, 'j')", "c.j = 3"),
    "method by name": (
        "k = 2\nclass C:\n def by_two(self): return k\nc = C(); kind = 'two'",
        "x * getattr(c, f'by_{kind}')()",
        "k = 3",
    ),
    "vars": (CLASS + "\nc.a = 1", "x * sum(vars(c).values())", "c.b = 3"),
    "__dict__": (CLASS + "\nc.a = 1", "x * c.__dict__['a']", "c.a = 3"),
    "attrgetter": (CLASS + "\ng = operator.attrgetter('k')", "x * g(c)", "c.k = 3"),
    "dict item": ("d = {'k': 2}", "x * d['k']", "d['k'] = 3"),
    "dict.get": ("d = {}", "x * d.get('k', 2)", "d['k'] = 3"),
    "dict order": ("d = {'a': 1, 'b': 2}", "x * [*d.values()][0]", "d['a'] = d.pop('a')"),
    "UserDict": ("d = collections.UserDict(k=2)", "x * d['k']", "d['k'] = 3"),
    "ChainMap": ("e = {'k': 2}\nd = collections.ChainMap(e)", "x * d['k']", "e['k'] = 3"),
    "defaultdict": ("d = collections.defaultdict(int, k=2)", "x * d['k']", "d['k'] = 3"),
    "deque": ("d = collections.deque([2])", "x * d[-1]", "d.append(3)"),
    "set": ("s = {1}", "x * len(s)", "s.add(2)"),
    "long list": ("d = [1.0] * 999", "x * d[500]", "d[500] = 3.0"),
    "list in a tuple": ("t = ([2],)", "x * t[0][0]", "t[0][0] = 3"),
    "equal Tensor in a list": (
        "d = [tm.Tensor(2.0)]",
        "x * d[0]",
        "d[0] = tm.Tensor(2.0); d[0] += 1",
    ),
    "array": ("a = np.ones(3)", "x * a", "a[1] = 3"),
    "array's base": ("b = np.ones(6); a = b[::2]", "x * a", "b[2] = 3"),
    "partial": (
        "g = functools.partial(tm.clip, a_max=2)",
        "g.keywords['a_max'] * x",
        "g.keywords['a_max'] = 3",
    ),
    "partial's function": ("k = 2\ng = functools.partial(lambda a: a * k, 2)", "x * g()", "k = 3"),
    "decorator": ("k = 2\n@tm.no_grad()\ndef g(x): return x * k", "g(x)", "k = 3"),
    "context manager": (
        "import contextlib\nk = 2\n@contextlib.contextmanager\ndef g(): yield k",
        "x * g().__enter__()",
        "k = 3",
    ),
    "singledispatch": ("k = 2\ng = functools.singledispatch(lambda x: x * k)", "g(x)", "k = 3"),
    "cached array": ("g = functools.cache(lambda: np.ones(3))", "x * g()", "g()[0] = 3"),
    "cached Tensor": (
        "g = functools.lru_cache(lambda: tm.Tensor(X0))\nX0 = 2.0",
        "x * g()",
        "X0 = 3.0; g.cache_clear()",
    ),
    "text": (CLASS + "\nC.__str__ = lambda s: 'a' * s.k", "x * len(f'{c}')", "c.k = 3"),
    "format": (CLASS, "x * int('{0.k}'.format(c))", "c.k = 3"),
    "new __dict__": (CLASS, "x * c.k", "c.__dict__ = {'k': 3}"),
    "string enum": (
        "k = 2\nclass E(enum.StrEnum):\n a = 'a'\n def m(self): return k",
        "x * E.a.m()",
        "k = 3",
    ),
    "Tensor's name": ("w = tm.Tensor(1.0, name='a')", "x * len(w.name)", "w.name = 'ab'"),
    "nested jit": ("k = 2\ng = tm.jit(lambda x: x * k)", "g(x)", "k = 3"),
    "custom op": ("k = 2\ng = tm.custom_op(lambda x: x * k, lambda g, o, x: g)", "g(x)", "k = 3"),
    "transform": ("k = 2\ng = tm.value_and_grad(lambda x: (x * k).sum())", "g(x)[1]", "k = 3"),
    "module's number": (NET.format("x * self.k") + "\nn.k = 2", "n(x)", "n.k = 3"),
    "module's mode": (NET.format("x * self.training"), "n(x)", "n.eval()"),
    "layer in a dict": (
        NET.format("self.d['a'](x)") + "\nn.d = {'a': nn.ReLU()}",
        "n(x)",
        "n.d['a'] = nn.Tanh()",
    ),
    "appended layer": ("n = nn.Sequential(nn.ReLU())", "n(x)", "n.append(nn.Tanh())"),
    "patched forward": ("n = nn.ReLU()", "n(x)", "n.forward = tm.tanh"),
    "new parameter": (
        "n = nn.Linear(1, 1); n.notes = []",
        "x * len(list(n.parameters()))",
        "n.notes.append(nn.Parameter(1.0))",
    ),
    "new layer": ("n = nn.Linear(1, 1)", "x * len(list(n.parameters()))", "n.more = nn.PReLU()"),
    "frozen": ("w = nn.Parameter(1.0)", "x * w.requires_grad", "w.requires_grad = False"),
    "retyped": ("n = nn.Linear(3, 1)", "x * n(x).dtype.itemsize", "n.astype(float)"),
}


@pytest.mark.filterwarnings("ignore:divide by zero")
@pytest.mark.parametrize("case", CHANGES)
def test_a_change_is_seen(case):
    setup, result, change = CHANGES[case]
    scope = notebook(f"{setup}\ndef f(x): return {result}")
    compiled = tm.jit(scope["f"])
    before = plain(compiled(X))
    assert before == plain(compiled(X)) == plain(scope["f"](tm.Tensor(X)))
    assert compiled.traces == 1
    exec(change, scope)
    assert plain(compiled(X)) != before
    assert_allclose(plain(compiled(X)), plain(scope["f"](tm.Tensor(X))))
    assert compiled.traces == 2


# The set-up, what the function returns, and a change that does not concern it.
BYSTANDERS = {
    "equal number": ("k = 2.0", "x * k", "k = float('2')"),
    "NaN": ("k = np.float32('nan')", "x * k", "k = np.float32('nan')"),
    "Tensor's values": ("w = tm.Tensor(2.0)", "x * w", "w += 1"),
    "another Tensor frozen": ("w, v = tm.ones(3), nn.PReLU()", "x * w", "v.requires_grad_(False)"),
    "new attribute": (CLASS, "x * c.m()", "c.best = 1; C.other = 2"),
    "counter named like a method": (CLASS + "\nc.sum = 0", "x.sum() * c.m()", "c.sum += 1"),
    "data named like a Tensor's": (CLASS + "\nc.data = np.zeros(2**18)", "x.data * c.k", "pass"),
    "other key": ("d = {'k': 2, 'log': [], 'it': iter('a')}", "x * d['k']", "d['log'].append(1)"),
    "other key of an attribute": (CLASS + "\nc.d = {'k': 2}", "x * c.d['k']", "c.d['epoch'] = 1"),
    "history on a model": (
        "n = nn.MLP([3, 1]); n.steps = 0; n.data = np.zeros(2**18); n.log = []",
        "n(x) + nn.l2_penalty(n.parameters())",
        "n.steps += 1; n.log.append({'loss': 1.0}); n.best = 0.5",
    ),
    "constant getattr": (CLASS + "\nc.it = iter('a')", "x * getattr(c, 'k', None)", "c.n = 1"),
    "class in isinstance": (
        "class C:\n def __init__(self): self.rng = np.random.default_rng()",
        "x * isinstance(x, C)",
        "pass",
    ),
    "generator not drawn from": ("r = np.random.default_rng(0)", "x if r else 0", "r.random()"),
}


@pytest.mark.parametrize("case", BYSTANDERS)
def test_other_changes_cost_no_trace(case):
    setup, result, change = BYSTANDERS[case]
    scope = notebook(f"{setup}\ndef f(x): return {result}")
    compiled = tm.jit(scope["f"])
    compiled(X)
    exec(change, scope)
    assert_allclose(plain(compiled(X)), plain(scope["f"](tm.Tensor(X))), rtol=1e-6)
    assert compiled.traces == 1


@pytest.mark.parametrize(
    "source",
    [
        "import settings\ndef f(x): return x * settings.k",
        "from settings import g\ndef f(x): return x * g()",
        "def f(x):\n from settings import k\n return x * k",
        "import settings\nname = 'g'\ndef f(x): return x * getattr(settings, name)()",
    ],
)
def test_a_users_module_is_watched(monkeypatch, source):
    settings = user_module(monkeypatch, "settings", "k = 2\ndef g(): return k")
    compiled = tm.jit(notebook(source)["f"])
    compiled(X)
    settings.k = 3
    assert (plain(compiled(X)), compiled.traces) == ([3, 6, 9], 2)


def test_a_module_that_the_function_is_first_to_import_is_watched(tmp_path, monkeypatch):
    (tmp_path / "late_settings.py").write_text("k = 2")
    monkeypatch.syspath_prepend(tmp_path)
    compiled = tm.jit(notebook("def f(x):\n import late_settings as s\n return x * s.k")["f"])
    compiled(X)
    sys.modules["late_settings"].k = 3
    assert plain(compiled(X)) == [3, 6, 9]
    del sys.modules["late_settings"]


class Trainer:
    def __init__(self):
        self.model, self.opt, _ = training(dropout=0.5)
        self.data, self.history, self.step = np.zeros((2**16, 8)), [], 0
        self.logger, self.bar = logging.getLogger(__name__), tqdm(disable=True)

    def update(self, x, y):
        self.model.train()
        self.opt.zero_grad()
        loss = ((self.model(x) - y) ** 2).mean()
        assert loss.shape == ()
        loss.backward()
        self.opt.step()
        for p in self.model.parameters():
            p.data *= 0.99
        return loss

    compiled = tm.jit(update)

    def run(self, update):
        for _ in range(3):
            self.history.append(update(BATCH, TARGET).item())
            self.step += 1
            self.logger.debug("done")
        return self.history


def test_a_trainer_keeps_its_data_history_and_logger_beside_the_model():
    expected = (eager := Trainer()).run(eager.update)
    for bind in (lambda t: tm.jit(t.update), lambda t: t.compiled):
        trainer = Trainer()
        assert_allclose(trainer.run(update := bind(trainer)), expected)
        assert update.traces == 1


def test_a_step_may_switch_the_mode():
    model = nn.Dropout(1.0)
    train, evaluate = tm.jit(lambda x: model.train()(x)), tm.jit(lambda x: model.eval()(x))
    for _ in range(3):
        assert (plain(evaluate(X)), model.training) == ([1, 2, 3], False)
        assert (plain(train(X)), model.training) == ([0, 0, 0], True)
    assert train.traces == evaluate.traces == 1


def test_ordinary_work_between_steps_costs_no_trace(tmp_path):
    def run(wrap):
        model, opt, eager = training(dropout=0.2, rule=optim.Adam)
        step, scheduler = wrap(eager), optim.lr_scheduler.ExponentialLR(opt, 0.9)
        for _ in range(3):
            step(BATCH, TARGET)
            scheduler.step()
            model.eval()(BATCH)
            model.train()
            tm.predict(model, BATCH)
            eager(BATCH, TARGET)
            tm.save(tmp_path / "run", model, opt)
            tm.load(tmp_path / "run", model, opt)
            model.requires_grad_(False).requires_grad_(True)
            gc.collect(0)
        return weights(model), step

    (found, step), (expected, _) = run(tm.jit), run(lambda f: f)
    assert_allclose(found, expected)
    assert step.traces == 1


def test_a_value_that_keeps_changing_is_named_once_and_still_used():
    scope = notebook("def f(x): return x * k")
    compiled = tm.jit(scope["f"])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for scope["k"] in range(15):
            assert plain(compiled(X)) == plain(tm.Tensor(X) * scope["k"])
    (warning,) = caught
    assert "k keeps changing" in str(warning.message)
    assert (warning.filename, compiled.traces) == (__file__, 9)


@pytest.mark.filterwarnings("error")
def test_a_search_over_models_stays_compiled():
    compiled = tm.jit(lambda model, x: model(x))
    for _ in range(12):
        model = nn.Linear(3, 1)
        assert_allclose(plain(compiled(model, X)), plain(model(X)), rtol=1e-5)
    assert compiled.traces == 12


def test_classes_made_by_exec_are_watched():
    """Autograders run code in a bare dict, and its classes then claim to be built in."""
    scope = {"nn": tm.nn}
    exec(
        "factor = 1.0\n"
        "class Plain:\n"
        "    shared = 1.0\n"
        "    def forward(self, x): return x * factor * self.shared * self.own\n"
        "class Layer(Plain, nn.Module): pass\n"
        "plain, layer = Plain(), Layer()\n"
        "plain.own = layer.own = 1.0\n"
        "def both(x): return plain.forward(x) + layer(x)",
        scope,
    )
    compiled = tm.jit(scope["both"])
    changes = {
        "": 2,
        "factor = 2.0": 4,
        "Plain.shared = 3.0": 12,
        "plain.own = layer.own = 5.0": 60,
    }
    for change, expected in changes.items():
        exec(change, scope)
        assert compiled(np.ones(())).item() == expected


@pytest.mark.parametrize("name", ["code", "random"])
def test_a_module_that_borrows_a_standard_name_is_watched(name):
    module = types.ModuleType(name)
    exec("k = 1.0\nclass Random:\n    c = 1.0\ndef f(x): return x * k * Random.c", vars(module))
    compiled = tm.jit(lambda x: module.f(x))
    assert compiled(np.ones(())).item() == 1
    module.k = 2.0
    assert compiled(np.ones(())).item() == 2
    module.Random.c = 3.0
    assert compiled(np.ones(())).item() == 6


@pytest.mark.parametrize("make", [types.new_class, lambda name: abc.ABCMeta(name, (), {})])
def test_a_class_made_by_a_call_is_watched(make):
    settings = make("Settings")
    compiled = tm.jit(lambda x: x * settings.k)
    for settings.k in (1.0, 2.0):
        assert compiled(np.ones(())).item() == settings.k


def test_a_setting_among_the_builtins_is_watched(monkeypatch):
    compiled = tm.jit(lambda x: x * injected)  # noqa: F821
    for value in (1.0, 2.0):
        monkeypatch.setattr("builtins.injected", value, raising=False)
        assert compiled(np.ones(())).item() == value


def test_a_record_is_refused_because_it_is_a_view():
    record = np.zeros(1, [("k", float)])[0]
    with pytest.raises(tm.TraceError, match="record"):
        tm.jit(lambda x: x * float(record["k"]))(np.ones(()))

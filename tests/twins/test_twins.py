import pytest
from hypothesis import Phase, settings
from hypothesis.stateful import run_state_machine_as_test

from tests.twins.machine import Twins
from tinygrad_mlp.compiler.tracing.state.snapshot import Snapshot

SHORT = {"stateful_step_count": 8, "phases": [Phase.generate], "report_multiple_bugs": False}


def test_twins_agree():
    run_state_machine_as_test(Twins, settings=settings(**SHORT))


def test_twins_disagree_without_the_guards(monkeypatch):
    monkeypatch.setattr(Snapshot, "guards", lambda self: [])
    with pytest.raises(AssertionError):
        run_state_machine_as_test(Twins, settings=settings(**SHORT))

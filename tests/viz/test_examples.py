import re
import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize(
    ("name", "files", "phrases"),
    [
        ("draw_neuron", 3, ["dL/dz = dL/dh · (1 − h²)"]),
        ("draw_networks", 3, ["graph_rnn.png"]),
        ("diagnose_networks", 2, ["vanishing gradients in", "dead units in", "Nothing wrong"]),
    ],
)
def test_the_example_runs(name, files, phrases, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    printed = capsys.readouterr().out
    assert all(phrase in printed for phrase in phrases)
    assert sum(path.stat().st_size > 1000 for path in tmp_path.iterdir()) == files


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_the_manual_prints_what_it_shows(tmp_path, monkeypatch, capsys):
    manual = (EXAMPLES.parent / "docs" / "seeing.md").read_text(encoding="utf-8")
    script = tmp_path / "manual.py"
    script.write_text("\n".join(re.findall(r"```python\n(.*?)```", manual, re.S)), encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(script))
    shown = "".join(re.findall(r"```text\n(.*?)```", manual, re.S))
    assert re.sub("File .*", "", capsys.readouterr().out) == re.sub("File .*", "", shown)

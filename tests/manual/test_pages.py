"""Every page runs, prints what it shows, and is in the site."""

import re
import subprocess
import sys
import textwrap
import types
from pathlib import Path

import pytest

from tests.manual import ROOT
from tests.manual.names import PUBLIC

GUIDES = sorted((ROOT / "docs").glob("*.md"))
PAGES = [*sorted(ROOT.glob("*.md")), ROOT / "examples" / "README.md", *GUIDES]
BLOCK = re.compile(r"^ *```python\n(.*?)^ *```\n(?:\n```text\n(.*?)^```)?", re.S | re.M)


def read(page):
    return page.read_text(encoding="utf-8")


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


def without_paths(text):
    return re.sub("File .*", "", text).strip()


@each([page for page in PAGES if "```python" in read(page)])
@pytest.mark.filterwarnings("ignore:.* encountered in:RuntimeWarning")
def test_the_blocks_run_and_print_what_is_shown(page, monkeypatch, capsys):
    blocks = BLOCK.findall(read(page))
    assert len(blocks) == read(page).count("```python")
    script = types.ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", script)  # where pickle looks for its classes
    for number, (code, shown) in enumerate(blocks, 1):
        source = Path(f"block_{number}.py").resolve()  # a file, for messages that quote a line
        source.write_text(textwrap.dedent(code), encoding="utf-8")
        exec(compile(read(source), source, "exec"), vars(script))
        printed = capsys.readouterr().out
        if shown:
            assert without_paths(printed) == without_paths(shown)


@each([page for page in PAGES if page not in GUIDES])
def test_links_outside_the_site_lead_to_files(page):
    targets = re.findall(r"\]\(([^):#]+)[)#]", read(page))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@each([ROOT / "README.md", ROOT / "docs" / "index.md"])
def test_the_contents_list_every_guide(page):
    unlisted = {guide.name for guide in GUIDES if f"{guide.name})" not in read(page)}
    assert unlisted <= {"index.md"}


def test_the_site_builds_with_every_public_name_in_its_reference(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    subprocess.run(command, cwd=ROOT, check=True)
    reference = "".join(map(read, (tmp_path / "reference").glob("*.html")))
    anchors = set(re.findall(r'id="([\w.]+)"', reference))
    names = {f"{module.__name__}.{name}" for module in PUBLIC.values() for name in module.__all__}
    assert sorted(names - anchors) == []
    assert not [name for name in anchors if name.endswith(("TYPE_CHECKING", "init.Tensor"))]

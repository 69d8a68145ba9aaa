import re
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "tensors.md"


def test_the_examples_in_the_manual_run():
    blocks = re.findall(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)
    assert blocks
    exec("\n".join(blocks), {})

"""The examples in the pages on the Python interface, each page as one script."""

import re
from pathlib import Path

import pytest

from hebelnet import registry

DOCS = Path(__file__).parents[1] / "docs"


@pytest.mark.parametrize("page", ["layers.md", "training.md", "checkpoints.md"])
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(registry, "_PLUGINS", {})
    examples = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)
    assert examples
    exec(compile("\n".join(examples), page, "exec"), {"__name__": "example"})

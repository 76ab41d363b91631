import re
from pathlib import Path

import pytest

from hebelnet.config.schema import Draft
from hebelnet.config.tree import parse_tree
from hebelnet.layers import Layer
from hebelnet.optimizers import Optimizer, Schedule

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "configuration.md").read_text(encoding="utf-8")


def blocks(language, page):
    found = re.findall(f"```{language}\n(.*?)```", page, re.DOTALL)
    assert found
    return found


def test_the_example_configs_are_valid():
    for text in blocks("yaml", PAGE):
        assert Draft(parse_tree(text, "page"), "page", ROOT).resolve().data.dataset == "mnist"


@pytest.mark.parametrize("family", [Layer, Optimizer, Schedule])
def test_every_built_in_type_is_listed(family):
    for name, cls in family.known_types().items():
        assert f"`{name}`" in PAGE or not cls.__module__.startswith("hebelnet.")


def test_the_readmes_python_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(blocks("python", (ROOT / "README.md").read_text(encoding="utf-8"))[0], {})
    assert capsys.readouterr().out == "['same' 'opposite']\n"

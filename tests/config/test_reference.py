import json
from pathlib import Path

import pytest
import yaml

from hebelnet.cli.schema import main
from hebelnet.config.raw import RawConfig
from hebelnet.config.reference import json_schema, markdown
from hebelnet.config.reference.catalog import FAMILIES, sections, types
from hebelnet.core import registry
from hebelnet.core.errors import InputError
from hebelnet.experiment.resolve import resolve
from hebelnet.layers import HiddenLayer

jsonschema = pytest.importorskip("jsonschema")
ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def no_plugins(monkeypatch):
    monkeypatch.setattr(registry, "_PLUGINS", {})


def test_the_schema_and_the_page_are_up_to_date(tmp_path):
    assert main([str(tmp_path / "schema.json"), "--page", str(tmp_path / "reference.md")]) == 0
    for name in "configs/schema.json", "docs/reference.md":
        made = (tmp_path / Path(name).name).read_text("utf-8")
        assert made == (ROOT / name).read_text("utf-8"), "run bin/make-reference"
    jsonschema.Draft7Validator.check_schema(json.loads((tmp_path / "schema.json").read_bytes()))


def test_every_key_has_a_meaning():
    entries = [*sections(), *(entry for family in FAMILIES for entry in types(family))]
    blank = [f"{e.name}.{key}" for e in entries for key in e.keys if not e.meaning(key)]
    assert not blank, "add these to hebelnet/config/reference/meanings.toml"


@pytest.mark.parametrize("path", sorted((ROOT / "configs").rglob("*.y*ml")), ids=lambda p: p.name)
def test_the_ready_configs_fit_with_every_default_filled_in(path):
    config = yaml.safe_load(resolve(RawConfig.read(path)).text())
    jsonschema.Draft7Validator(json_schema()).validate(config)


@pytest.mark.parametrize(
    ("text", "valid"),
    [
        ("", True),
        ("{name: 2024, model: null, training: null}", True),
        ("optimizer: {learning_rate: 0.1}", True),
        ("optimizer: {type: sgd, momentum: {type: linear, start: 0.5, end: 0.9}}", True),
        (
            "model: {layers: [{type: softmax, class_weights: {a: 2}, rate_multiplier: [1, 2]}]}",
            True,
        ),
        ("model: {layers: [{type: columns, columns: [[], 0]}, {type: logistic}]}", True),
        ("trianing: {}", False),
        ("training: {epochs: 1.5}", False),
        ("training: {precision: fp8}", False),
        ("optimizer: {lr: 0.1}", False),
        ("optimizer: {type: adamw, nesterov: true}", False),
        ("optimizer: {type: adamw, betas: [0.9]}", False),
        ("model: {layers: [{units: 3}]}", False),
        ("model: {layers: [{type: hidden}, {type: softmax}]}", False),
        ("model: {layers: [{type: residual, layers: [{type: dropout, rat: 0}]}]}", False),
    ],
)
def test_the_schema_judges_as_the_loader_does(text, valid):
    tree = {"data": {"dataset": "mnist"}} | (yaml.safe_load(text) or {})
    assert jsonschema.Draft7Validator(json_schema()).is_valid(tree) == valid
    if valid:
        resolve(RawConfig(tree, "config", ROOT))
    else:
        with pytest.raises(InputError):
            resolve(RawConfig(tree, "config", ROOT))


def test_a_plugins_types_are_included():
    class Wobbly(HiddenLayer):
        def __init__(self, wobble: int, shape=object, **options):
            super().__init__(3, **options)

    check = jsonschema.Draft7Validator(json_schema()).is_valid
    for wobble, valid in (2, True), ("much", False):
        layer = {"type": "wobbly", "wobble": wobble, "l2": 0.1}
        assert check({"data": {}, "model": {"layers": [layer]}}) == valid
    assert "| `wobbly`, `Wobbly` | **`wobble`**, `shape`, " in markdown()

"""A config's `init`: starting from a checkpoint's weights and fitted preprocessing."""

import copy
import functools
import logging
from contextlib import suppress
from pathlib import Path
from typing import Any

from hebelnet.config.dump import plain
from hebelnet.config.raw import RawConfig
from hebelnet.config.schema import Config
from hebelnet.config.sections.data import DataConfig
from hebelnet.config.validation import validate
from hebelnet.core.errors import InputError, listing
from hebelnet.core.registry import clone, is_built_in
from hebelnet.data import Preprocessing, Provider
from hebelnet.data.provider import as_names
from hebelnet.data.readers.formats import format_of
from hebelnet.experiment.data import Splits
from hebelnet.experiment.task import can_encode
from hebelnet.layers import Layer, OutputLayer
from hebelnet.layers.base import inner_layers
from hebelnet.model.loading import load
from hebelnet.model.neural_net import NeuralNet, members_of
from hebelnet.model.summary import holds_layers

RATE = 0.002  # the recipe's own would undo what has been learnt
log = logging.getLogger("hebelnet")


def read_as_before(
    data: DataConfig, init: Path, has_model: bool
) -> tuple[DataConfig, OutputLayer | None]:
    """With the checkpoint's markers of missing values; and its head, for the same target columns.

    Unless the config has its own layers, those columns get the checkpoint's order.
    """
    source = _loaded(init)
    names, table = source.target_names, source.preprocessing.table
    if not (table and data.train and "missing" in format_of(data.paths[0]).options):
        return data, None
    if table.missing:
        data = data.copy_with(missing=[*dict.fromkeys([*table.missing, *as_names(data.missing)])])
    if has_model or sorted(as_names(data.target)) != sorted(names):
        return data, None
    return data.copy_with(target=names) if names[1:] else data, source.head


def with_checkpoints_layers(
    defaults: dict[str, Any], raw: RawConfig, splits: Splits | None
) -> dict[str, Any]:
    """The recipe's `defaults`, with the checkpoint's body; and its head, for the same targets."""
    with raw.locating_errors():
        source = _loaded(validate(raw.tree["init"], Path, ("init",), raw.folder))
    *trunk, head = plain(source.layers)
    if splits:
        names = list(splits.train.read_targets(0, 1))
        if names != source.target_names or splits.task not in source.head.task_kinds(len(names)):
            head = defaults["model"]["layers"][-1]
    head = head if raw.tree.get("threshold") is None else _without_thresholds(head)
    optimizer = copy.deepcopy(defaults["optimizer"])
    optimizer["learning_rate"]["peak"] = RATE
    return defaults | {"model": {"layers": [*trunk, head]}, "optimizer": optimizer}


def _without_thresholds(tree: Any) -> Any:
    """A plain output layer, and its tasks' layers, ready for the config's own `threshold`."""
    if isinstance(tree, dict):
        return {key: _without_thresholds(tree[key]) for key in tree if key != "threshold"}
    return list(map(_without_thresholds, tree)) if isinstance(tree, list) else tree


def warm_started(config: Config, layers: list[Layer], rows: Provider) -> NeuralNet:
    """The checkpoint's model with the settings of these layers. Its head stays if it can."""
    assert config.init
    model, (*trunk, head) = copy.deepcopy(_loaded(config.init)), layers
    assert isinstance(head, OutputLayer)
    _require_same_inputs(config.data.preprocessing(config.monotone), model.preprocessing)
    edited = members_of(model) if plain(trunk) != plain(model.layers[:-1]) else []
    try:
        for member in edited:
            _take_settings(member.layers[:-1], trunk)
    except InputError as error:
        raise InputError(f"model does not fit {config.init}: {error}") from error
    if _head_serves(model, head, rows):
        log.info("starting from %s", config.init)
    else:
        log.info("starting from %s, with a new output layer", config.init)
        model = model.with_head(head)
    for i, member in enumerate(members_of(model)):
        member.seed = (config.seed + i) % 2**32
        if member.preprocessing.table:
            member.preprocessing.table.adopt_notation(rows)
    return model


def _head_serves(model: NeuralNet, head: OutputLayer, rows: Provider) -> bool:
    if list(rows.read_targets(0, 1)) != model.target_names or not can_encode(model.head, rows):
        return False
    with suppress(InputError):
        for member in members_of(model):
            _take_settings([member.head], [head])
        return True
    return False


def _take_settings(layers: list[Layer], wanted: list[Layer]) -> None:
    """A built layer refuses those that shaped its weights."""
    if list(map(type, layers)) != list(map(type, wanted)):
        raise InputError(f"it has the layers {listing([layer.type_name for layer in layers], 12)}")
    for layer, model in zip(layers, wanted, strict=True):
        own, inner = plain(layer), [[each for _, each in inner_layers(x)] for x in (layer, model)]
        for key, value in model.arguments().items():
            if own.get(key) == plain(value) or key in ("init", "init_scale") or holds_layers(value):
                continue
            if not (is_built_in(layer) or key == "frozen"):
                raise InputError(f"its {layer.type_name} layer has another {key}")
            setattr(layer, key, clone(value, {}))
        if inner[1]:
            _take_settings(*inner)


def _require_same_inputs(asked: Preprocessing, kept: Preprocessing) -> None:
    types, usual = kept.table.types if kept.table else {}, Preprocessing().settings()
    differs = {
        key: value not in (usual[key], getattr(kept, key))
        for key, value in asked.settings().items()
    }
    differs["drop"] = bool(types.keys() & set(asked.drop))
    differs["columns"] = any(types.get(name) != kind for name, kind in asked.columns.items())
    if keys := [key for key in differs if differs[key]]:
        raise InputError(
            f"with init, rows are encoded as in the checkpoint, which has another {keys[0]}; "
            "leave that key out"
        )


def stored_scale(path: Path) -> Any:
    return _loaded(path).preprocessing.scale


def _loaded(path: Path) -> NeuralNet:
    """Shared between callers, who must not change it."""
    return _load(path, path.stat().st_mtime_ns if path.exists() else 0)


@functools.lru_cache(1)
def _load(path: Path, _changed: int) -> NeuralNet:
    return load(path)

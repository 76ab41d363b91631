"""The `space` of a search, and the config of each of its trials."""

import copy
import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

from hebelnet.config.dump import plain
from hebelnet.config.errors import ConfigError
from hebelnet.config.overrides import key_parts, set_value
from hebelnet.config.raw import RawConfig
from hebelnet.config.schema import Config
from hebelnet.config.sections.data import DataConfig
from hebelnet.config.signatures import parameters_of
from hebelnet.config.tree import place_of
from hebelnet.config.validation import construct, validate
from hebelnet.core.errors import InputError, listing
from hebelnet.experiment.data import Splits, text_names, with_text_columns
from hebelnet.experiment.resolve import resolve
from hebelnet.optimizers import Optimizer
from hebelnet.selection.space import Range

SECTIONS = "model", "output", "optimizer", "training", "ensemble", "data"
DATA_KEYS = "batch_size", "shuffle", "scale", "columns", "drop"
DATA_KEYS_OF_WHITENING = "whiten", "whiten_components", "whiten_eps"
FIXED_TRAINING_KEYS = "device", "engine", "progress", "save_every", "tensorboard"
MOST_COMBINATIONS = 32  # that are tried, to find one in which a value is allowed


class SearchSpace:
    """A config's `search.space`, checked key by key. Without `splits`, no data is read."""

    def __init__(self, raw: RawConfig, splits: Splits | None = None) -> None:
        self.raw, self.splits, config = raw, splits, resolve(raw, splits)
        assert config.search
        given, self.resolved = config.search.space, plain(config)
        # The recipe's layers can be changed only once they are written out.
        written_out = not raw.has_model and any(key.startswith("model") for key in given)
        self.base = dict(self.resolved if written_out else raw.tree)
        del self.base["search"]
        self.space: dict[str, Any] = {}
        self.targets: dict[str, list[list[str]]] = {}
        with raw.locating_errors():
            for key, values in given.items():
                self.targets[key] = self._targets(key)
                self.space[key] = self._dimension(key, plain(values))
        if splits or not written_out:
            self._check()

    def trial_config(self, values: dict[str, Any]) -> tuple[Config, Splits | None]:
        """One trial's config, and the rows with its batching and scaling."""
        tree = copy.deepcopy(self.base)
        kind = Optimizer.known_types().get(str(values.get("optimizer.type")))
        if kind and (given := tree.get("optimizer")):  # it keeps the settings that it also takes
            tree["optimizer"] = {k: v for k, v in given.items() if k in parameters_of(kind)}
        for key in sorted(values, key=lambda key: key.count(".")):  # a whole before its parts
            place = place_of(self.raw.tree, ("search", "space", key)) or self.raw.source
            for parts in self.targets[key]:
                set_value(tree, parts, copy.deepcopy(values[key]), place)
        raw, splits = dataclasses.replace(self.raw, tree=tree), self.splits
        changed = {
            parts[1] for paths in self.targets.values() for parts in paths if parts[0] == "data"
        }
        if splits and changed:
            with raw.locating_errors():
                data = validate(tree["data"], DataConfig, ("data",), raw.folder)
            update = {k: v for k in changed if (v := getattr(data, k)) != "auto"}
            data, train = splits.config.copy_with(**update), copy.copy(splits.train)
            train.batch_size, train.shuffle = data.batch_size or train.batch_size, data.shuffle
            choices = self.space.get("data.columns", ())  # which settle the columns that they name
            named = {name for choice in choices for name in choice or ()}
            texts = [name for name in text_names(splits.config.columns) if name not in named]
            splits = with_text_columns(dataclasses.replace(splits, config=data, train=train), texts)
        return resolve(raw, splits), splits

    def _targets(self, key: str) -> list[list[str]]:
        """The places that a key sets. A * stands for each item of a list that has such a key."""
        parts, where = key_parts(key), ("search", "space", key)
        section, name = [*parts, "", ""][:2]
        data_keys = *DATA_KEYS, *DATA_KEYS_OF_WHITENING
        if section not in SECTIONS or not all(parts):
            message = f"a search sets keys under {', '.join(SECTIONS)}, and not {key!r}"
            raise ConfigError(
                message + "; for several seeds, use ensemble" * (key == "seed"), where
            )
        if section == "data" and name not in data_keys:
            message = f"all trials are scored on the same rows, so {key} cannot be searched"
            raise ConfigError(f"{message}; under data, {listing(data_keys, 9)} can", where)
        if section == "training" and name in FIXED_TRAINING_KEYS:
            raise ConfigError(f"{key} holds for the whole search, so it cannot be searched", where)
        if section == "output" and self.base.get("model"):  # the recipe has been written out
            parts = ["model", "layers", str(len(self.resolved["model"]["layers"]) - 1), *parts[1:]]
        if "*" not in parts:
            return [parts]
        if found := list(_matches(self.resolved, parts)):
            return found
        if self.splits is None and not self.raw.has_model:
            return []  # the recipe's layers depend on the data
        raise ConfigError(f"{key} matches no key of this config", where)

    def _dimension(self, key: str, values: Any) -> Any:
        where = "search", "space", key
        if isinstance(values, list) and values:
            return values
        if not isinstance(values, dict):
            message = f"{key} must have a list of choices, or low and high, not {values!r}"
            raise ConfigError(message, where)
        return construct(Range, values, where, self.raw.folder)

    def _check(self) -> None:
        """Refuse a value that fits no combination, and keep to whole numbers where one must."""
        ends = {
            key: [dimension.low, dimension.high] if isinstance(dimension, Range) else dimension
            for key, dimension in self.space.items()
        }
        for key, values in ends.items():
            for value in values:
                if error := self._first_error(ends | {key: [value]}):
                    raise error
            if isinstance(dimension := self.space[key], Range):
                whole = dimension.low % 1 == dimension.high % 1 == 0
                if whole and self._first_error(ends | {key: [dimension.low + 0.5]}):
                    self.space[key] = Range(int(dimension.low), int(dimension.high), dimension.log)

    def _first_error(self, choices: dict[str, list[Any]]) -> InputError | None:
        """The error of the first combination of choices, or None if any makes a valid config."""
        errors = []
        for values in itertools.islice(itertools.product(*choices.values()), MOST_COMBINATIONS):
            try:
                self.trial_config(dict(zip(choices, values, strict=True)))
            except InputError as error:
                errors.append(error)
            else:
                return None
        return errors[0]


def _matches(node: Any, parts: list[str]) -> Iterator[list[str]]:
    if not parts:
        yield []
    elif isinstance(node, list | dict):
        named = node if isinstance(node, dict) else {str(i): item for i, item in enumerate(node)}
        every = parts[0] == "*" and isinstance(node, list)
        for name in named if every else {parts[0]} & named.keys():
            yield from ([name, *rest] for rest in _matches(named[name], parts[1:]))

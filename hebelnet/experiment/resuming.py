"""Telling whether a config is the one that began a run."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from hebelnet.config.dump import plain
from hebelnet.config.raw import RawConfig
from hebelnet.config.schema import Config
from hebelnet.core.errors import InputError
from hebelnet.experiment.data import Splits, text_names
from hebelnet.experiment.resolve import resolve
from hebelnet.model.loading import load
from hebelnet.model.neural_net import NeuralNet

WITHOUT_EFFECT = {
    *("name", "preset", "time_limit", "cluster", "search.trials", "search.parallel"),
    *(f"training.{key}" for key in ("device", "engine", "progress", "tensorboard")),
}
FREE_ON_RESUME = {*WITHOUT_EFFECT, "training.epochs", "training.patience", "training.precision"}
FILES = re.compile(r"init|data\.(train|validation|test)(\.\d)?")


def with_recipe_as_begun(raw: RawConfig, folder: Path) -> tuple[RawConfig, list[str] | None]:
    """So that a run goes on as it was, though the recipe follows its length and the release.

    With it come the columns that the recipe took for text, if the run has begun.
    """
    if raw.has_model or not (found := _begun(folder)):
        return raw, None
    config = resolve(found[0])
    tree, texts = plain(config), text_names(config.data.columns)
    training = {key: tree["training"][key] for key in ("monitor", "average")}
    if raw.tree.get("search") and training["average"] is not None:
        del training["average"]  # each trial has its own
    sections = {"model": tree["model"], "optimizer": tree["optimizer"], "training": training}
    preset: Any = (
        "fast" if tree["preset"] == "auto" else tree["preset"]
    )  # the first release had none
    if raw.preset not in ("auto", preset):
        return replace(raw, begun_with=sections), texts
    sections |= {"portfolio": tree["portfolio"]}
    chosen = None if raw.tree.get("portfolio") else preset
    return replace(raw, begun_with=sections, chosen=chosen), texts


def require_same_run(folder: Path, config: Config, splits: Splits) -> None:
    """Refuse to resume with a changed config."""
    if not (found := _begun(folder)):
        return
    raw, dataset = found
    if dataset not in (None, splits.name):
        names = f"{dataset}, but the data is now {splits.name}"
        raise InputError(f"cannot resume {folder}: it was begun on {names}")
    searched = (folder / "trials.json").exists()  # an older one has no checksum of its rows
    free = WITHOUT_EFFECT if searched else FREE_ON_RESUME
    for key, then, now in _differences(plain(resolve(raw)), plain(config), ""):
        has_moved = not searched and FILES.fullmatch(key) and _has_moved(then, now)
        if key not in free and not has_moved:
            raise InputError(
                f"cannot resume {folder}: {key} was {_brief(then)} and is now {_brief(now)}; set "
                "it back, or begin a new run without --resume"
            )


def _begun(folder: Path) -> tuple[RawConfig, str | None] | None:
    """The run's config, and its data's name if known. last.h5 counts, as no one edits it."""
    last, written = folder / "last.h5", folder / "config.yaml"
    searched = (folder / "trials.json").exists()  # and so last.h5 is only the best trial's
    if last.exists() and not searched:
        model = load(last)
        if "config" not in model.metadata:
            raise InputError(f"{folder} holds a run that no config began; resume it from Python")
        return RawConfig.from_checkpoint(model), model.metadata["dataset"]
    if written.exists():
        return RawConfig.read(written), None
    if searched:
        raise InputError(f"{folder} holds a search that no config began; resume it from Python")
    return None


def same_results(model: NeuralNet, config: Config) -> bool:
    """Whether the model was trained by this config, apart from keys that change no result."""
    differences = _differences(plain(resolve(RawConfig.from_checkpoint(model))), plain(config), "")
    return all(key in WITHOUT_EFFECT for key, _, _ in differences)


def _differences(old: Any, new: Any, key: str) -> Iterator[tuple[str, Any, Any]]:
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        old, new = dict(enumerate(old)), dict(enumerate(new))
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            yield from _differences(old.get(name), new.get(name), f"{key}.{name}".lstrip("."))
    elif old != new:
        yield key, old, new


def _has_moved(old: Any, new: Any) -> bool:
    """Whether a file is gone from its place, and one of its name is given instead."""
    if not (isinstance(old, str) and isinstance(new, str)):
        return False
    return Path(old).name == Path(new).name and not os.path.exists(old)


def _brief(value: Any) -> str:
    if isinstance(value, list):
        return f"a list of {len(value)}"
    return "not set" if value is None else repr(value)

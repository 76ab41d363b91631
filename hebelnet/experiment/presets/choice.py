"""Choosing a preset from the data's shape, and never from a clock, so that a run repeats."""

import itertools
import logging
from typing import Any

import numpy as np

from hebelnet.config.raw import RawConfig
from hebelnet.config.sections.portfolio import FOLDS, Preset
from hebelnet.data import Provider
from hebelnet.data.provider import Name, blocks_of
from hebelnet.data.split import READ_ROWS, group_numbers
from hebelnet.data.time_split import times_of
from hebelnet.experiment.recipe import Recipe
from hebelnet.layers.heads.labels import is_missing
from hebelnet.layers.heads.targets import as_matrix

BUDGETS = {"cpu": 2.5e11, "cuda": 2.5e12}  # for `Recipe.work`; a bag then takes about a minute
MOST_COLUMNS = 500  # each fold has to read them all again
FEWEST_ROWS = 50
FEWEST_TIMES = 12  # with fewer, the five held-out periods would leave the first net little
ONE_NET_SECTIONS = "init", "model", "output", "optimizer", "ensemble", "cross_validation", "search"
ONE_NET_DATA_KEYS = "dataset", "validation", "split", "batch_size", "sequences", "stream"
FREE_TRAINING_KEYS = "device", "engine", "precision", "progress"
log = logging.getLogger("hebelnet")


def choose_preset(
    asked: Preset,
    recipe: Recipe,
    rows: Provider,
    device: str,
    setting: str | None,
    time: Name | None,
) -> Preset:
    """What the preset that was `asked` for comes to. `setting` is one of the user's for one net."""
    if asked != "auto":
        if lack := asked != "fast" and _too_little(rows, time):
            log.warning("preset %s needs %s, so one net is trained", asked, lack)
        return "fast" if lack else asked
    if setting:
        reason = f"{setting} is set"
    elif recipe.columns > MOST_COLUMNS:
        reason = f"there are over {MOST_COLUMNS} columns"
    elif recipe.work > BUDGETS[device := device.partition(":")[0]]:
        reason = f"a bag would pass the budget for {device}"
    elif lack := _too_little(rows, time):
        reason = f"a bag needs {lack}"
    else:
        log.info("preset: balanced, a bag of %d nets (fast trains one, and best many)", FOLDS)
        return "balanced"
    log.info("preset: fast, since %s", reason)
    return "fast"


def one_net_setting(raw: RawConfig) -> str | None:
    """The first of a config's keys that is about the training of a single net, if it has any."""

    def given(section: Any) -> list[str]:
        items = section.items() if isinstance(section, dict) else ()
        return [key for key, value in items if value is not None]

    keys = [key for key in ONE_NET_SECTIONS if key in given(raw.tree)]
    keys += [
        f"training.{k}" for k in given(raw.tree.get("training")) if k not in FREE_TRAINING_KEYS
    ]
    keys += [f"data.{key}" for key in given(raw.tree.get("data")) if key in ONE_NET_DATA_KEYS]
    return keys[0] if keys else None


def _too_little(rows: Provider, time: Name | None) -> str | None:
    targets = (as_matrix(rows.read_targets(*block)) for block in blocks_of(rows, READ_ROWS))
    known = (row for y in targets for row in y if not all(map(is_missing, row.tolist())))
    if next(itertools.islice(known, FEWEST_ROWS - 1, None), None) is None:
        return f"{FEWEST_ROWS} training rows with a target"
    if time is not None and len(np.unique(times_of(rows, time))) < FEWEST_TIMES:
        return f"{FEWEST_TIMES} different times"
    if rows.read_groups(0, 1) is not None:
        groups = group_numbers(rows)
        return f"{FOLDS} groups" if groups.max() + 1 < FOLDS else None
    return None

"""Running a config's preset: choosing it, training its portfolio, and writing its files."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hebelnet.config.raw import RawConfig
from hebelnet.config.schema import Config
from hebelnet.core.deadline import Deadline
from hebelnet.core.errors import InputError
from hebelnet.core.files import write_or_divert
from hebelnet.experiment.data import Splits
from hebelnet.experiment.folder import MEMBERS
from hebelnet.experiment.folds import folds_of, write_out_of_fold
from hebelnet.experiment.presets.choice import choose_preset, one_net_setting
from hebelnet.experiment.recipe import Recipe
from hebelnet.experiment.resolve import make_model
from hebelnet.model import checkpoint
from hebelnet.model.neural_net import NeuralNet
from hebelnet.model.predictions import output_columns
from hebelnet.selection.cluster import workers_at
from hebelnet.selection.cross_validation import in_row_order
from hebelnet.selection.portfolio.bagging import Bagged, bag_and_blend
from hebelnet.selection.portfolio.candidates import Design, candidates_of
from hebelnet.training.checkpointing.folder import write_history
from hebelnet.training.checkpointing.signals import terminated_as_by_ctrl_c


def with_preset_chosen(
    raw: RawConfig, config: Config, splits: Splits, device: str, ranks: int
) -> RawConfig:
    """`config` is the one that was checked before the data was read."""
    if raw.has_model or raw.chosen or raw.tree.get("portfolio") is not None:
        return raw
    asked = "balanced" if config.portfolio and config.preset == "auto" else config.preset
    setting = "mpiexec" if ranks > 1 else one_net_setting(raw)
    recipe = Recipe.of(splits.task, splits.train)
    return replace(
        raw, chosen=choose_preset(asked, recipe, splits.train, device, setting, config.data.time)
    )


def run_portfolio(
    config: Config,
    splits: Splits,
    model: NeuralNet,
    folder: Path,
    devices: tuple[str, str],
    deadline: Deadline,
) -> Bagged:
    """Train and save the blend. `model` is the config's own net, with the run's metadata.

    The `devices` are this machine's, and that of a cluster's workers.
    """
    here, device = devices
    if (folder / "best.h5").exists() and not (folder / MEMBERS).exists():
        raise InputError(
            f"{folder} has a finished model, but no {MEMBERS}/ to go on from; begin a new run"
        )
    assert config.portfolio
    folds, (*trunk, _) = folds_of(config, splits), config.model.layers
    designs = [
        Design(
            trunk if c.trunk is None else c.trunk,
            c.optimizer or config.optimizer,
            c.epoch_multiplier,
        )
        for c in config.portfolio.candidates
    ]
    template = make_model(config, splits)
    candidates = candidates_of(
        designs, template, config.training | {"device": device}, folds, splits.train
    )
    with workers_at(config.cluster, device) as workers, terminated_as_by_ctrl_c():
        bagged = bag_and_blend(candidates, folds, workers, here, deadline, folder / MEMBERS)
    blend, scored = bagged.model, bagged.out_of_fold
    blend.metadata = model.metadata
    columns = dict(output_columns(scored.data.output, scored.z, blend.target_names))
    held_out = np.where(folds.held_out, 0, -1)
    write_out_of_fold(folder, in_row_order([columns], held_out), folds.fold_of_row)
    write_history(folder, bagged.history)
    content = checkpoint.as_bytes({"model": blend.state()})
    for name in "last.h5", "best.h5":
        write_or_divert(folder / name, content)
    return bagged


def portfolio_metrics(bagged: Bagged) -> dict[str, Any]:
    """What a portfolio adds to metrics.json."""
    portfolio = {"metric": bagged.metric, "candidates": bagged.candidates}
    return {"out_of_fold": bagged.out_of_fold.metrics(), "portfolio": portfolio}

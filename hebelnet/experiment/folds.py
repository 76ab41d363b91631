"""The folds that a config asks for, and the file of their held-out predictions."""

from pathlib import Path
from typing import Any

import numpy as np

from hebelnet.config.schema import Config
from hebelnet.core.files import save_or_divert
from hebelnet.data.split import Split
from hebelnet.experiment.data import Splits, without_hold_out
from hebelnet.experiment.named_sets import open_named
from hebelnet.selection.folds import BAGS_PAST, Folds


def folds_of(config: Config, splits: Splits) -> Folds:
    """The run's folds. Held-out validation rows go back in, and each fold holds out its own.

    A portfolio's folds hold out none unless `data.validation` says so.
    """
    data, section = config.data, config.cross_validation or config.portfolio
    if section is None:
        return Folds.of(splits.train, None, splits.validation, "stratified", config.seed)
    rows = without_hold_out(splits).train
    validation = data.validation if isinstance(data.validation, float) else splits.validation
    has_own_part = data.dataset and data.parts[:2] == ("train", "validation") and splits.validation
    if has_own_part and rows is splits.train:
        unsplit = data.copy_with(dataset=splits.name, fallback=None, validation=0.0)
        rows = open_named(unsplit, config.seed)[1][0]
    rows.stream = data.stream
    split: Split = getattr(section, "split", None) or data.split or "stratified"
    if config.portfolio and data.validation is None:
        return Folds.for_bagging(rows, section.folds, split, config.seed, data.time)
    past = BAGS_PAST if config.portfolio else None
    return Folds.of(rows, section.folds, validation, split, config.seed, data.time, past)


def write_out_of_fold(folder: Path, columns: dict[str, np.ndarray], folds: Any) -> None:
    from hebelnet.data.writers.destination import save_columns  # Arrow is slow to import

    columns = columns | {"fold": np.asarray(folds)}
    save_or_divert(folder / "out_of_fold.csv", lambda path: save_columns(path, columns))

"""Opening the rows that a `data:` section names."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from hebelnet.config.sections.data import DataConfig
from hebelnet.core.errors import SettingError, listing, require
from hebelnet.data import FileProvider, Preprocessing, Provider, hold_out
from hebelnet.data.preprocessing.settings import Scale
from hebelnet.data.preprocessing.sparse import default_scale, is_wide
from hebelnet.data.provider import as_names, is_table, read_rows
from hebelnet.data.readers.formats import format_of
from hebelnet.data.subset import Subset
from hebelnet.data.tasks import Task
from hebelnet.experiment.named_sets import open_named
from hebelnet.experiment.recipe import batch_size
from hebelnet.experiment.rows import open_file
from hebelnet.experiment.task import check_task, settle_task, target_types
from hebelnet.layers.heads.output import OutputLayer

VALIDATION = 0.1
MAX_VALIDATION_ROWS = 200_000  # more would tell no more, and are scored in every epoch
BATCH_SIZE = 100


@dataclass
class Splits:
    """The training, validation and test rows of a run, and the task that they pose.

    `config` has the defaults filled in that depend on the data. `tasks` has the task of each
    target, where the recipe is to choose the model.
    """

    config: DataConfig
    name: str
    task: Task
    preprocessing: Preprocessing
    train: Provider
    validation: Provider | None
    test: Provider | None
    tasks: dict[str, Task] = field(default_factory=dict)


def open_splits(
    config: DataConfig,
    seed: int,
    output: OutputLayer | None,
    implied_task: Task | None = None,
    trained: OutputLayer | None = None,
) -> Splits:
    """Open and split the data. `output` is None where the recipe is to choose the model.

    `implied_task` holds unless the section says otherwise. For `trained`, see `settle_task`.
    """
    stated_task = config.task
    if output or "category" in config.target_columns.values():
        implied_task = None
    config = config.copy_with(task=stated_task or implied_task)
    check_task(config.task, output)
    if config.dataset:
        name, (train, validation, test) = open_named(config, seed)
    else:
        name, (train, validation, test) = config.paths[0].name, _open_files(config, seed, output)
    if config.scale == "auto":
        config.scale = _scale(config, train, output)
    config.batch_size = config.batch_size or (BATCH_SIZE if output else batch_size(len(train)))
    train.batch_size, train.shuffle, train.stream = config.batch_size, config.shuffle, config.stream
    task, tasks = settle_task(config, output, train, trained)
    config.task = stated_task  # or a run that began without it could not be resumed
    return Splits(config, name, task, config.preprocessing(), train, validation, test, tasks)


def text_names(columns: Mapping[str, str] | None) -> list[str]:
    return [name for name, kind in (columns or {}).items() if kind == "text"]


def with_text_columns(splits: Splits, names: Sequence[str]) -> Splits:
    """With the type text for those of these columns that have no other, and are not dropped."""
    stated, dropped = dict(splits.config.columns or {}), as_names(splits.config.drop)
    columns = {k: v for k, v in stated.items() if not (k in names and k in dropped)}
    columns |= {name: "text" for name in names if name not in {*stated, *dropped}}
    config = splits.config if columns == stated else splits.config.copy_with(columns=columns)
    return replace(splits, config=config, preprocessing=config.preprocessing())


def without_hold_out(splits: Splits) -> Splits:
    """With the rows that were drawn for validation back among the training rows."""
    if not isinstance(rows := splits.train, Subset):
        return splits
    whole = rows.parent
    if isinstance(whole, Subset) and splits.config.train:  # and those of weight 0, too
        whole = whole.parent
    whole.batch_size, whole.shuffle, whole.stream = rows.batch_size, rows.shuffle, rows.stream
    return replace(splits, train=whole, validation=None)


def _open_files(config: DataConfig, seed: int, output: OutputLayer | None) -> tuple[Any, ...]:
    assert config.train
    formats = [format_of(path) for path in config.paths]
    options: dict[str, Any] = config.reading | {"inputs": config.inputs}
    for key, value in options.items():
        used = value is None or any(key in each.options for each in formats)
        require(used, key, value, f"left out for files of type {formats[0].name}")
    options["target_types"] = target_types(config, output)
    options = {key: value for key, value in options.items() if key in formats[0].options}
    whole = FileProvider(
        config.train, config.target, weights=config.weights, group=config.group, **options
    )
    if not whole.read_targets(0, 1):
        x = read_rows(whole, 0, 1).x
        remedy = "an array or a column's number, or give train as [inputs, targets]"
        remedy = f"one of the columns {listing(x.columns, 12)}" if is_table(x) else remedy
        raise SettingError(f"what is to be predicted? Set data.target to {remedy}", "target")

    types = getattr(whole.contents, "types", None)  # the other files' targets are read alike
    train: Provider = whole
    validation: Provider | None = None
    if config.validation is None:
        config.validation = min(VALIDATION, MAX_VALIDATION_ROWS / len(train))
    if not isinstance(config.validation, float):
        validation = open_file(config.validation, config, target_types=types)
    elif config.validation and config.time:
        train, validation = hold_out(train, config.validation, time=config.time)
    elif config.validation:
        config.split = config.split or ("random" if config.group else "stratified")
        train, validation = hold_out(train, config.validation, config.split, seed)
    return train, validation, config.test and open_file(config.test, config, target_types=types)


def _scale(config: DataConfig, train: Provider, output: OutputLayer | None) -> Scale:
    if is_wide(x := read_rows(train, 0, 1).x):
        return default_scale(train)
    images = not (is_table(x) or config.sequences) and x.dtype == np.uint8 and x.ndim > 2
    if config.dataset or images:
        return "pixels"
    return "robust" if output is None else "standard"

"""Opening the rows that a `data:` section names."""

import logging
from pathlib import Path
from typing import Any

import numpy as np

from hebelnet.config.data_keys import DataConfig, File, Splits
from hebelnet.config.named_sets import named_rows, open_named, own_test_rows
from hebelnet.data import FileProvider, Provider, hold_out
from hebelnet.data.array_roles import ArrayRoles
from hebelnet.data.datasets import NAMES, load_dataset
from hebelnet.data.file_provider import as_names, kind_of, options_for
from hebelnet.data.provider import is_table, read_rows
from hebelnet.data.tasks import Task, infer_tasks
from hebelnet.errors import InputError, SettingError, listing, require
from hebelnet.layers import LinearRegressionLayer, LogisticLayer, MultitaskTopLayer
from hebelnet.layers.labels import Labels
from hebelnet.layers.output import OutputLayer
from hebelnet.model import NeuralNet

__all__ = ["DataConfig", "Splits", "open_rows", "open_splits"]

VALIDATION = 0.1
MAX_VALIDATION_ROWS = 200_000  # more would tell no more, and are scored in every epoch
BATCH_SIZE = 100
log = logging.getLogger("hebelnet")


def open_splits(config: DataConfig, seed: int, output: OutputLayer | None) -> Splits:
    """`output` is the config's output layer, or None where the recipe is to choose the model."""
    config = config.model_copy(update={"batch_size": config.batch_size or BATCH_SIZE})
    _check_task(config.task, output)
    if config.dataset:
        name, (train, validation, test) = open_named(config, seed)
        config.scale = "pixels" if config.scale == "auto" else config.scale
        columns = None
    else:
        name, (train, validation, test) = _first(config.train).name, _open_files(config, seed)
        if config.scale == "auto":
            config.scale = _scale(read_rows(train, 0, 1).x, tuned=output is None)
        targets = as_names(config.target) or ()
        columns = {k: kind for k, kind in (config.columns or {}).items() if k not in targets}
    assert config.batch_size
    train.batch_size, train.shuffle, train.stream = config.batch_size, config.shuffle, config.stream

    tasks: dict[str, Task] = {}
    names = list(train.read_targets(0, 1))
    if output is not None:
        task, reason = config.task or _tasks_of(output)[0], "as the output layer says"
        if task == "classification" and isinstance(output, LogisticLayer) and not config.task:
            task = "multilabel" if _target_width(train) > 1 else task
    else:
        task, tasks = infer_tasks(train)
        reason = "as stated" if config.task else "inferred; data.task overrides that"
        task = config.task or task
    if config.train:
        each = [
            f"{name} ({tasks[name]})" if task == "multitask" and tasks else name for name in names
        ]
        log.info("task: %s of %s (%s)", task, listing(each), reason)
    return Splits(config, name, task, config.preprocessing(columns), train, validation, test, tasks)


def open_rows(
    model: NeuralNet,
    config: DataConfig | None,
    source: str | None,
    labels: Path | None = None,
    **options: Any,
) -> Provider:
    """A file; a named set's test rows; or without a `source`, the run's own test set.

    `config` is the section that the model was trained with.
    `labels` is a file of targets for an array file, and `options` are those of `FileProvider`.
    With `target=[]`, the rows are for prediction, and need no targets or weights.
    """
    learnt: dict[str, Any] = {}
    if options.get("target") is None and not labels and (table := model.preprocessing._table):
        learnt = {"target": list(table.target_types), "target_types": table.target_types}
    if source is None and config is None:
        raise InputError("this model was not trained from a config, so name the DATA to use")
    if source is None and config and config.train:
        if config.test is None:
            raise InputError("this run had no data.test, so name the DATA to use")
        require(labels is None, "--labels", labels, "left out without DATA")
        return open_file(config.test, config, **options | learnt)
    if source is not None and (source not in NAMES or Path(source).is_file()):
        rows = open_file(
            (Path(source), labels) if labels else Path(source), config, **options | learnt
        )
        if config and options.get("target") == [] and isinstance(rows.roles, ArrayRoles):
            names = [*(as_names(config.target) or ()), config.weights, config.group]
            rows.roles.omit([name for name in names if name], model.preprocessing._raw_width)
        return rows
    for key, value in (options | {"labels": labels}).items():
        require(not value and value != 0, f"--{key}", value, "left out for a named set")
    if source is None:
        assert config
        return own_test_rows(model, config)
    return named_rows(*load_dataset(source, parts=["test"]).parts["test"], config)


def open_file(file: File, config: DataConfig | None, **options: Any) -> FileProvider:
    """Rows to score or predict. `options` are `FileProvider`'s, and outrank the config's.

    How the config's own files were saved says nothing about any other.
    """
    kind = kind_of(path := _first(file))
    given = {key: value for key, value in options.items() if value is not None}
    if "target_types" not in options_for(kind):
        given.pop("target_types", None)
    if config is None or config.train is None:
        return FileProvider(file, **given)
    own = [
        _first(f)
        for f in (config.train, config.validation, config.test)
        if isinstance(f, Path | tuple)
    ]
    usable = {"inputs": config.inputs} | (config.reading if _is_among(path, own) else {})
    defaults: dict[str, Any] = {k: v for k, v in usable.items() if k in options_for(kind)}
    defaults["target"] = None if isinstance(file, tuple) else config.target
    provider = FileProvider(file, **defaults | given)
    if "weights" not in given and given.get("target") != []:
        if config.weights and not provider.roles.adopt("weights", config.weights):
            log.warning("%s has no %r, so all of its rows weigh the same", path, config.weights)
        if config.group:
            provider.roles.adopt("group", config.group)
    return provider


def _open_files(config: DataConfig, seed: int) -> tuple[Any, ...]:
    assert config.train
    files = [
        f for f in (config.train, config.validation, config.test) if isinstance(f, Path | tuple)
    ]
    kinds = [kind_of(_first(file)) for file in files]
    for key, value in (config.reading | {"inputs": config.inputs}).items():
        used = value is None or any(key in options_for(kind) for kind in kinds)
        require(used, key, value, f"left out for files of type {kinds[0]}")
    options: dict[str, Any] = {"inputs": config.inputs, "target_types": _target_types(config)}
    options |= config.reading
    options = {key: value for key, value in options.items() if key in options_for(kinds[0])}
    train: Provider = FileProvider(
        config.train, config.target, weights=config.weights, group=config.group, **options
    )
    if not train.read_targets(0, 1):
        x = read_rows(train, 0, 1).x
        remedy = "an array or a column's number, or give train as [inputs, targets]"
        remedy = f"one of the columns {listing(x.columns, 12)}" if is_table(x) else remedy
        raise SettingError(f"what is to be predicted? Set data.target to {remedy}", "target")

    assert isinstance(train, FileProvider)
    types = getattr(train.roles, "types", None)  # the other files' targets are read alike
    validation: Provider | None = None
    if config.validation is None:
        config.validation = min(VALIDATION, MAX_VALIDATION_ROWS / len(train))
    if not isinstance(config.validation, float):
        validation = open_file(config.validation, config, target_types=types)
    elif config.validation:
        config.split = config.split or ("random" if config.group else "stratified")
        train, validation = hold_out(train, config.validation, config.split, seed)
    return train, validation, config.test and open_file(config.test, config, target_types=types)


def _target_types(config: DataConfig) -> dict[str, str]:
    """A stated task settles how to read a target that mixes numbers and words."""
    targets = as_names(config.target) or ()
    types = {name: kind for name, kind in (config.columns or {}).items() if name in targets}
    stated = {"regression": "number", "classification": "label"}.get(config.task or "")
    return (dict.fromkeys(targets, stated) if stated else {}) | types


def _scale(x: Any, tuned: bool) -> Any:
    if not is_table(x) and x.dtype == np.uint8 and x.ndim > 2:
        return "pixels"
    return "robust" if tuned else "standard"


def _tasks_of(output: OutputLayer) -> tuple[Task, ...]:
    if isinstance(output, MultitaskTopLayer):
        return ("multitask",)
    if isinstance(output, LogisticLayer):
        return "classification", "multilabel"
    if isinstance(output, Labels):
        return ("classification",)
    own: tuple[Task, ...] = "regression", "classification", "multilabel", "multitask"
    return own[:1] if isinstance(output, LinearRegressionLayer) else own


def _check_task(task: Task | None, output: OutputLayer | None) -> None:
    if task and output:
        fitting = _tasks_of(output)
        expected = f"{' or '.join(fitting)} with a {output.type_name} layer"
        require(task in fitting, "task", task, expected)


def _target_width(data: Provider) -> int:
    return sum(y.size for y in data.read_targets(0, 1).values())


def _first(file: File | None) -> Path:
    assert file
    return file[0] if isinstance(file, tuple) else file


def _is_among(path: Path, others: list[Path]) -> bool:
    return any(other.exists() and path.samefile(other) for other in others)

"""Opening rows for a trained model to score or predict."""

import logging
from pathlib import Path
from typing import Any

from hebelnet.config.sections.data import DataConfig, File, first_path
from hebelnet.core.errors import InputError, listing, require
from hebelnet.data import FileProvider, Provider
from hebelnet.data.labeled_arrays import LabeledArrays
from hebelnet.data.provider import as_names
from hebelnet.data.readers.datasets import NAMES, load_dataset
from hebelnet.data.readers.formats import format_of
from hebelnet.experiment.named_sets import configured_test_rows, named_rows
from hebelnet.model.neural_net import NeuralNet

log = logging.getLogger("hebelnet")


def open_rows(
    model: NeuralNet,
    config: DataConfig | None,
    source: str | None,
    labels: Path | None = None,
    **options: Any,
) -> Provider:
    """Open a file, a named set's test rows, or without a `source` the run's test set.

    `config` is the section that the model was trained with.
    `labels` is a file of targets for an array file, and `options` are those of `FileProvider`.
    With `target=[]`, the rows are for prediction, and need no targets or weights.
    """
    given = {key: value for key, value in options.items() if value is not None}
    if source is not None and (source not in NAMES or Path(source).is_file()):
        ok = labels is None or format_of(Path(source)).open_arrays
        require(ok, "--labels", str(labels), "left out for a table; name its column with --target")
        return _open_for(model, (Path(source), labels) if labels else Path(source), config, given)
    require(labels is None, "--labels", str(labels), "left out unless DATA is a file")
    if source is None and config is None:
        raise InputError("this model was not trained from a config, so name the DATA to use")
    if source is None and config and config.train:
        if config.test is None:
            raise InputError("this run had no data.test, so name the DATA to use")
        return _open_for(model, config.test, config, given)
    for key, value in given.items():
        require(value == [], f"--{key.replace('_', '-')}", value, "left out for a named set")
    if source is None:
        assert config
        return configured_test_rows(model, config)
    return named_rows(*load_dataset(source, parts=["test"]).parts["test"], config)


def open_file(file: File, config: DataConfig | None, **given: Any) -> FileProvider:
    """Open a file other than the training file. `given` options outrank the config's.

    The config's delimiter, encoding and the like apply only to the files that it names.
    """
    options = format_of(path := first_path(file)).options
    if "target_types" not in options:
        given.pop("target_types", None)
    if config is None or config.train is None:
        return FileProvider(file, **given)
    is_configured = any(other.exists() and path.samefile(other) for other in config.paths)
    usable = {"inputs": config.inputs} | (config.reading if is_configured else {})
    defaults: dict[str, Any] = {k: v for k, v in usable.items() if k in options}
    defaults["target"] = None if isinstance(file, tuple) else config.target
    provider = FileProvider(file, **defaults | given)
    if given.get("target") != []:
        wanted = config.weights if "weights" not in given else None
        if wanted and not provider.contents.adopt("weights", wanted):
            log.warning("%s has no %r, so all of its rows weigh the same", path, wanted)
        if config.group:
            provider.contents.adopt("group", config.group)
    return provider


def _open_for(
    model: NeuralNet, file: File, config: DataConfig | None, given: dict[str, Any]
) -> FileProvider:
    """Open a file for a model: a table's targets are read as in training, even if renamed."""
    names, renamed = model.target_names, given.get("target")
    if renamed and len(names) > 1:
        expected = f"given for each of {listing(names)}, in that order"
        renamed = given["target"] = names if sorted(renamed) == sorted(names) else renamed
        in_order = all(a == b or a not in names for a, b in zip(renamed, names, strict=False))
        require(len(renamed) == len(names) and in_order, "--target", renamed, expected)
    table = model.preprocessing.table
    if table and "missing" in format_of(first_path(file)).options:
        given = {"target": names, **given, "missing": [*table.missing, *given.get("missing", ())]}
        kinds = zip(given["target"], table.target_types.values(), strict=False)
        given["target_types"] = dict(kinds)
    rows = open_file(file, config, **given)
    if renamed and len(renamed) == len(names):
        rows.contents.rename_targets(names)
    if config and renamed == [] and isinstance(rows.contents, LabeledArrays):
        roles = [*as_names(config.target), config.weights, config.group]
        rows.contents.omit([name for name in roles if name], model.preprocessing.raw_width)
    return rows

"""The `data:` section, and opening the rows that it names."""

from dataclasses import dataclass
from typing import Literal, Self

from pydantic import model_validator

from hebelnet.config.convert import Section
from hebelnet.data import DataProvider, Preprocessing, Provider
from hebelnet.data.datasets import SAMPLE, DatasetName, load_dataset
from hebelnet.errors import InputError, require, require_count, require_range
from hebelnet.layers.output import OutputLayer
from hebelnet.model import NeuralNet

Task = Literal["classification", "multilabel", "regression"]
NAMED_VALIDATION = 1 / 6  # the customary last 10,000 of 60,000 training rows


class DataConfig(Section):
    dataset: DatasetName
    fallback: Literal["mnist-sample"] | None = None
    validation: float | None = None
    batch_size: int = 100
    shuffle: bool = True

    @model_validator(mode="after")
    def _check(self) -> Self:
        require_count("batch_size", self.batch_size)
        usable = self.fallback is None or self.dataset == "mnist"
        require(usable, "fallback", self.fallback, "left out unless dataset is mnist")
        if self.validation is not None:
            require_range("validation", self.validation, below=1)
        return self

    @property
    def validated(self) -> bool:
        return self.validation != 0


@dataclass
class Splits:
    """The opened data. `config` has the defaults filled in that depend on it."""

    config: DataConfig
    name: str
    task: Task
    preprocessing: Preprocessing
    train: Provider
    validation: Provider | None
    test: Provider | None


def open_splits(config: DataConfig, seed: int, output: OutputLayer | None) -> Splits:
    """`output` is the config's output layer, or None where the recipe is to choose the model."""
    data = load_dataset(config.dataset, config.fallback)
    x, y = data.parts["train"]
    fraction = NAMED_VALIDATION if config.validation is None else config.validation
    cut = len(x) - round(fraction * len(x))
    if fraction and not 0 < cut < len(x):
        raise InputError(f"validation: {fraction} of {len(x):,} rows leaves one part empty")
    return Splits(
        config.model_copy(update={"validation": fraction}),
        data.name,
        "classification",
        Preprocessing(scale="pixels"),
        DataProvider(x[:cut], y[:cut], config.batch_size, shuffle=config.shuffle),
        DataProvider(x[cut:], y[cut:]) if fraction else None,
        DataProvider(*data.parts["test"]),
    )


def open_rows(model: NeuralNet, config: DataConfig | None, source: str | None) -> Provider:
    """The rows that a command's DATA argument names, or without one the run's own test set.

    `config` is the section that the model was trained with. A named set stands for its test rows.
    """
    if source is None:
        if config is None:
            raise InputError("this model was not trained from a config, so name the DATA to use")
        source = SAMPLE if model.metadata.get("dataset") == SAMPLE else config.dataset
    return DataProvider(*load_dataset(source, parts=["test"]).parts["test"])

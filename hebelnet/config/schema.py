"""A validated config: its sections, and the checks that span several of them."""

import re
from dataclasses import field
from pathlib import Path
from typing import Any, Literal

from hebelnet.config.dump import dump_tree, plain
from hebelnet.config.sections.base import Section
from hebelnet.config.sections.data import DataConfig
from hebelnet.config.sections.portfolio import PortfolioConfig, Preset
from hebelnet.config.sections.selection import CrossValidationConfig, EnsembleConfig, SearchConfig
from hebelnet.core.errors import SettingError, require, require_count, require_positive
from hebelnet.data.preprocessing.bypass import Direction
from hebelnet.layers import (
    Layer,
)
from hebelnet.layers.heads.classifying import check_threshold
from hebelnet.layers.heads.output import OutputLayer
from hebelnet.optimizers import Optimizer


class ModelConfig(Section):
    """The `model:` section."""

    layers: list[Layer]

    def __post_init__(self) -> None:
        outputs = [layer for layer in self.layers if isinstance(layer, OutputLayer)]
        expected = "a list that ends in its one output layer (softmax, logistic, regression ...)"
        names = [layer.type_name for layer in self.layers]
        require(outputs and outputs == self.layers[-1:], "layers", names, expected)


class Config(Section):
    """All that describes one run, with its layers and optimizer as objects.

    `training` holds keyword arguments of `train`. Without `model`, `output` changes the arguments
    of the recipe's output layer. `cluster` is the address of a Ray cluster for trials and folds.
    A `preset` is written out as the other sections; beside them it only names what they are.
    """

    name: str
    seed: int = 0
    data: DataConfig
    preset: Preset = "auto"
    time_limit: float | None = None
    init: Path | None = None
    model: ModelConfig
    output: dict[str, Any] | None = None
    monotone: dict[str, Direction] | None = None
    threshold: float | Literal["f1"] | None = None
    optimizer: Optimizer
    training: dict[str, Any] = field(default_factory=dict)
    ensemble: EnsembleConfig | None = None
    cross_validation: CrossValidationConfig | None = None
    search: SearchConfig | None = None
    portfolio: PortfolioConfig | None = None
    cluster: str | None = None

    def __post_init__(self) -> None:
        usable = re.fullmatch(r"[^/\\\0\n]{1,100}", self.name)
        require(usable, "name", self.name, "a folder's name: up to 100 characters, with no slash")
        require_count("seed", self.seed, least=0, below=2**32)
        self._check_preset()
        folds, data = self.cross_validation, self.data
        ok = self.cluster is None or (self.cluster and (folds or self.search or self.portfolio))
        require(ok, "cluster", self.cluster, "auto, local or host:port, and only for many fits")
        if self.search and not (folds or data.validated):
            raise SettingError("a search needs validation rows or cross_validation", "search")
        if data.group and not (
            folds
            or self.portfolio
            or (data.validated and isinstance(data.validation, float | None))
        ):
            message = "data.group needs cross_validation, or a fraction as data.validation"
            raise SettingError(message, "data")
        if data.group and folds and folds.split == "stratified":
            message = "cross_validation.split must be random or ordered when there is a group"
            raise SettingError(message, "cross_validation")
        if data.time and not (
            folds
            or self.portfolio
            or (isinstance(data.validation, float | None) and data.validated)
        ):
            raise SettingError("data.time needs folds, or a fraction as data.validation", "data")
        if data.time and folds and folds.split:
            raise SettingError(
                "cross_validation.split must be left out when data.time is given",
                "cross_validation",
            )
        check_threshold(self.threshold)
        data.preprocessing(self.monotone)

    def _check_preset(self) -> None:
        others = [key for key in ("ensemble", "cross_validation", "search") if getattr(self, key)]
        if self.portfolio and others:
            whose = "a portfolio" if self.preset in ("auto", "fast") else f"preset {self.preset}"
            remedy = "for one, give preset=fast, and in a run's config.yaml portfolio=null too"
            message = f"{others[0]} is for one net, and {whose} has several; {remedy}"
            raise SettingError(message, others[0])
        ok = not (self.init and (others or self.portfolio))
        require(
            ok, "init", str(self.init), f"left out with {others[0] if others else 'several nets'}"
        )
        count = len(self.portfolio.candidates) if self.portfolio else 0
        if self.preset not in ("auto", ("fast", "balanced", "best")[min(count, 2)]):
            section = "portfolio" if self.portfolio else "model"
            message = (
                f"preset {self.preset} chooses the nets itself; leave it out, or else {section}"
            )
            raise SettingError(message, "preset")
        if self.time_limit is not None:
            require_positive("time_limit", self.time_limit)
            ok = not (self.cross_validation or self.search)
            require(ok, "time_limit", self.time_limit, "left out with cross_validation or search")

    def text(self) -> str:
        """YAML with every default filled in, which gives this config again from any folder."""
        return dump_tree(plain(self))

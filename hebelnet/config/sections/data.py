"""The `data:` section."""

import dataclasses
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from hebelnet.config.sections.base import Section
from hebelnet.core.errors import SettingError, require, require_count, require_range
from hebelnet.data import Preprocessing
from hebelnet.data.preprocessing.bypass import Direction
from hebelnet.data.preprocessing.settings import WHITEN_EPS, ColumnType, Scale, Whiten
from hebelnet.data.provider import as_names
from hebelnet.data.readers.datasets import DatasetName
from hebelnet.data.readers.read_options import ReadOptions
from hebelnet.data.split import Split
from hebelnet.data.tasks import Task

File = Path | tuple[Path, Path]
Part = Literal["train", "validation", "test"]
READING_KEYS = tuple(field.name for field in dataclasses.fields(ReadOptions))
NAMED_KEYS = ("fallback", "parts", "one_hot")
FILE_KEYS = (
    "test",
    "target",
    "inputs",
    "weights",
    "group",
    "time",
    "offset",
    "columns",
    "drop",
    *READING_KEYS,
)


def first_path(file: File) -> Path:
    return file[0] if isinstance(file, tuple) else file


class DataConfig(Section):
    """Which rows to use, and how to read and encode them. A default of None depends on the data."""

    dataset: DatasetName | None = None
    fallback: Literal["mnist-sample"] | None = None
    parts: tuple[Part, Part, Part] = ("train", "validation", "test")
    one_hot: bool = False

    train: File | None = None
    validation: float | File | None = None
    test: File | None = None
    split: Split | None = None
    target: str | list[str] | None = None
    inputs: str | None = None
    weights: str | None = None
    group: str | None = None
    time: str | None = None
    offset: str | None = None
    task: Task | None = None

    delimiter: str | None = None
    encoding: str | None = None
    header: int | None = None
    decimal: Literal[".", ","] | None = None
    date_format: str | None = None
    missing: str | list[str] | None = None
    sheet: str | None = None

    columns: dict[str, ColumnType] | None = None
    drop: str | list[str] | None = None
    scale: Scale = "auto"
    whiten: Whiten | None = None
    whiten_components: int | None = None
    whiten_eps: float = WHITEN_EPS
    sequences: bool = False
    reset_feature: int | None = None

    batch_size: int | None = None
    shuffle: bool = True
    stream: bool | None = None

    def __post_init__(self) -> None:
        if (self.dataset is None) == (self.train is None):
            raise SettingError("give either train, a file, or dataset, a named set such as mnist")
        for key in FILE_KEYS if self.dataset else NAMED_KEYS:
            value, other = getattr(self, key), "train" if self.dataset else "dataset"
            unset = value == getattr(DataConfig, key)
            require(unset, key, value, f"left out unless {other} is given")
        usable = self.fallback is None or self.dataset == "mnist"
        require(usable, "fallback", self.fallback, "left out unless dataset is mnist")
        if self.batch_size is not None:
            require_count("batch_size", self.batch_size)
        if isinstance(self.validation, float):
            require_range("validation", self.validation, below=1)
        elif self.validation and self.dataset:
            require(False, "validation", str(self.validation), "a fraction for a named set")
        for key, expected in (
            ("validation", "a file, or a fraction such as 0.2"),
            ("test", "a file"),
        ):
            if isinstance(path := getattr(self, key), Path) and not path.exists():
                require(not re.fullmatch(r"[\d.,]+ ?%?", path.name), key, path.name, expected)
        drawn = self.validated and isinstance(self.validation, float | None)
        ok = drawn or not self.split
        require(ok, "split", self.split, "left out unless validation is a fraction")
        for key in ("split", "group") if self.time else ():
            require(not getattr(self, key), key, getattr(self, key), "left out when time is given")
        ok = not (self.group and self.split == "stratified")
        require(ok, "split", self.split, "random or ordered when there is a group")
        ok = self.validated or "validation" not in self.parts[::2]
        require(ok, "parts", self.parts, "without a validation part when validation is 0")
        require(self.target != [], "target", self.target, "a column, or a list of columns")
        ReadOptions(**self.reading)
        for kind in self.target_columns.values():
            require(
                kind in ("number", "category"), "columns", kind, "number or category for a target"
            )
        self.preprocessing()

    @property
    def validated(self) -> bool:
        return self.validation != 0

    @property
    def reading(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in READING_KEYS}

    @property
    def paths(self) -> list[Path]:
        """The files of inputs, the training file first."""
        files = self.train, self.validation, self.test
        return [first_path(file) for file in files if isinstance(file, Path | tuple)]

    @property
    def target_columns(self) -> dict[str, ColumnType]:
        """The entries of `columns` that name a target."""
        targets = as_names(self.target)
        return {name: kind for name, kind in (self.columns or {}).items() if name in targets}

    def preprocessing(self, monotone: Mapping[str, Direction] | None = None) -> Preprocessing:
        columns = {k: v for k, v in (self.columns or {}).items() if k not in self.target_columns}
        return Preprocessing(
            self.scale,
            columns=columns,
            drop=self.drop or (),
            whiten=self.whiten,
            whiten_components=self.whiten_components,
            whiten_eps=self.whiten_eps,
            sequences=self.sequences,
            reset_feature=self.reset_feature,
            offset=self.offset,
            monotone=monotone,
        )

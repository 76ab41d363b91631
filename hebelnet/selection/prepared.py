"""A fold's rows with their inputs encoded once, for all the models that train on them."""

import copy
import logging
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from hebelnet.backends import Array, make_ops
from hebelnet.backends.arrays import joined_rows
from hebelnet.core.errors import InputError
from hebelnet.core.notices import quiet
from hebelnet.data import DataProvider, Preprocessing, Provider
from hebelnet.data.provider import each_block, read_rows
from hebelnet.data.subset import weighted_rows
from hebelnet.layers.heads.targets import as_matrix
from hebelnet.training.checkpointing.resume_checks import checksums


class Parts(NamedTuple):
    train: Provider
    validation: Provider | None
    held_out: Provider


class PassThrough(Preprocessing):
    """Stands in for `fitted` while a model trains on rows that it has encoded already."""

    def __init__(self, fitted: Preprocessing) -> None:
        self.fitted, self.bypass = fitted, fitted.bypass

    def __getattr__(self, name: str) -> Any:
        if name == "fitted":  # not yet there while it is unpickled
            raise AttributeError(name)
        return getattr(self.fitted, name)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def fit(self, data: Provider) -> None:
        pass

    def encode(self, x: Any, start: int = 0) -> Array:
        return x

    def report(self) -> None:
        pass

    def state(self) -> dict[str, Any]:
        """Enough to tell which members of a stack can share their rows on the device."""
        return {"id": id(self)}


@dataclass
class Fold:
    """If it is `in_memory`, it consists of plain arrays, and can be sent to another machine."""

    preprocessing: PassThrough
    parts: Parts
    halves: np.ndarray | None = None  # of the held-out rows, if those are the validation rows too

    @property
    def in_memory(self) -> bool:
        return self.parts.train.in_memory

    @property
    def bytes(self) -> int:
        return _size(self.parts, self.preprocessing)


def checksums_of(data: Provider) -> list[float]:
    """Of one of a fold's parts, to tell whether a resumed run has the same rows."""
    sums = np.zeros(6)
    for rows in each_block(data):
        if (y := as_matrix(rows.y)).dtype.kind not in "biuf":
            y = np.reshape([zlib.crc32(str(label).encode()) for label in y.flat], y.shape)
        sums += checksums((rows.x, y, rows.weights), rows.start)
    return [len(data), *sums.tolist()]


def prepare(
    folds: Sequence[Parts], preprocessing: Preprocessing, report: bool, pad: bool
) -> list[Fold]:
    """Each fold's preprocessing sees its training rows and no others.

    `report` warns of the cells that were filled in, which need not be repeated for other settings.
    With `pad`, all folds' rows get one width, though some may lack a rare category or any gap.
    """
    room = make_ops("cpu").free_bytes() // 2
    for parts in folds:
        if not len(parts.train) or not len(parts.held_out):
            raise InputError(
                f"there are no {'validation' if len(parts.train) else 'training'} rows"
            )
    each = _fitted(folds, preprocessing)
    for fitted in each if pad else ():
        fitted.pad_to(max(other.width for other in each))
    prepared = []
    for number, (parts, fitted) in enumerate(zip(folds, each, strict=True)):
        with quiet(logging.WARNING if number else logging.INFO):
            keep = _size(parts, fitted) * len(folds) < room and not parts.train.stream
            distinct = {id(part): part for part in parts if part is not None}
            encoded: dict[int, Any] = {key: _Encoding(p, fitted) for key, p in distinct.items()}
            encoded = {
                key: _in_memory(part, report) if keep else part for key, part in encoded.items()
            }
        ready: list[Any] = [encoded.get(id(part)) for part in parts]
        prepared.append(Fold(PassThrough(fitted), Parts(*ready)))
    return prepared


def _fitted(folds: Sequence[Parts], preprocessing: Preprocessing) -> list[Preprocessing]:
    each = [copy.deepcopy(preprocessing) for _ in folds]
    for number, (parts, own) in enumerate(zip(folds, each, strict=True)):
        with quiet(logging.WARNING if number else logging.INFO):  # one fold speaks for all
            own.fit(weighted_rows(parts.train))
    return each


class _Encoding(Provider):
    """For rows too many to hold: they are encoded whenever they are read."""

    def __init__(self, parent: Provider, preprocessing: Preprocessing) -> None:
        self.parent, self.preprocessing, self.stream = parent, preprocessing, parent.stream

    def __len__(self) -> int:
        return len(self.parent)

    def read(self, start: int, stop: int) -> tuple[Any, ...]:
        rows, fitted = read_rows(self.parent, start, stop), self.preprocessing
        return fitted.encode(rows.x, start), fitted.targets(rows), rows.weights

    def blocks(self, rows: int) -> list[tuple[int, int]]:
        return self.parent.blocks(rows)


def _in_memory(rows: _Encoding, report: bool) -> Provider:
    _, x, y, weights = zip(*each_block(rows, 1 << 16), strict=True)
    if report:
        rows.preprocessing.report()
    targets = {name: _compact(np.concatenate([block[name] for block in y])) for name in y[0]}
    return DataProvider(
        joined_rows(x), targets, weights=np.concatenate(weights), stream=rows.stream
    )


def _compact(targets: np.ndarray) -> np.ndarray:
    """Short labels as a plain array, which is quicker to encode than one of objects."""
    labels = set(targets.flat) if targets.dtype == object else {None}
    short = all(isinstance(text, str) and len(text) < 32 and "\0" not in text for text in labels)
    return targets.astype(str) if short else targets


def _size(parts: Parts, preprocessing: Preprocessing) -> int:
    return 4 * preprocessing.width * sum(len(part) for part in set(parts) if part is not None)

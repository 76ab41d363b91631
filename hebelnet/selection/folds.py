"""Dividing rows into folds, each with its own training and validation rows."""

import heapq
from collections.abc import Hashable, Sequence
from typing import Self, cast, get_args

import numpy as np

from hebelnet.core.errors import InputError, is_number, require, require_choice, require_count
from hebelnet.core.fingerprint import fingerprint
from hebelnet.core.registry import clone
from hebelnet.data import Preprocessing, Provider, hold_out
from hebelnet.data.provider import Name, blocks_of
from hebelnet.data.split import READ_ROWS, Split, group_numbers, strata
from hebelnet.data.subset import Subset, weighted_rows
from hebelnet.data.time_split import periods_of
from hebelnet.layers.heads.labels import Label
from hebelnet.layers.heads.output import OutputLayer
from hebelnet.selection.prepared import Fold, Parts, prepare

KEPT_PREPARATIONS = 4
BAGS_PAST = 0.75  # the share of the rows that all folds of a bag train on, if split by time


class Folds:
    """The training, validation and held-out rows of each fold.

    `fold_of_row` has the fold that holds each row of `data` out, or -1 for the earliest rows of a
    split by time, which none does. Where the held-out rows also
    choose the epoch, `half_of_row` cuts each fold in two; see cross_fitting.py.
    """

    def __init__(
        self,
        data: Provider,
        parts: Sequence[Parts],
        fold_of_row: np.ndarray | None,
        half_of_row: np.ndarray | None = None,
    ) -> None:
        self.data, self.parts = data, parts
        self.fold_of_row, self.half_of_row = fold_of_row, half_of_row
        self._prepared: dict[Hashable, list[Fold]] = {}
        self._classes: dict[str, list[list[Label]]] = {}

    @classmethod
    def of(
        cls,
        data: Provider,
        folds: int | None,
        validation: float | Provider | None,
        split: Split,
        seed: int,
        time: Name | None = None,
        past: float | None = None,
    ) -> Self:
        """Split `data` into `folds` folds.

        The best epoch is chosen on `validation`, so that the held-out rows only ever score.
        Without `folds` there is one, whose validation rows do both. With `time`, the rows are cut
        into one period more than there are folds, and each fold trains on those before its own.
        `past` is the first period's share of the rows; by default all are equal.
        """
        require(isinstance(data, Provider), "data", type(data), "a provider: DataProvider(x, y)")
        fraction = is_number(validation) and 0 <= validation < 1
        ok = fraction or isinstance(validation, Provider | None)
        require(ok, "validation", validation, "a fraction below 1, or a provider")
        require_choice("split", split, get_args(Split))

        def divided(rows: Provider) -> tuple[Provider, Provider | None]:
            if isinstance(validation, Provider):
                return rows, validation
            return (
                hold_out(rows, validation, split, seed, time=time) if validation else (rows, None)
            )

        if folds is None:
            train, held_out = divided(data)
            require(held_out is not None, "validation", validation, "given, or else folds")
            assert held_out is not None
            return cls(data, [Parts(train, held_out, held_out)], None)
        if time is None:
            fold_of_row = assign_folds(data, folds, split, seed)
        else:
            require(split != "random", "split", split, "left out when time is given")
            fold_of_row = _by_time(data, time, folds, first=past or 1 / (folds + 1))
        parts = [
            Parts(
                *divided(_training(data, fold_of_row, fold, time)),
                Subset(data, fold_of_row == fold),
            )
            for fold in range(folds)
        ]
        return cls(data, parts, fold_of_row)

    @classmethod
    def for_bagging(
        cls, data: Provider, folds: int, split: Split, seed: int, time: Name | None = None
    ) -> Self:
        """Folds whose held-out rows choose the best epoch.

        With `time` they are cut from the latest rows, since all their models must be of use.
        """
        if time is not None:
            fold_of_row, halves = (
                _by_time(data, time, folds, first=BAGS_PAST),
                np.arange(len(data)) % 2,
            )
        elif split == "ordered":
            fold_of_row, halves = np.divmod(assign_folds(data, folds, split, seed, pieces=2), 2)
        else:
            halves, fold_of_row = np.divmod(assign_folds(data, folds, split, seed, pieces=2), folds)
        held_out = [Subset(data, fold_of_row == fold) for fold in range(folds)]
        parts = [
            Parts(_training(data, fold_of_row, i, time), rows, rows)
            for i, rows in enumerate(held_out)
        ]
        return cls(data, parts, fold_of_row, halves.astype(bool))

    @property
    def by_time(self) -> bool:
        return self.fold_of_row is not None and not self.held_out.all()

    @property
    def held_out(self) -> np.ndarray:
        """Whether each row is in a fold."""
        return np.asarray(self.fold_of_row) >= 0

    @property
    def sizes(self) -> list[list[int]]:
        return [[len(rows or ()) for rows in parts] for parts in self.parts]

    def prepared(self, preprocessing: Preprocessing) -> list[Fold]:
        """The folds with their inputs encoded, cached by the preprocessing's settings."""
        key: Hashable = preprocessing  # a subclass may have settings that are unknown here
        if type(preprocessing) is Preprocessing:
            key = fingerprint([preprocessing.settings(), preprocessing.embedding_width])
            key = fingerprint(preprocessing.state()) if preprocessing.is_frozen else key
        is_bag = len(self.parts) > 1 and self.parts[0].validation is self.parts[0].held_out
        report = not (self._prepared or is_bag)  # whose gaps the table of columns has shown
        if not (folds := self._prepared.pop(key, None)):
            distinct = list(dict.fromkeys(self.parts))
            if len(distinct) > 1:
                preprocessing = preprocessing.with_types_of(weighted_rows(self.data))
            ready = prepare(distinct, preprocessing, report, pad=is_bag)
            each = dict(zip(distinct, ready, strict=True))
            folds = [each[parts] for parts in self.parts]
        for number, fold in enumerate(folds if self.half_of_row is not None else ()):
            fold.halves = np.extract(self.fold_of_row == number, np.asarray(self.half_of_row))
        self._prepared = dict([*self._prepared.items(), (key, folds)][-KEPT_PREPARATIONS:])
        return folds

    def set_classes(self, output: OutputLayer) -> None:
        """Give an untrained head all the classes, since a fold's training rows may lack one."""
        if self.fold_of_row is None or not (heads := _classifiers(output)):
            return
        key = repr(
            ([(type(h), h.class_labels()) for h in heads], output.arguments().get("targets"))
        )
        if key not in self._classes:
            observer = clone(output, {})
            for block in blocks_of(self.data, READ_ROWS):
                if targets := self.data.read_targets(*block):
                    observer.observe(targets)
            self._classes[key] = [head.class_labels() for head in _classifiers(observer)]
        for head, classes in zip(heads, self._classes[key], strict=True):
            head.expect_classes(classes)


def assign_folds(
    data: Provider, folds: int, split: Split, seed: int, pieces: int = 1
) -> np.ndarray:
    """Each row's fold, or its place among the `pieces` of all folds.

    Groups stay whole; "ordered" cuts the rows into runs. Rows of weight 0 do not move the others.
    """
    require_count("folds", folds, least=2)
    require_count("seed", seed, least=0)
    present = weighted_rows(data)
    if len(present) < folds:
        raise InputError(f"{len(present):,} rows are too few for {folds} folds")
    found = _assigned(present, folds, pieces, split, seed)
    if not isinstance(present, Subset) or present is data:
        return found
    fold_of_row = found[np.maximum(present.chosen.cumsum() - 1, 0)]  # with the row before
    if data.read_groups(0, 1) is None:
        return np.asarray(fold_of_row)
    groups = group_numbers(data)
    fold_of_group = fold_of_row[np.unique(groups, return_index=True)[1]]
    fold_of_group[groups[present.chosen]] = found
    return np.asarray(fold_of_group[groups])


def _by_time(data: Provider, time: Name, folds: int, first: float) -> np.ndarray:
    """The folds follow the share `first` of the rows. Rows of weight 0 are in none."""
    require_count("folds", folds, least=2)
    present, fold_of_row = weighted_rows(data), np.full(len(data), -1)
    found = periods_of(present, time, np.linspace(first, 1, folds, endpoint=False)) - 1
    fold_of_row[slice(None) if present is data else cast(Subset, present).chosen] = found
    return fold_of_row


def _training(data: Provider, fold_of_row: np.ndarray, fold: int, time: Name | None) -> Provider:
    return Subset(data, fold_of_row != fold if time is None else fold_of_row < fold)


def _assigned(data: Provider, folds: int, pieces: int, split: Split, seed: int) -> np.ndarray:
    rng, count = np.random.default_rng([seed, 2]), len(data)
    if data.read_groups(0, 1) is not None:
        return _by_group(data, folds, pieces, None if split == "ordered" else rng)
    if split == "ordered":
        return np.arange(count) * folds * pieces // count
    order = np.lexsort([rng.permutation(count), *(strata(data) if split == "stratified" else ())])
    fold_of_row = np.empty(count, np.int32)
    fold_of_row[order] = np.arange(count) % (folds * pieces)  # dealt like cards, class by class
    return fold_of_row


def _by_group(
    data: Provider, folds: int, pieces: int, rng: np.random.Generator | None
) -> np.ndarray:
    sizes = np.bincount(groups := group_numbers(data))
    if len(sizes) < folds:
        raise InputError(f"{len(sizes)} groups are too few for {folds} folds")
    folds *= pieces
    fold_of_group = np.arange(len(sizes)) * folds // len(sizes)
    if rng:  # the largest group first, each to the fold that is the smallest so far
        filled = [(0, fold) for fold in range(folds)]
        for group in np.lexsort([rng.permutation(len(sizes)), -sizes]):
            rows, fold_of_group[group] = filled[0]
            heapq.heapreplace(filled, (rows + sizes[group], filled[0][1]))
    return np.asarray(fold_of_group[groups])


def _classifiers(output: OutputLayer) -> list[OutputLayer]:
    heads = (layer for _, layer in output.walk() if isinstance(layer, OutputLayer))
    return [head for head in heads if head.task_kinds()[0] == "classification"]

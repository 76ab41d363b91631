"""Rows halfway through preprocessing, where the user's own columns can still be exchanged."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from hebelnet.backends.arrays import as_host_array
from hebelnet.core.errors import InputError, listing, suggestion
from hebelnet.data import Preprocessing
from hebelnet.data.preprocessing.distribution import MOST_COLUMNS, Distribution
from hebelnet.data.preprocessing.sparse import is_wide
from hebelnet.data.provider import Rows
from hebelnet.data.tables import dates

Column = str | int
"""A table's column by its name, or an array's by its number."""


class RawRows(NamedTuple):
    """What `Preprocessing.read` gives, on the host."""

    numbers: np.ndarray
    codes: np.ndarray
    texts: np.ndarray

    @classmethod
    def read(cls, preprocessing: Preprocessing, blocks: Iterable[Rows]) -> Self:
        parts = [preprocessing.read(_narrow(rows.x), rows.start) for rows in blocks]
        numbers = np.concatenate([as_host_array(part[0]) for part in parts])
        if preprocessing.table is None:
            return cls(numbers, *(np.empty((len(numbers), 0), kind) for kind in (np.int32, object)))
        _, codes, texts = zip(*parts, strict=True)
        return cls(numbers, np.concatenate(codes), np.concatenate(texts))

    def take(self, rows: Any) -> "RawRows":
        return RawRows(*(part[rows] for part in self))


def _narrow(x: Any) -> Any:
    if is_wide(x):
        raise InputError(
            f"sparse rows of over {MOST_COLUMNS:,} columns cannot be examined a column at a time"
        )
    return x


def columns_of(encoders: Sequence[Preprocessing]) -> list[Column]:
    """All that any of them reads. Folds can differ in which columns they find to be of use."""
    if encoders[0].steps:
        raise InputError("a model that reads sequences has no columns to tell of")
    each: Any = (p.table.types if p.table else range(p.raw_width) for p in encoders)
    return list({column: None for columns in each for column in columns})


def find_column(columns: Sequence[Column], given: object) -> int:
    if (name := str(given)) not in (names := list(map(str, columns))):
        hint = suggestion(name, names)
        raise InputError(f"the model has no column {given!r}, only {listing(columns, 12)}{hint}")
    return names.index(name)


class Layout:
    """Which of the `columns` each of one preprocessing's raw numbers and codes comes from."""

    def __init__(self, preprocessing: Preprocessing, columns: Sequence[Column]) -> None:
        self.preprocessing, self.table, self.columns = preprocessing, preprocessing.table, columns
        place = {column: i for i, column in enumerate(columns)}
        owners: Any = self.table.owners if self.table else range(preprocessing.raw_width)
        self.of_numbers = np.array([place[column] for column in owners], int)
        coded = [*self.table.categories, *self.table.ids] if self.table else []
        self.of_codes = np.array([place[name] for name in coded], int)
        self.of_texts = np.array([place[n] for n in self.table.words] if self.table else [], int)

    def kind(self, column: int) -> str | None:
        """Its type, such as "number"; None if this preprocessing leaves the column out."""
        return self.table.types.get(str(self.columns[column])) if self.table else "number"

    @property
    def distribution(self) -> Distribution:
        if self.preprocessing.distribution is None:
            cause = "it was converted, or trained by an earlier release; train it again"
            cause = (
                f"it has over {MOST_COLUMNS:,} columns"
                if len(self.of_numbers) > MOST_COLUMNS
                else cause
            )
            raise InputError(f"the model holds no summary of its training rows, since {cause}")
        return self.preprocessing.distribution

    def mixed(self, chosen: np.ndarray, own: RawRows, others: RawRows) -> RawRows:
        """For each row of the mask `chosen`, all rows: those columns from `own`, the rest not."""
        pairs = zip((self.of_numbers, self.of_codes, self.of_texts), own, others, strict=True)
        blocks = [np.where(chosen[:, None, owners], a, b) for owners, a, b in pairs]
        return RawRows(*(x.reshape(x.shape[0] * x.shape[1], x.shape[2]) for x in blocks))

    def at_levels(self, levels: np.ndarray) -> RawRows:
        """Made-up rows, with each column at that level of its own distribution in training.

        Their ids are unseen ones, and their texts empty.
        """
        distribution = self.distribution
        codes = np.zeros((len(levels), len(self.of_codes)), np.int32)
        for i, column in enumerate(self.of_codes[: len(distribution.categories)]):
            codes[:, i] = distribution.codes_at(i, levels[:, column])
        numbers = self._with_dates(distribution.numbers_at(levels[:, self.of_numbers]))
        return RawRows(numbers, codes, np.full((len(levels), len(self.of_texts)), "", object))

    def with_value(self, rows: RawRows, column: int, value: Any) -> RawRows:
        """The rows with one column set to a number, to days since 1970, or to a category."""
        numbers, codes = rows.numbers.astype(float), rows.codes.copy()
        if self.table and self.kind(column) == "category":
            known = self.table.categories[str(self.columns[column])].values
            codes[:, self.of_codes == column] = known.index(value) + 1 if value in known else 0
        elif self.kind(column):
            numbers[:, self.of_numbers == column] = value
        return RawRows(self._with_dates(numbers), codes, rows.texts)

    def encode(self, rows: RawRows) -> Any:
        x = self.preprocessing.assemble(rows.numbers, rows.codes, rows.texts)
        return x if len(self.of_texts) else np.asarray(x, np.float32)

    def _with_dates(self, numbers: np.ndarray) -> np.ndarray:
        """A date's first number is its day, from which the others follow."""
        for name, i in self.table.places.items() if self.table else ():
            if self.table and self.table.types[name] == "date":
                numbers[:, i : i + dates.FEATURES] = dates.date_features(numbers[:, i].copy()).T
        return numbers

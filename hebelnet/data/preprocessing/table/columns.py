"""A table's input columns: what each holds, and how they become a matrix."""

import copy
import functools
import math
from collections.abc import Collection
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, Self

import numpy as np

from hebelnet.backends.arrays import as_host_array
from hebelnet.backends.sparse import is_scipy
from hebelnet.core.errors import InputError, listing
from hebelnet.data.preprocessing.table.overview import Overview
from hebelnet.data.preprocessing.table.value_ranges import ValueRange, check_sign, sign_in
from hebelnet.data.preprocessing.warning_counts import EMPTY, FAR_OUT, UNSEEN, UNUSED, Counts
from hebelnet.data.provider import Provider, blocks_of, is_table, read_rows
from hebelnet.data.readers.read_options import ReadOptions
from hebelnet.data.row_forms import UnnamedColumns, as_cells
from hebelnet.data.tables import dates
from hebelnet.data.tables.categories import Categories
from hebelnet.data.tables.cells import days_in, number_rows
from hebelnet.data.tables.column_types import index_columns
from hebelnet.data.tables.frames import as_table
from hebelnet.data.tables.ids import Ids
from hebelnet.data.tables.table import Table, whole_sample
from hebelnet.data.tables.targets import read_target
from hebelnet.data.tables.words import Words, texts_in
from hebelnet.data.tables.zones import check_zone


@dataclass
class Columns:
    """The columns of a table as training found them.

    `types` has the inputs in the table's order, and `target_types` the targets. `missing`,
    `decimal` and `date_format` tell how the training table was written, and settle what a later one
    leaves open. `value_ranges` are for the inputs that are numbers, and `target_signs` has the
    currency sign or % of such targets. `zones` has the kind of time zone of each column of dates.
    """

    types: dict[str, str]
    categories: dict[str, Categories]
    target_types: dict[str, str]
    missing: list[str]
    decimal: str | None
    date_format: str | None
    value_ranges: dict[str, ValueRange] = field(default_factory=dict)
    target_signs: dict[str, str] = field(default_factory=dict)
    zones: dict[str, str] = field(default_factory=dict)
    ids: dict[str, Ids] = field(default_factory=dict)
    words: dict[str, Words] = field(default_factory=dict)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.zones, self.ids, self.words = {}, {}, {}
        for key, value in state.items():
            setattr(self, "value_ranges" if key == "extents" else key, value)

    def table(self, x: Any) -> Table:
        """x as a table. An array has no names, so it must have the inputs in training's order."""
        if is_scipy(x):
            raise InputError("x is a sparse matrix, but the model was trained on a table")
        if not is_table(x):
            x = as_host_array(as_cells(x))
            if x.ndim != 2:
                raise self._misfit(x.shape)
            x = UnnamedColumns(enumerate(x.T))
        trained = ReadOptions(
            missing=self.missing, decimal=self.decimal, date_format=self.date_format
        )
        return replace(as_table(x), trained=trained)

    def numbers(self, table: Table, hint: str = "") -> np.ndarray:
        """The numbers and the dates' features, (rows, any), NaN where missing."""
        names, places = self.find(table), self.places
        plain = [name for name in places if self.types[name] == "number"]
        rows = number_rows(table, [names[name] for name in plain], hint)
        if len(plain) == len(places):
            return rows.T
        matrix = np.empty((len(self.owners), len(table)))
        matrix[[places[name] for name in plain]] = rows
        for name, i in places.items():
            if self.types[name] == "date":
                matrix[i : i + dates.FEATURES] = dates.date_features(days_in(table, names[name]))
        return matrix.T

    def read(self, x: Any, counts: Counts) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The `numbers`, the codes of the categories and then of the ids, and the free texts.

        Gaps and surprises are added to `counts`.
        """
        names = self.find(table := self.table(x))
        self.count_unusual(numbers := self.numbers(table), counts)
        for name, value_range in self.value_ranges.items():
            check_sign(table, names[name], value_range.sign)
        for name, zone in self.zones.items():
            check_zone(table, names[name], zone)
        coded: dict[str, Categories | Ids] = {**self.categories, **self.ids}
        codes = np.empty((len(coded), len(table)), np.int32)
        for i, (name, known) in enumerate(coded.items()):
            codes[i], missing = known.codes(table, names[name])
            for event, cells in (EMPTY, missing), (UNSEEN, (codes[i] == 0) & ~missing):
                if count := int(np.count_nonzero(cells)):
                    counts[event, name] = count
        texts = np.empty((len(table), len(self.words)), object)
        for i, name in enumerate(self.words):
            texts[:, i] = texts_in(table, names[name])
        return numbers, codes.T, texts

    def count_unusual(self, numbers: np.ndarray, counts: Counts) -> None:
        """Count the `numbers` that are missing, or far outside training's range."""
        low, high = self._bounds
        usual = (numbers >= low) & (numbers <= high)
        if np.count_nonzero(usual) < usual.size:
            for i, fitting in enumerate(np.add.reduce(usual).tolist()):
                if unusual := len(numbers) - fitting:
                    gaps = int(np.count_nonzero(np.isnan(numbers[:, i])))
                    for event, count in (EMPTY, gaps), (FAR_OUT, unusual - gaps):
                        if count:
                            counts[event, self.owners[i]] = count

    def unused(self, x: Any, expected: Collection[str]) -> Counts:
        """Count the values in columns that are no inputs, but for the `expected` ones."""
        if not is_table(x):
            return {}
        table = self.table(x)
        known = {*self.find(table).values(), *expected, *self.target_types}
        known |= set(index_columns(table.source.names))
        others = [name for name in table.columns if name not in known]
        return {(UNUSED, name): _count_values(table, name) for name in others}

    def one_hot(self, codes: np.ndarray) -> np.ndarray:
        """The one-hot columns for the codes that `read` gave."""
        columns, values = self._one_hot_layout
        return np.asarray(codes.take(columns, axis=1) == values, np.float32)

    def embedded(self, codes: np.ndarray) -> np.ndarray:
        """Those of the codes that the model embeds."""
        return codes.take(self._embedded_columns, axis=1).astype(np.float32)

    def word_vectors(self, texts: np.ndarray) -> Any:
        """The sparse rows for the texts that `read` gave. Each column has buckets of its own."""
        from scipy.sparse import hstack

        pairs = zip(self.words.values(), texts.T, strict=True)
        return hstack([words.vectors(column.tolist()) for words, column in pairs], "csr")

    def note_targets(self, seen: Overview, sample: Table) -> None:
        self.target_types = {name: target.kind for name, target in seen.targets.items()}
        self.target_signs = {
            name: sign_in(whole_sample(sample.format), column)
            for name, kind in self.target_types.items()
            if kind == "number" and (column := sample.source.find(name))
        }

    def adopt_notation(self, data: Provider) -> None:
        """What is stated of a table to fine-tune on holds for later ones, as training's did."""
        stated = self.table(read_rows(data, 0, 1).x).source.options
        self.missing = [*dict.fromkeys([*self.missing, *(stated.missing or ())])]
        self.decimal = stated.decimal or self.decimal
        self.date_format = stated.date_format or self.date_format

    def refit_targets(self, data: Provider) -> None:
        self.adopt_notation(data)
        seen = Overview()
        for block in blocks_of(data, 1 << 16):
            seen.count_targets(data.read_targets(*block))
        self.note_targets(seen, self.table(read_rows(data, 0, 1).x))

    def inspect_targets(self, table: Table) -> None:
        for name, before in self.target_signs.items():
            if found := table.source.find(name):
                check_sign(whole_sample(table.format), found, before)

    def by_name(self, values: np.ndarray, kinds: Collection[str]) -> dict[str, np.ndarray]:
        """The parts of `values`, laid out as `numbers` is, that are columns of these types."""
        return {n: values[..., i] for n, i in self.places.items() if self.types[n] in kinds}

    def targets(self, table: Table) -> dict[str, np.ndarray]:
        """From the table's own columns of their names; none if it has none of those."""
        kinds = {name: kind for name, kind in self.target_types.items() if name not in self.types}
        if not {table.source.find(name) for name in kinds} & set(table.columns):
            return {}
        names = table.source.require(list(kinds), " to compare the predictions with")
        pairs = zip(kinds.items(), names, strict=True)
        return {name: read_target(table, found, kind) for (name, kind), found in pairs}

    @property
    def one_hot_width(self) -> int:
        return len(self._one_hot_layout[0])

    @property
    def embedding_sizes(self) -> list[int]:
        return [len(c.values) + 1 for c in self.categories.values() if c.embedded]

    def state(self) -> dict[str, Any]:
        state = {f.name: copy.copy(getattr(self, f.name)) for f in fields(self)}
        state["categories"] = {name: asdict(c) for name, c in self.categories.items()}
        state["value_ranges"] = {name: dict(vars(r)) for name, r in self.value_ranges.items()}
        state["ids"] = {name: ids.state() for name, ids in self.ids.items()}
        state["words"] = {name: dict(vars(words)) for name, words in self.words.items()}
        return {"extents" if key == "value_ranges" else key: v for key, v in state.items()}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        given = dict(state)
        given["categories"] = {n: Categories(**c) for n, c in state["categories"].items()}
        given["value_ranges"] = {n: ValueRange(**r) for n, r in given.pop("extents").items()}
        given["ids"] = {n: Ids.from_state(ids) for n, ids in state.get("ids", {}).items()}
        given["words"] = {n: Words(**words) for n, words in state.get("words", {}).items()}
        return cls(**given)

    @functools.cached_property
    def owners(self) -> list[str]:
        """For each column of `numbers`, the table's column that it comes from."""
        widths = {"number": 1, "date": dates.FEATURES}
        return [name for name, kind in self.types.items() for _ in range(widths.get(kind, 0))]

    @functools.cached_property
    def places(self) -> dict[str, int]:
        """Where in `numbers` each of the table's columns begins."""
        places: dict[str, int] = {}
        for i, name in enumerate(self.owners):
            places.setdefault(name, i)
        return places

    def find(self, table: Table) -> dict[str, str]:
        """Each input's name in this table."""
        if table.source.unnamed:
            if len(table.columns) == len(self.types):
                return dict(zip(self.types, table.columns, strict=True))
            if not self.types.keys() <= set(table.columns):  # as after training on such an array
                raise self._misfit((len(table), len(table.columns)))
        found = table.source.require(list(self.types), ", which the model needs")
        if taken := set(found) - set(table.columns):
            raise InputError(
                f"{listing(taken)} is an input of the model, so it cannot be a target, the weights "
                "or the group"
            )
        return dict(zip(self.types, found, strict=True))

    def _misfit(self, shape: tuple[int, ...]) -> InputError:
        message = (
            f"x has shape {shape}, but the model takes the {len(self.types)} columns "
            f"{listing(self.types, 12)}; pass a frame, or an array with just those"
        )
        if len(shape) == 1 and shape[0]:
            message += ". One row is a dict, such as a Series' to_dict(), or a list within a list"
        return InputError(message)

    @functools.cached_property
    def _bounds(self) -> tuple[np.ndarray, np.ndarray]:
        ranges = map(self.value_ranges.get, self.owners)
        bounds = np.reshape([r.bounds if r else (-math.inf, math.inf) for r in ranges], (-1, 2))
        return bounds[:, 0].copy(), bounds[:, 1].copy()

    @functools.cached_property
    def _one_hot_layout(self) -> tuple[np.ndarray, np.ndarray]:
        """For each one-hot column, which of the codes it looks at, and for which value."""
        sizes = [0 if c.embedded else len(c.values) for c in self.categories.values()]
        values = [code for size in sizes for code in range(1, size + 1)]
        return np.repeat(np.arange(len(sizes)), np.array(sizes, int)), np.array(values, np.int32)

    @functools.cached_property
    def _embedded_columns(self) -> np.ndarray:
        return np.flatnonzero(
            [c.embedded for c in self.categories.values()] + [True] * len(self.ids)
        )


def _count_values(table: Table, name: str) -> int:
    return int(np.count_nonzero(~np.asarray(table.column(name).is_null(nan_is_null=True))))

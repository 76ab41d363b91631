"""A table's input columns: what each holds, and how they become a matrix."""

import logging
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np

from hebelnet.backends.arrays import as_host_array
from hebelnet.data import dates
from hebelnet.data.categories import Categories, Census
from hebelnet.data.column_types import FEW, infer_type, numbers_rows
from hebelnet.data.frames import as_table
from hebelnet.data.provider import Provider, each_block, is_table, read_rows, sample_of
from hebelnet.data.scaling import Summary
from hebelnet.data.table import Table, joined
from hebelnet.data.tally import EMPTY, UNSEEN
from hebelnet.data.targets import read_target
from hebelnet.errors import InputError, SettingError, listing

SHOWN = 24
log = logging.getLogger("hebelnet")


@dataclass
class Columns:
    """`types` has the inputs in the table's order, and `target_types` the targets."""

    types: dict[str, str]
    categories: dict[str, Categories]
    target_types: dict[str, str]
    missing: list[str]

    @classmethod
    def fitted(
        cls, data: Provider, given: Mapping[str, str], drop: Collection[str]
    ) -> tuple[Self, Summary]:
        """With a summary of the numbers, from which to scale them."""
        parts: list[Table] = []
        targets: dict[str, str] = {}
        for rows, some in sample_of(data, len(as_table(read_rows(data, 0, 1).x).columns)):
            parts.append(as_table(rows.x)[some])
            for name, y in rows.y.items():
                if targets.get(name) != "category":
                    targets[name] = "number" if _are_numbers(y) else "category"
        sample = joined(parts)
        present = sample.columns
        named = {}
        for key, names in ("columns", list(given)), ("drop", list(drop)):
            try:
                named[key] = sample.source.require(names, f", which {key} names")
            except InputError as error:
                raise SettingError(str(error), key) from error
        stated = dict(zip(named["columns"], given.values(), strict=True))
        kept = [name for name in present if name not in named["drop"]]
        if idle := [name for name in stated if name not in kept]:
            raise SettingError(f"columns names {listing(idle)}, which is not an input", "columns")
        types = {name: stated.get(name) or infer_type(sample, name) for name in kept}
        self = cls(types, {}, targets, list(sample.markers))
        return self, self._learn(sample, (rows.x for rows in each_block(data)))

    def _learn(self, sample: Table, blocks: Iterable[Any]) -> Summary:
        """Learns the categories, leaves out the columns that tell nothing, and shows the rest."""
        remedy = "; if the column holds categories, say so under columns"
        numbers = self.numbers(sample, remedy)
        summary = Summary(numbers)
        censuses = {name: Census() for name, kind in self.types.items() if kind == "category"}
        for table in map(self.table, blocks):
            summary.add(self.numbers(table, remedy))
            for name, census in censuses.items():
                census.add(table, table.source.require([name])[0])
        for name, census in censuses.items():
            self.categories[name] = Categories.fitted(name, census, sample.source.from_pandas)

        places, lines, useless = self._places(), [], []
        for name, kind in self.types.items():
            if kind == "category":
                census, own = censuses[name], self.categories[name]
                gaps, count = census[None], len(census) - (None in census)
                about = f"{count:,} values, {'embedded' if own.embedded else 'one-hot'}"
                is_id = count >= 2 * FEW and count > 0.9 * (census.total() - gaps)
                empty = not any(own.values)
            else:
                i = places[name]
                gaps, empty = int(summary.missing[i]), bool(summary.missing[i] == summary.rows)
                about = "" if empty else _range(kind, summary.least[i], summary.most[i])
                is_id = kind == "number" and numbers_rows(name, numbers[:, i])
            if is_id:
                log.warning("column %r looks like an id; if it is one, list it under drop", name)
            useless += [name] * empty
            about = f"left out: {'no value repeats' if about else 'empty'}" if empty else about
            lines.append((name, kind, f"{gaps:,}", about))
        _show(lines)
        summary.keep([i for i, name in enumerate(self._owners()) if name not in useless])
        for name in useless:
            del self.types[name]
            self.categories.pop(name, None)
        if not self.types:
            raise InputError(f"{sample.source.name} has no column to learn from")
        return summary

    def table(self, x: Any) -> Table:
        """An array has no names, so it must have the inputs in training's order."""
        if not is_table(x):
            x = as_host_array(x)
            if x.shape[1:] != (len(self.types),):
                raise InputError(
                    f"x has shape {x.shape}, but the model takes the {len(self.types)} columns "
                    f"{listing(self.types, 12)}; pass a frame, or an array with just those"
                )
            x = dict(zip(self.types, x.T, strict=True))
        return replace(as_table(x), missing=self.missing)

    def numbers(self, table: Table, remedy: str = "") -> np.ndarray:
        """The numbers and the dates' features, (rows, any), NaN where missing."""
        names, places = self._names(table), self._places()
        matrix = np.empty((len(self._owners()), len(table)))
        for name, i in places.items():
            if self.types[name] == "number":
                matrix[i] = table.numbers(names[name], remedy)
            else:
                matrix[i : i + dates.FEATURES] = dates.date_features(table.days(names[name]))
        return matrix.T

    def coded(self, table: Table, notes: Counter[tuple[str, str]]) -> list[np.ndarray]:
        """The one-hot columns, and the codes of those that are embedded."""
        names = self._names(table)
        hot, embedded = ([np.empty((len(table), 0), np.float32)] for _ in range(2))
        for name, own in self.categories.items():
            codes, missing = own.codes(table, names[name])
            notes[EMPTY, name] += int(missing.sum())
            notes[UNSEEN, name] += int(((codes == 0) & ~missing).sum())
            if own.embedded:
                embedded.append(codes[:, None])
            else:
                hot.append(codes[:, None] == np.arange(1, len(own.values) + 1))
        return [np.hstack(parts, dtype=np.float32) for parts in (hot, embedded)]

    def by_name(self, values: np.ndarray, kinds: Collection[str]) -> dict[str, np.ndarray]:
        """The parts of `values`, laid out as `numbers` is, that are columns of these types."""
        return {n: values[..., i] for n, i in self._places().items() if self.types[n] in kinds}

    def targets(self, table: Table) -> dict[str, np.ndarray]:
        wanted = {name: kind for name, kind in self.target_types.items() if name not in self.types}
        names = table.source.require(list(wanted), " to compare the predictions with")
        pairs = zip(wanted.items(), names, strict=True)
        return {name: read_target(table, own, kind) for (name, kind), own in pairs}

    @property
    def one_hot_width(self) -> int:
        return sum(len(own.values) for own in self.categories.values() if not own.embedded)

    @property
    def embedding_sizes(self) -> list[int]:
        return [len(own.values) + 1 for own in self.categories.values() if own.embedded]

    def state(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        categories = {name: Categories(**own) for name, own in state["categories"].items()}
        return cls(state["types"], categories, state["target_types"], state["missing"])

    def _names(self, table: Table) -> dict[str, str]:
        found = table.source.require(list(self.types), ", which the model needs")
        if taken := set(found) - set(table.columns):
            raise InputError(f"the model needs {listing(taken)} as an input, not as a target")
        return dict(zip(self.types, found, strict=True))

    def _owners(self) -> list[str]:
        """For each column of `numbers`, the table's column that it comes from."""
        widths = {"number": 1, "date": dates.FEATURES, "category": 0}
        return [name for name, kind in self.types.items() for _ in range(widths[kind])]

    def _places(self) -> dict[str, int]:
        places: dict[str, int] = {}
        for i, name in enumerate(self._owners()):
            places.setdefault(name, i)
        return places


def _are_numbers(values: np.ndarray) -> bool:
    if values.dtype == object:
        return not any(isinstance(value, str | bool) for value in values.flat)
    return values.dtype.kind in "iuf"


def _range(kind: str, least: float, most: float) -> str:
    if kind == "date":
        return " to ".join(str(np.datetime64(int(days // 1), "D")) for days in (least, most))
    return f"{least:.6g} to {most:.6g}"


def _show(lines: Sequence[tuple[str, str, str, str]]) -> None:
    """In a wide table, the plain columns of numbers are the first to go unlisted."""
    by_interest = sorted(lines, key=lambda line: line[1:3] == ("number", "0"))
    shown = set(lines if len(lines) <= SHOWN else by_interest[: SHOWN // 2])
    rows = [("column", "type", "missing", "values"), *(line for line in lines if line in shown)]
    width = max(len(row[0]) for row in rows)
    text = [f"{name:{width}}  {kind:8}  {gaps:>7}  {about}" for name, kind, gaps, about in rows]
    if rest := Counter(line[1] for line in lines if line not in shown):
        text.append("and " + ", ".join(f"{n:,} more of type {kind}" for kind, n in rest.items()))
    log.info("%s", "\n".join(text))

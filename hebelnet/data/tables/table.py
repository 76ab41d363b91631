"""Some rows of a file or a frame, in named columns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NoReturn, Self

import numpy as np
import pyarrow as pa

from hebelnet.core.errors import InputError
from hebelnet.core.spelling import clean_text
from hebelnet.data.readers.arrow_types import as_python, unmarked
from hebelnet.data.readers.read_options import ReadOptions
from hebelnet.data.readers.source import Source
from hebelnet.data.tables.table_format import TableFormat
from hebelnet.data.tables.text import as_text, as_values, value_type


@dataclass
class Table:
    """Some `rows` of a source, by their numbers in it, and their `cells`.

    A column's name is the source's own; see `Source.find`. `cells` are as the source fetched them,
    and may hold more than the `columns`.
    """

    format: TableFormat
    cells: pa.Table
    rows: np.ndarray
    columns: list[str]
    trained: ReadOptions = ReadOptions()  # noqa: RUF009  # settles what the source leaves open

    @classmethod
    def read(
        cls, format: TableFormat, start: int, stop: int, names: Sequence[str] | None = None
    ) -> Self:
        columns = format.source.names if names is None else list(names)
        return cls(
            format, format.source.fetch(start, stop, columns), np.arange(start, stop), columns
        )

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: np.ndarray) -> Self:
        cells = self.cells.take(index) if self.cells.num_columns else self.cells
        return replace(self, cells=cells, rows=self.rows[index])

    @property
    def source(self) -> Source:
        return self.format.source

    @property
    def markers(self) -> Sequence[str]:
        """The texts that the user has listed as missing values."""
        return [*(self.trained.missing or ()), *(self.source.options.missing or ())]

    def column(self, name: str) -> pa.ChunkedArray:
        return self.source.column(self.cells, name)

    def stored_type(self, name: str) -> pa.DataType:
        return self.source.type(self.cells, name)

    def type(self, name: str) -> pa.DataType:
        return value_type(self.stored_type(name))

    def values(self, name: str) -> pa.Array:
        """The cells in their own type."""
        return as_values(self.column(name))

    def verbatim(self, name: str) -> pa.Array:
        """The cells as text."""
        return as_text(self.values(name), name, self.source.name)

    def text(self, name: str) -> pa.Array:
        """The cells as text, but null where they hold one of the `markers`."""
        return unmarked(self.verbatim(name), self.markers)

    def categories(self, name: str) -> tuple[list[str | None], np.ndarray]:
        """The different texts, with None for a missing one, and each cell's place among them."""
        coded = self.text(name).dictionary_encode(null_encoding="encode")
        return list(map(clean_text, coded.dictionary.to_pylist())), np.asarray(coded.indices)

    def refuse(self, name: str, cells: np.ndarray, cause: str) -> NoReturn:
        """Raise an error that names the first of the flagged `cells`."""
        first = int(cells.argmax())
        (value,) = as_python(self.values(name)[first : first + 1])
        shown = "an empty cell" if value is None else repr(str(value)[:60])
        place = self.source.place(int(self.rows[first]))
        raise InputError(f"{self.source.name}, {place}, column {name!r}: {shown} {cause}")


def whole_sample(format: TableFormat) -> Table:
    """Rows from all over the source, with all of its columns."""
    return Table(format, *format.source.sample, format.source.names)


def joined(tables: Sequence[Table]) -> Table:
    cells = pa.concat_tables([table.cells for table in tables], promote_options="permissive")
    return replace(tables[0], cells=cells, rows=np.concatenate([table.rows for table in tables]))

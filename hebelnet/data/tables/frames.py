"""Frames of pandas, Polars and Arrow, dicts of columns, and records, as tables."""

from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from hebelnet.core.errors import InputError
from hebelnet.data.provider import as_records, is_single
from hebelnet.data.readers.arrow_types import PANDAS_INDEX, as_python, plain
from hebelnet.data.readers.source import InMemorySource, unique_names
from hebelnet.data.row_forms import UnnamedColumns
from hebelnet.data.tables.cells import number_rows
from hebelnet.data.tables.table import Table
from hebelnet.data.tables.table_format import TableFormat


class FrameSource(InMemorySource):
    """A table in memory, converted to Arrow."""

    def __init__(self, frame: Any) -> None:
        super().__init__()
        self.from_pandas = type(frame).__module__.startswith("pandas")
        self.unnamed = isinstance(frame, UnnamedColumns)
        records = as_records(frame) or _rows_by_label(frame)
        pairs = _columns_of_records(records) if records else _columns_of(frame)
        self.names = unique_names([name for name, _ in pairs], self.name)
        columns = [as_column(values) for _, values in pairs]
        if len(lengths := set(map(len, columns))) > 1:
            raise InputError(f"the columns differ in length: {sorted(lengths)}")
        self.cells = pa.table(columns, names=self.names)
        self._lacking: dict[str, int] = {}  # for a column, the first record without its key
        for row, record in enumerate(records or ()):
            if len(record) < len(pairs):
                for name, (key, _) in zip(self.names, pairs, strict=True):
                    if key not in record:
                        self._lacking.setdefault(name, row)

    def require(self, names: Sequence[str], purpose: str = "") -> list[str]:
        found = super().require(names, purpose)
        for name in found if self._lacking else ():
            if name in self._lacking:
                raise InputError(
                    f"record {self._lacking[name]} (counting from 0) has no key {name!r}"
                    f"{purpose}; give None for a missing value"
                )
        return found

    def named_by(self, key: str, names: Sequence[str]) -> list[str]:
        """A key that only some records have can still be dropped."""
        found = [self.find(name) for name in names]
        if key == "drop" and all(found):
            return [name for name in found if name]
        return super().named_by(key, names)

    def place(self, row: int) -> str:
        return f"row {row} (counting from 0)"


def _rows_by_label(frame: Any) -> list[Mapping[Any, Any]] | None:
    """The records in a dict of dicts whose outer keys are numbers, and whose inner ones names."""
    if not isinstance(frame, Mapping) or not all(isinstance(key, int) for key in frame):
        return None
    rows = as_records(list(frame.values()))
    return rows if rows and rows[0] and all(isinstance(key, str) for key in rows[0]) else None


def _columns_of_records(records: Sequence[Mapping[Any, Any]]) -> list[tuple[Any, Any]]:
    keys = dict.fromkeys(key for record in records for key in record)
    return [(key, [record.get(key) for record in records]) for key in keys]


def _columns_of(frame: Any) -> list[tuple[Any, Any]]:
    """Each column's name and values."""
    if isinstance(frame, np.ndarray):
        return [(name, frame[name]) for name in frame.dtype.names or ()]
    if isinstance(frame, Mapping):
        # A column may be a dict by row label, as `to_dict` of pandas gives it.
        labeled = [column for column in frame.values() if isinstance(column, Mapping)]
        if any(column.keys() != labeled[0].keys() for column in labeled):
            raise InputError("the columns are dicts, but not all of them have the same row labels")
        return [
            (name, [column[row] for row in labeled[0]] if isinstance(column, Mapping) else column)
            for name, column in frame.items()
        ]
    if type(frame).__module__.startswith("pandas"):
        return list(frame.items())
    if hasattr(frame, "collect"):
        raise InputError("the frame is lazy; collect it first")
    if hasattr(frame, "get_columns"):  # of Polars, which has types that Arrow lacks
        return [(column.name, column) for column in frame.get_columns()]
    # Arrow 24 crashes on exporting some arrays of views, as it would to copy a table of its own.
    arrow = frame if isinstance(frame, pa.Table) else pa.table(frame)
    pairs = zip(arrow.column_names, arrow.columns, strict=True)
    return [(name, column) for name, column in pairs if not name.startswith(PANDAS_INDEX)]


def as_table(frame: Any) -> Table:
    if isinstance(frame, Table):
        return frame
    source = FrameSource(frame)
    return Table.read(TableFormat(source), 0, len(source))


def as_matrix(frame: Any, width: int, gaps: bool) -> np.ndarray:
    """A table's numbers, for a model that was trained on an array and knows no names."""
    table = as_table(frame)
    if len(table.columns) != width:
        raise InputError(
            f"{table.source.name} has {len(table.columns)} columns, but the model takes {width}; "
            "it was trained on an array, so give it just those columns, in the same order"
        )
    x = number_rows(table, table.columns).T
    if not (missing := np.isnan(x)).any():
        whole = not (x % 1).any() and abs(x).max(initial=0) < 2**53
        return x.astype(np.int64) if whole else x  # as pixels must be
    if not gaps:
        i = missing.any(axis=0).argmax()
        table.refuse(table.columns[i], missing[:, i], "is missing, which this model cannot fill in")
    return x


def as_column(values: Any) -> pa.ChunkedArray:
    if is_single(values) or isinstance(values, Set | Iterator):
        raise InputError(f"a column must be a list of values, not {values!r}")
    if getattr(values, "ndim", 1) != 1:
        raise InputError(f"a column must have one axis, not the shape {values.shape}")
    if hasattr(values, "to_arrow"):
        foreign = str(getattr(values, "dtype", "")) in ("Object", "Int128", "UInt128")  # of Polars
        values = values.to_list() if foreign else values.to_arrow()
    if not isinstance(values, pa.Array | pa.ChunkedArray):
        values = _converted(values)
    return plain(values if isinstance(values, pa.ChunkedArray) else pa.chunked_array([values]))


def _converted(values: Any) -> pa.Array:
    """Values of several types become text, as a CSV file would have them."""
    if isinstance(values, np.ndarray) and not values.dtype.isnative:
        values = values.astype(values.dtype.newbyteorder("="))
    if isinstance(values, np.ndarray) and values.dtype in ("m8[m]", "m8[h]", "m8[D]", "m8[W]"):
        values = values.astype("m8[s]")  # the longest unit that Arrow has
    with suppress(pa.ArrowException, OverflowError, TypeError, ValueError):
        array = pa.array(values, from_pandas=True)
        if getattr(values, "dtype", np.dtype(object)) != np.dtype(
            object
        ) or not pa.types.is_temporal(array.type):
            return array
        # Arrow goes by the first value, and would drop the times or the zones of the others.
        known = (value for value in values if not _is_null(value))
        if len({(type(v), getattr(v, "tzinfo", None) is None) for v in known}) == 1:
            return array
    return pa.array([None if _is_null(v) else str(v) for v in values], pa.string())


def _is_null(value: Any) -> bool:
    """None, NaN, or one of pandas' missing values."""
    if value is None or type(value).__name__ == "NAType":
        return True
    return is_single(value) and bool(value != value)


def as_labels(series: Any) -> np.ndarray:
    """A series as an array, with None or NaN in place of its library's own missing value."""
    column = as_column(series)
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if column.null_count and not pa.types.is_floating(column.type):
        return np.array(as_python(column), object)
    return np.asarray(column)

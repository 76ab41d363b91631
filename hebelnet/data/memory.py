"""The provider for data that the program already holds."""

import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

import numpy as np

from hebelnet.backends.arrays import as_array, as_host_array, on_gpu
from hebelnet.backends.sparse import SparseRows, is_scipy
from hebelnet.core.errors import InputError, is_number, require
from hebelnet.data.preprocessing.sequences import checked_lengths, padded
from hebelnet.data.preprocessing.sparse import is_wide
from hebelnet.data.provider import (
    UNNAMED_TARGET,
    Provider,
    as_records,
    even_blocks,
    is_table,
    row_bytes,
)
from hebelnet.data.row_forms import as_rows, check_row_labels, keeping_gaps

if TYPE_CHECKING:
    from hebelnet.data.labeled_table import LabeledTable


class DataProvider(Provider):
    """Rows of inputs `x` with their targets `y`.

    x is an array on either device, a memory map, an h5py data set, a SciPy sparse matrix, or a
    table: a frame of pandas, Polars or Arrow, a dict of columns, a record (a dict of single values)
    or a list of records. y is one array or series, or for several tasks a frame, tuple or dict of
    them. `weights` has a number for each row, and `group` a label that keeps rows together in
    `hold_out`. For sequences (rows, steps, features), `lengths` says how many of each row's steps
    are real.

    With a table, `target`, `weights` and `group` may name its columns, which then are not inputs.
    """

    _table: "LabeledTable | None" = None

    def __init__(
        self,
        x: Any,
        y: Any = None,
        batch_size: int = 100,
        *,
        target: str | Sequence[str] | None = None,
        weights: Any = None,
        group: Any = None,
        lengths: Any = None,
        shuffle: bool = True,
        stream: bool | None = None,
    ) -> None:
        self._configure(batch_size, shuffle, stream)
        require(not isinstance(x, str | PurePath), "x", x, "rows; for a file, use FileProvider")
        require(y is None or target is None, "target", target, "left out when y is given")
        require(not isinstance(y, str), "y", y, "the targets; to name a column, pass target=")
        given = {"target": target, "weights": weights, "group": group}
        names: dict[str, Any] = {
            k: v
            for k, v in given.items()
            if isinstance(v, str) or (k == "target" and v is not None)
        }
        check_row_labels(x, y=y, weights=weights, group=group)
        if is_table(x := as_rows(x)):
            from hebelnet.data.labeled_table import LabeledTable  # Arrow is slow to import
            from hebelnet.data.tables.frames import FrameSource

            self._table = LabeledTable(FrameSource(x), **names)
            self._shape: tuple[int, ...] = len(self._table.source), len(self._table.inputs)
        else:
            for key, name in names.items():
                require(False, key, name, "left out unless x is a table with such a column")
            self._x = _as_csr(x) if is_scipy(x) else _sliceable(x)
            self._shape = self._x.shape
            self.in_memory = on_gpu(self._x) or type(self._x) in (np.ndarray, SparseRows)
            self.in_memory |= is_scipy(x) and not is_wide(x)  # which may have to be made dense
        self._lengths = None if lengths is None else checked_lengths(lengths, self._shape)
        self.in_memory = self.in_memory and lengths is None
        self._y = {name: _sliceable(values) for name, values in _named(y, len(self)).items()}
        self._weights, self._group = (
            None if values is None or key in names else as_host_array(_sliceable(values))
            for key, values in (("weights", weights), ("group", group))
        )
        for name, values in {**self._y, "weights": self._weights, "group": self._group}.items():
            if values is not None and len(values) != len(self):
                raise InputError(f"x has {len(self)} rows, but {name} has {len(values)}")
        if self._table is not None:
            # A series that is named by a number is an unnamed target, but still names its column.
            numbered = _is_series(y) and is_number(getattr(y, "name", None))
            columns = [y.name] if numbered else self._y
            self._table.withhold(dict(zip(columns, self._y.values(), strict=True)))

    def __len__(self) -> int:
        return int(self._shape[0])

    def read(self, start: int, stop: int) -> tuple[Any, ...]:
        if self._table is None:
            is_whole = stop - start == len(self) and is_scipy(self._x)  # whose slices are copies
            x, y, weights = self._x if is_whole else self._x[start:stop], {}, None
        else:
            x, y, weights = self._table.read(start, stop)
        y = y or {name: values[start:stop] for name, values in self._y.items()}
        weights = weights if self._weights is None else self._weights[start:stop]
        x = x if self._lengths is None else padded(x, self._lengths[start:stop])
        return x, y, weights

    def blocks(self, rows: int) -> list[tuple[int, int]]:
        is_sparse = self._table is None and is_scipy(self._x)
        size = row_bytes(self._x) if is_sparse else 4 * math.prod(self._shape[1:])
        return even_blocks(len(self), rows, size)

    def read_targets(self, start: int, stop: int) -> dict[str, np.ndarray]:
        if self._table is not None and not self._y:
            return self._table.read_targets(start, stop)
        return {str(name): as_host_array(values[start:stop]) for name, values in self._y.items()}

    def read_groups(self, start: int, stop: int) -> np.ndarray | None:
        if self._group is not None:
            return self._group[start:stop]
        return None if self._table is None else self._table.read_groups(start, stop)

    def _read_weights(self, start: int, stop: int) -> np.ndarray | None:
        if self._weights is not None:
            return self._weights[start:stop]
        return None if self._table is None else self._table.read_weights(start, stop)


def _as_csr(x: Any) -> Any:
    if x.ndim != 2 or not type(x).__module__.startswith(("scipy", "hebelnet")):
        raise InputError(f"sparse rows must be a matrix of SciPy's with two axes, not {x!r}")
    return x.tocsr()


def _is_series(values: Any) -> bool:
    library = type(values).__module__.partition(".")[0]
    return library in ("pandas", "polars", "pyarrow") and not is_table(values)


def _sliceable(values: Any) -> Any:
    """An array, unless it is on disk and should stay there."""
    if isinstance(values, np.memmap | SparseRows) or type(values).__module__.startswith("h5py"):
        return values
    if type(values).__name__ == "MaskedArray" and values.mask.any():
        blank: Any = np.nan if values.dtype.kind in "biuf" else None
        return np.where(values.mask, blank, values.data)
    if _is_series(values):
        from hebelnet.data.tables.frames import as_labels

        return as_labels(values)
    try:
        array = as_array(values.toarray() if hasattr(values, "toarray") else keeping_gaps(values))
    except InputError:
        raise
    except ValueError as error:
        remedy = "pad sequences to the longest, and pass their lengths"
        raise InputError(f"the rows are not all of one length ({error}); {remedy}") from error
    if array.ndim == 0:
        raise InputError(f"expected an array of rows, not {values!r}")
    return array


def _column_names(table: Any) -> Iterable[Any]:
    if isinstance(table, np.ndarray):
        return table.dtype.names or ()
    return list(getattr(table, "column_names", None) or table.columns)


def _named(y: Any, rows: int) -> Mapping[Any, Any]:
    if y is None or isinstance(y, Mapping):
        return y or {}
    if records := as_records(y):
        return {name: [record.get(name) for record in records] for name in records[0]}
    if is_table(y):
        return {name: y[name] for name in _column_names(y)}
    if _is_series(y) and isinstance(name := getattr(y, "name", None), str) and name:
        return {name: y}
    several = isinstance(y, tuple | list) and len(y) > 0 and np.ndim(y[0]) > 0
    if several and (len(y) != rows or (isinstance(y, tuple) and len(y[0]) == rows)):
        return {str(i): values for i, values in enumerate(y)}
    return {UNNAMED_TARGET: y}


def provider_of(x: Any, y: Any = None, weights: Any = None) -> Provider:
    if isinstance(x, Provider) and (y is not None or weights is not None):
        raise InputError("a provider brings its own targets and weights; pass it alone")
    return x if isinstance(x, Provider) else DataProvider(x, y, weights=weights)

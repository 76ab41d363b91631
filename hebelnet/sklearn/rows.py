"""Checking scikit-learn's X and sample_weight."""

from datetime import date
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.sparse import issparse
from sklearn.utils import check_array, check_consistent_length
from sklearn.utils.validation import validate_data

from hebelnet.core.errors import InputError
from hebelnet.data.provider import is_table
from hebelnet.data.readers.arrow_types import as_python
from hebelnet.data.row_forms import as_cells, as_rows
from hebelnet.data.tables.frames import as_table

Rows = tuple[Any, np.ndarray, np.ndarray]
"""x, which is a matrix or an Arrow table; y; and the weights."""


def checked_inputs(estimator: Any, x: Any, reset: bool, columns: list[str] | None) -> Any:
    """A frame as an Arrow table, with its text; anything else as a matrix of numbers.

    After training on a frame, whatever comes becomes a table with training's `columns`.
    """
    x = pa.table(x) if isinstance(x, pa.RecordBatch) else x  # whose names scikit-learn misses
    frame = is_table(x) and not issparse(x)
    if not ((frame or _has_text(x)) if reset else columns):
        options: Any = {"accept_sparse": "csr", "dtype": [np.float64, np.float32]}
        x = _as_arrow(x, None) if frame and not hasattr(x, "columns") else x
        return validate_data(estimator, x, reset=reset, ensure_all_finite="allow-nan", **options)
    if not frame:
        x = check_array(as_cells(x), dtype=object, ensure_all_finite=False)
        cells = _as_arrow(as_rows(x), None)
    elif hasattr(x, "columns"):
        cells = _as_arrow(x, None)
        x = cells if isinstance(x, pa.Table) else x  # without an index that pandas left in it
    else:  # the keys of dicts have no order that means anything
        x = cells = _as_arrow(x, None if reset else columns)
    # This compares the names where both have any, so the rest can go by position.
    validate_data(estimator, x, reset=reset, skip_check_array=True)
    return cells if reset else cells.rename_columns(columns)


def _as_arrow(x: Any, columns: list[str] | None) -> pa.Table:
    table = as_table(x)
    found = table.source.require(columns or table.columns, ", which the model needs")
    return table.cells.select(found).rename_columns(columns or found)


def _has_text(x: Any) -> bool:
    """Whether x is a matrix with cells that are no numbers, but text or dates."""
    if not is_table(matrix := as_rows(x)):
        return False
    for column in matrix.values():
        try:
            column.astype(float)
        except (TypeError, ValueError):
            if any(isinstance(cell, str | bytes | date) for cell in column):
                return True
    return False


def weighted_rows(x: Any, y: np.ndarray, sample_weight: Any) -> Rows:
    """Without those whose weight is 0, which thus have no say in the scaling either."""
    check_consistent_length(range(x.shape[0]), y)
    if sample_weight is None:
        return x, y, np.ones(len(y))
    given = np.full(len(y), sample_weight) if np.isscalar(sample_weight) else sample_weight
    weights = check_array(given, ensure_2d=False, dtype=float, input_name="sample_weight")
    if weights.shape != (len(y),):
        raise InputError(f"sample_weight has shape {weights.shape}, but y has {len(y)} rows")
    if (weights < 0).any() or not weights.any():
        raise InputError("sample_weight must not be negative, nor all weights zero")
    kept = np.flatnonzero(weights)
    return (x, y, weights) if weights.all() else (_take(x, kept), y[kept], weights[kept])


def merged(x: Any, y: np.ndarray, weights: np.ndarray) -> Rows:
    """Each different row once, with its total weight, in an order that depends on nothing else.

    Two copies of a row then give exactly the fit that a weight of 2 gives.
    """
    x = x.toarray() if issparse(x) else x
    cells = _records(x) if isinstance(x, pa.Table) else x.tolist()
    keys = np.array([repr(row) for row in zip(cells, y.tolist(), strict=True)], object)
    _, first, places = np.unique(keys, return_index=True, return_inverse=True)
    return _take(x, first), y[first], np.bincount(places, weights)


def _records(x: pa.Table) -> list[dict[str, Any]]:
    rows = zip(*map(as_python, x.columns), strict=True)
    return [dict(zip(x.column_names, row, strict=True)) for row in rows]


def _take(x: Any, rows: np.ndarray) -> Any:
    return x.take(rows) if isinstance(x, pa.Table) else x[rows]

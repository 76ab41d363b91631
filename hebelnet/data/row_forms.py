"""Rows as programs hold them: matrices of mixed cells, and pandas objects with row labels."""

import logging
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from hebelnet.data.provider import is_table

log = logging.getLogger("hebelnet")


class UnnamedColumns(dict[int, np.ndarray]):
    """The columns of a matrix, which a model takes by position."""


def as_cells(x: Any) -> Any:
    """Nested lists as an array, in which numbers among texts stay numbers. Else x as it is."""
    if (array := _array_of_lists(x)) is None:
        return x
    return np.array(x, object) if array.dtype.kind == "U" else array


def keeping_gaps(y: Any) -> Any:
    """A list of texts with NaN among them as an array; NumPy's own would have the text "nan"."""
    if (array := _array_of_lists(y)) is None:
        return y
    if array.dtype.kind not in "US":
        return array
    cells = np.array(y, object)
    return np.where(gaps, cells, array) if (gaps := cells != cells).any() else array


def _array_of_lists(x: Any) -> np.ndarray | None:
    """None for anything else, and for lists of which NumPy makes no array."""
    try:
        return np.asarray(x) if isinstance(x, list | tuple) else None
    except (ValueError, TypeError):  # whoever needs an array of it will say what is wrong
        return None


def as_rows(x: Any) -> Any:
    """A matrix of texts or objects as a table with the columns 0, 1, ...; any other x as it is."""
    if is_table(x) or not isinstance(x := as_cells(x), np.ndarray):
        return x
    return UnnamedColumns(enumerate(x.T)) if x.ndim == 2 and x.dtype.kind in "OUT" else x


def check_row_labels(x: Any, **others: Any) -> None:
    """Warn if pandas objects that are paired row by row have indexes that disagree."""
    indexes = [
        (name, part.index)
        for name, given in {"x": x, **others}.items()
        for part in _parts(given)
        if type(part).__module__.startswith("pandas") and hasattr(part, "iloc")
    ]
    if isinstance(x, Mapping) and isinstance(column := next(iter(x.values()), None), Mapping):
        indexes.insert(0, ("x", list(column)))
    for name, index in indexes[1:]:
        first, labels = indexes[0]
        same = list(index) == labels if isinstance(labels, list) else index.equals(labels)
        if len(index) == len(labels) and not same:
            log.warning(
                "the index of %s differs from that of %s, but rows are paired by position; if that "
                "is right, pass an array, and else align them with .loc",
                *(name, first),
            )
            return


def _parts(given: Any) -> Iterable[Any]:
    """The several columns in a dict or a tuple, or else the one thing."""
    if isinstance(given, Mapping):
        return given.values()
    return given if isinstance(given, tuple) else [given]

"""A SciPy matrix of inputs: checked, and made dense only where that must be."""

from typing import Any

import numpy as np

from hebelnet.backends.sparse import SparseRows, is_scipy
from hebelnet.core.errors import InputError
from hebelnet.data.preprocessing.distribution import MOST_COLUMNS
from hebelnet.data.preprocessing.settings import Scale
from hebelnet.data.provider import FLOAT32_MAX, Provider, each_block

USUAL_SIZES = 0.1, 100.0  # of a row's largest value, where no scaling is needed


def is_wide(x: Any) -> bool:
    """Whether x is sparse, and has too many columns to be scaled or summed up like a table's."""
    return is_scipy(x) and x.shape[1] > MOST_COLUMNS


def sparse_rows(x: Any, width: int, start: int) -> SparseRows:
    """Rows that begin at `start`, finite, as floats, and with each cell stored once."""
    if x.dtype.kind not in "biuf":
        raise InputError(f"x must hold real numbers, not {x.dtype}")
    x = with_width(x.tocsr(), width)
    # Kernels would follow these numbers to wherever they point.
    if x.nnz and not 0 <= x.indices.min() <= x.indices.max() < width:
        raise InputError(f"x has entries outside its {width:,} columns")
    if x.indptr[0] or (x.indptr[1:] < x.indptr[:-1]).any() or x.nnz > len(x.data):
        raise InputError("x is damaged: its indptr must rise from 0 to the number of entries")
    if not x.has_canonical_format or x.nnz < len(x.data):
        (x := x.copy()).sum_duplicates()  # in their own type, as `toarray` does: True + True is 1
    x = x.astype(np.promote_types(x.dtype, np.float32), copy=False)
    for i in np.flatnonzero(~(abs(x.data) <= FLOAT32_MAX))[:1]:
        row = start + np.searchsorted(x.indptr, i, "right") - 1
        raise InputError(f"x must be finite, but x[{row}, {x.indices[i]}] is {x.data[i]}")
    return SparseRows(x)


def largest_values(data: Provider, width: int) -> np.ndarray:
    """Each column's largest magnitude, from the non-zeros alone."""
    largest = np.zeros(width)
    for rows in each_block(data):
        x = sparse_rows(rows.x, width, rows.start).matrix
        np.maximum.at(largest, x.indices, abs(x.data).astype(float))
    return largest


def default_scale(data: Provider) -> Scale:
    """For wide rows. Flags, counts and TF-IDF stay as they are, which keeps rare columns small."""
    blocks = (sparse_rows(r.x, r.x.shape[1], r.start).matrix for r in each_block(data))
    largest = np.concatenate([abs(x).max(axis=1).data for x in blocks])  # of each row that has any
    size = np.quantile(largest, 0.9) if len(largest) else 1  # so that a few long texts do not count
    return "none" if USUAL_SIZES[0] <= size <= USUAL_SIZES[1] else "max_abs"


def scaled(rows: SparseRows, gain: np.ndarray) -> SparseRows:
    x = rows.matrix
    values = np.clip(x.data * gain[x.indices], -FLOAT32_MAX, FLOAT32_MAX).astype(np.float32)
    return SparseRows(type(x)((values, x.indices, x.indptr), x.shape))


def with_width(x: Any, width: int) -> Any:
    """A file that does not state its width gets the model's. Later columns were never learnt."""
    if x.shape[1] == width:
        return x
    if not getattr(x, "has_open_width", False):
        raise InputError(f"x has {x.shape[1]} columns, but the model takes {width}")
    (x := x.copy()).resize(x.shape[0], width)
    return x

"""Rows that are mostly zeros: on the host, and as the operand of a product on a device."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from hebelnet.backends.lazy import Array, Shape


@dataclass(frozen=True, eq=False)
class SparseRows:
    """On the host: a SciPy CSR `matrix`, and perhaps `dense` columns that stand beside it."""

    matrix: Any
    dense: Any = None

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        from scipy.sparse import vstack

        dense = None if parts[0].dense is None else np.concatenate([part.dense for part in parts])
        return cls(vstack([part.matrix for part in parts], "csr"), dense)

    def __len__(self) -> int:
        return int(self.matrix.shape[0])

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(self.matrix[rows], None if self.dense is None else self.dense[rows])

    @property
    def shape(self) -> Shape:
        return tuple((self.matrix if self.dense is None else self.dense).shape)

    def spans(self, first: int = 0, rows: int | None = None) -> np.ndarray:
        """See `Sparse`. The entries begin at `first`, and empty rows fill up to so many `rows`."""
        edges = first + self.matrix.indptr
        spans = np.full((rows or len(self), 2), edges[-1], np.int32)
        spans[: len(self), 0], spans[: len(self), 1] = edges[:-1], edges[1:]
        return spans

    def blank(self, rows: int) -> Self:
        """So many rows of zeros."""
        matrix = type(self.matrix)((rows, self.matrix.shape[1]), dtype=self.matrix.dtype)
        return type(self)(matrix, None if self.dense is None else np.zeros((rows, self.shape[1])))


@dataclass(frozen=True, eq=False)
class Sparse:
    """On a device: (models, rows, width), which can be the left side of a `Product`.

    Row i has the entries from spans[m, i, 0] up to spans[m, i, 1] of `columns` and `values`, which
    are (models, entries, 1). It is *packed* if each row's entries follow those of the row before.
    """

    spans: Array
    columns: Array
    values: Array
    width: int
    dense: Array = None

    @property
    def arrays(self) -> tuple[Array, Array, Array]:
        return self.spans, self.columns, self.values

    @property
    def shape(self) -> Shape:
        return max(map(len, self.arrays)), self.spans.shape[1], self.width

    @property
    def mT(self) -> "Transposed":
        return Transposed(self)


@dataclass(frozen=True, eq=False)
class Transposed:
    """Of packed rows. Its product is a gradient, with zeros in all rows that the batch lacks."""

    sparse: Sparse

    @property
    def shape(self) -> Shape:
        models, rows, width = self.sparse.shape
        return models, width, rows


def sparse_layout(
    models: int, rows: int, entries: int, dtype: Any = np.float32
) -> list[tuple[Shape, Any]]:
    """The shape and type of each of a `Sparse`'s `arrays`."""
    each = models, entries, 1
    return [((models, rows, 2), np.int32), (each, np.int32), (each, dtype)]


def is_scipy(x: Any) -> bool:
    """Whether it is one of SciPy's sparse matrices. Asking does not import SciPy."""
    return hasattr(x, "tocsr")


def for_each_model(x: Any, models: int) -> Any:
    """One model's rows on a device, as the rows of so many."""
    if isinstance(x, Sparse):
        dense = None if x.dense is None else for_each_model(x.dense, models)
        return replace(x, spans=for_each_model(x.spans, models), dense=dense)
    return np.broadcast_to(x, (models, *x.shape[1:])) if models > 1 else x


def split_columns(x: Any, last: int) -> tuple[Any, Array]:
    """The rows without their last so many dense columns, and those columns."""
    if isinstance(x, Sparse | SparseRows):
        return replace(x, dense=x.dense[..., :-last]), x.dense[..., -last:]
    return x[..., :-last], x[..., -last:]

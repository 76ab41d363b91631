"""Room on a device for some rows' inputs, targets and weights."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hebelnet.backends import Array, Ops
from hebelnet.backends.sparse import Sparse, SparseRows, sparse_layout
from hebelnet.core.errors import InputError

MAX_ENTRIES = 2**31 - 1


def allocate(ops: Ops, rows: int, widths: Sequence[int], sparse_width: int, entries: int) -> Any:
    """Contiguous arrays (1, rows, width). With a `sparse_width`, the first is `Sparse`."""
    x, *rest = (ops.empty((1, 1, rows * n)).reshape(1, rows, n) if n else None for n in widths)
    return [sparse_room(ops, rows, sparse_width, entries, x) if sparse_width else x, *rest]


def sparse_room(ops: Ops, rows: int, width: int, entries: int, dense: Array) -> Sparse:
    if entries > MAX_ENTRIES:
        raise InputError(f"a device holds at most {MAX_ENTRIES:,} non-zeros; set stream to true")
    layouts = sparse_layout(1, rows, max(1, entries))
    spans, columns, values = (ops.array(np.zeros(*layout)) for layout in layouts)
    return Sparse(spans, columns, values, width, dense)


def put(copy: Callable[[Array, Array], None], out: Any, rows: Any, row: int, entry: int) -> None:
    """Rows go to their place from `row` on, and their non-zeros from `entry` on."""
    if not isinstance(out, Sparse):
        return copy(out[:, row : row + len(rows)], rows[None])
    put(copy, out.spans, rows.spans(entry), row, 0)
    if rows.matrix.nnz:
        put(copy, out.columns, rows.matrix.indices[:, None], entry, 0)
        put(copy, out.values, rows.matrix.data[:, None], entry, 0)
    if rows.dense is not None:
        put(copy, out.dense, rows.dense, row, 0)


def take(ops: Ops, x: Any, index: Array) -> Any:
    """`Ops.take_rows` for inputs. Sparse rows leave their entries where they are."""
    if not isinstance(x, Sparse):
        return ops.take_rows(x, index, operand=True)
    dense = None if x.dense is None else take(ops, x.dense, index)
    return replace(x, spans=ops.take_rows(x.spans, index), dense=dense)


def entry_counts(x: Any) -> np.ndarray:
    """For each row, the number of its non-zeros if it is sparse, and else 0."""
    return np.diff(x.matrix.indptr) if isinstance(x, SparseRows) else np.zeros(len(x), int)


def most_entries(counts: np.ndarray, rows: int) -> int:
    """In any so many rows."""
    return max(1, int(np.sort(counts)[-rows:].sum()))

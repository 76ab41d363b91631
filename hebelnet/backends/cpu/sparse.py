"""The reference's operations on sparse rows. Arguments are the `arrays` of a `Sparse`."""

from typing import Any

import numpy as np

from hebelnet.backends.lazy import Array
from hebelnet.backends.sparse import sparse_layout


def product(spans: Array, columns: Array, values: Array, b: Array) -> Array:
    from scipy.sparse import csr_array

    results = []
    for own_spans, own_columns, own_values, matrix in _by_model(spans, columns, values, b):
        edges, at = _entries(own_spans)
        entries = own_values[at, 0], own_columns[at, 0].astype(np.int32), edges
        results.append(csr_array(entries, (len(own_spans), len(matrix))) @ matrix)
    return np.stack(results)


def pack(spans: Array, columns: Array, values: Array, present: Array, room: int) -> list[Array]:
    models = _by_model(spans * (present > 0), columns, values)
    out = _zeros(len(models), spans.shape[1], room, values.dtype)
    for m, (own_spans, own_columns, own_values) in enumerate(models):
        edges, at = _entries(own_spans)
        out[0][m, :, 0], out[0][m, :, 1] = edges[:-1], edges[1:]
        out[1][m, : len(at)], out[2][m, : len(at)] = own_columns.take(at, 0), own_values.take(at, 0)
    return out


def transpose(spans: Array, columns: Array, values: Array) -> list[Array]:
    models, room = _by_model(spans.astype(np.intp), columns, values), columns.shape[1]
    index = np.full((len(models), room, 1), -1, np.int32)
    out = _zeros(len(models), room, room, values.dtype)
    for m, (own_spans, column, value) in enumerate(models):
        row = np.arange(len(own_spans), dtype=np.int32).repeat(own_spans[:, 1] - own_spans[:, 0])
        (kept,) = value[: len(row), 0].nonzero()
        # With its place in the key, no two entries tie, and the quickest sort will do.
        (keys := column[:, 0][kept].astype(np.int64) << 32 | kept).sort()
        column, order, is_edge = keys >> 32, keys & 0xFFFFFFFF, np.ones(len(keys) + 1, bool)
        is_edge[1:-1] = column[1:] != column[:-1]
        count = len(edges := is_edge.nonzero()[0]) - 1
        index[m, :count, 0] = column[edges[:-1]]
        out[0][m, :count, 0], out[0][m, :count, 1] = edges[:-1], edges[1:]
        out[1][m, : len(order), 0], out[2][m, : len(order), 0] = row[order], value[:, 0][order]
    return [index, *out]


def _by_model(*arrays: Array) -> list[list[Array]]:
    return [[x[m % len(x)] for x in arrays] for m in range(max(map(len, arrays)))]


def _entries(spans: Array) -> tuple[Array, Array]:
    """Where each row would begin, and the last end, if packed; and the entries' present places."""
    starts, stops = spans.astype(np.intp).T
    edges = np.zeros(len(spans) + 1, np.int32)
    np.cumsum(lengths := stops - starts, out=edges[1:])
    return edges, np.arange(edges[-1]) + (starts - edges[:-1]).repeat(lengths)


def _zeros(models: int, rows: int, room: int, dtype: Any) -> list[Array]:
    return [np.zeros(*layout) for layout in sparse_layout(models, rows, room, dtype)]

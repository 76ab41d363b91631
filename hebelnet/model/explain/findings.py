"""What in the data should make a reader doubt a score."""

import zlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hebelnet.data import Provider
from hebelnet.data.provider import Rows, each_block
from hebelnet.data.subset import sampled
from hebelnet.model.encoded import EncodedData
from hebelnet.model.explain.raw_rows import Column, Layout, RawRows, columns_of

MOST_ROWS, MOST_COMPARED_ROWS = 20_000, 500_000
GIVEN_AWAY = 0.9  # of the target's variance
FEWEST_ROWS = 30


class Findings(NamedTuple):
    """Each dict has a share: of the target's variance, or of the training rows."""

    leaks: dict[Column, float]
    ids: list[Column]
    left_out: list[Column]
    gaps: dict[Column, float]


def examine(data: EncodedData) -> Findings:
    """Look at a sample of the training rows."""
    layout = Layout(data.preprocessing, columns_of([data.preprocessing]))
    blocks = list(each_block(sampled(data.provider, MOST_ROWS)))
    values = dict(_values(layout, RawRows.read(data.preprocessing, blocks)))
    targets = np.concatenate([data.targets(rows)[0] for rows in blocks])
    leaks: dict[Column, float] = {}
    for task in data.output.task_parts(()):
        t = targets[:, task.targets]
        known = ~np.isnan(t).any(axis=1)
        are_codes = t.shape[1] == 1 and len(task.head.class_labels()) > 2
        for i, x in values.items() if known.sum() >= FEWEST_ROWS else ():
            if (share := _explained(x[known], t[known], are_codes)) >= GIVEN_AWAY:
                leaks[layout.columns[i]] = share
    gaps = {layout.columns[i]: float(np.isnan(x).mean()) for i, x in values.items()}
    ids = [layout.columns[i] for i, x in values.items() if _is_id(layout, i, x, len(data))]
    return Findings(leaks, ids, _left_out(layout, blocks[0]), {c: s for c, s in gaps.items() if s})


def shared_rows(data: EncodedData, others: Provider) -> int:
    """How many of the `others` have just the inputs of a training row. Many rows are sampled."""

    def hashes(rows: Provider) -> np.ndarray:
        blocks = each_block(sampled(rows, MOST_COMPARED_ROWS))
        return np.concatenate([_hashed(RawRows.read(data.preprocessing, [b])) for b in blocks])

    return int(np.isin(hashes(others), hashes(data.provider)).sum())


def _hashed(rows: RawRows) -> np.ndarray:
    texts = np.vectorize(lambda text: zlib.crc32((text or "").encode()), [float])(rows.texts)
    cells = np.nan_to_num(np.hstack([rows.numbers, rows.codes, texts]), nan=np.inf) + 0.0  # -0 is 0
    bits = cells.view(np.uint64)
    factors = np.random.default_rng(0).integers(1 << 63, size=bits.shape[1], dtype=np.uint64) | 1
    return np.asarray(((bits ^ bits >> 32) * factors).sum(axis=1))


def _values(layout: Layout, rows: RawRows) -> Iterator[tuple[int, np.ndarray]]:
    """Each column as numbers, NaN where missing: a date's day, and a category's code."""
    for column, first in zip(*np.unique(layout.of_numbers, return_index=True), strict=True):
        yield column, rows.numbers[:, first].astype(float)
    categories = layout.table.categories.values() if layout.table else ()
    for column, codes, known in zip(layout.of_codes, rows.codes.T, categories, strict=False):
        yield column, np.where((codes == 1) & (known.values[0] is None), np.nan, codes)


def _explained(x: np.ndarray, t: np.ndarray, are_codes: bool) -> float:
    """The share of the targets' variance that x tells, from how alike neighbours in x are."""
    shuffled = np.random.default_rng(0).permutation(len(x))  # or ties would keep the file's order
    t = t[shuffled[np.argsort(x[shuffled])]]
    if are_codes:
        near, far = (
            (t[1:] != t[:-1]).mean(),
            1 - ((np.bincount(t[:, 0].astype(int)) / len(t)) ** 2).sum(),
        )
    else:
        near, far = (np.diff(t, axis=0) ** 2).mean(), 2 * t.var(axis=0).mean()
    return float(1 - near / far) if far > 0 else 0.0


def _is_id(layout: Layout, column: int, x: np.ndarray, rows: int) -> bool:
    from hebelnet.data.tables.column_types import looks_like_ids  # Arrow is slow to import

    if layout.kind(column) == "category":
        return bool((x == 0).mean() > 0.5)  # the code of all values that occur once
    return layout.kind(column) == "number" and looks_like_ids(str(layout.columns[column]), x, rows)


def _left_out(layout: Layout, rows: Rows) -> list[Column]:
    """Those that preprocessing found to be empty, row numbers, or never the same twice."""
    if not layout.table:
        return []
    table = layout.table.table(rows.x)
    accounted = {
        *layout.table.find(table).values(),
        *map(table.source.find, layout.preprocessing.drop),
    }
    return [name for name in table.columns if name not in accounted]

"""Splitting rows by a column of times, so that no model is judged on its own past."""

import logging
from numbers import Integral

import numpy as np

from hebelnet.backends.arrays import as_array, as_host_array
from hebelnet.backends.sparse import is_scipy
from hebelnet.core.errors import InputError, SettingError, listing, require
from hebelnet.core.remedies import remedy
from hebelnet.data.preprocessing import Preprocessing
from hebelnet.data.provider import Name, Provider, Rows, blocks_of, each_block, is_table
from hebelnet.layers.heads.labels import is_missing

log = logging.getLogger("hebelnet")


def times_of(data: Provider, column: Name) -> np.ndarray:
    """Each row's time, from an input of dates or numbers. Rows of weight 0 may have none."""
    require(isinstance(column, str | Integral), "time", column, "a column's name or number")
    ok = data.read_groups(0, 1) is None
    require(ok, "time", column, "left out when there is a group, which would reach across times")
    return np.concatenate([_times(rows, str(column)) for rows in each_block(data, 1 << 16)])


def periods_of(data: Provider, column: Name, shares: np.ndarray) -> np.ndarray:
    """`periods` of the rows that have a target. The others, often the latest, go by their time."""
    times, counted = times_of(data, column), _has_target(data)
    found = periods(times[counted], shares)
    starts = [times[counted][found == period].min() for period in range(1, len(shares) + 1)]
    return np.searchsorted(starts, times, "right")


def periods(times: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Each row's period, from 0. They begin near these rising `shares` of the rows.

    Rows of one time stay together, and no period is empty.
    """
    values, ranks, counts = np.unique(times, return_inverse=True, return_counts=True)
    if len(values) <= len(shares):
        raise InputError(
            f"time has {len(values)} different values, too few for {len(shares) + 1} periods"
        )
    before = counts.cumsum()[:-1] / len(times)
    cuts = abs(before[:, None] - shares).argmin(axis=0) - (steps := np.arange(len(shares)))
    cuts = np.minimum(np.maximum.accumulate(np.maximum(cuts, 0)), len(before) - len(shares)) + steps
    return np.searchsorted(cuts, ranks)


def warn_of_dates(fitted: Preprocessing) -> None:
    """For a model whose held-out rows were drawn at random, or by the file's order."""
    types = fitted.table.types if fitted.table else {}
    if names := [name for name, kind in types.items() if kind == "date"]:
        log.warning(
            "%s holds dates, but held-out rows are not chosen by them; if the model is to predict "
            "later rows, its scores will flatter it unless you %s",
            listing(names[:1]),
            remedy("time", "set data.time"),
        )


def _has_target(data: Provider) -> np.ndarray:
    """True for all rows if for none, since training has the words for that."""
    found = np.zeros(len(data), bool)
    for start, stop in blocks_of(data, 1 << 16):
        for y in data.read_targets(start, stop).values():
            known = ~np.vectorize(is_missing, [bool])(y) if y.dtype == object else y == y
            found[start:stop] |= known.reshape(len(y), -1).any(axis=1)
    return found | ~found.any()


def _times(rows: Rows, name: str) -> np.ndarray:
    if not is_table(rows.x):
        x = rows.x if is_scipy(rows.x) else as_array(rows.x).reshape(len(rows.weights), -1)
        require(
            name.isdecimal() and int(name) < x.shape[1],
            "time",
            name,
            f"a number below {x.shape[1]}, as x has no names",
        )
        column = x[:, int(name) : int(name) + 1]
        times = (column.toarray() if is_scipy(x) else as_host_array(column))[:, 0].astype(float)
        if (gaps := np.isnan(times) & (rows.weights > 0)).any():
            raise InputError(f"row {rows.start + gaps.argmax()} (counting from 0) has no time")
        return np.asarray(times)
    from hebelnet.data.tables import cells, column_types, frames, table  # Arrow is slow to import

    found = frames.as_table(rows.x)
    (name,) = found.source.named_by("time", [name])
    kind = column_types.infer_type(table.whole_sample(found.format), name)
    if kind == "category":
        raise SettingError(
            f"time must be a column of dates or numbers, which {name!r} is not", "time"
        )
    times = cells.days_in(found, name) if kind == "date" else cells.numbers_in(found, name)
    if (gaps := np.isnan(times) & (rows.weights > 0)).any():
        found.refuse(name, gaps, "is no time, which each row needs to be split by it")
    return times

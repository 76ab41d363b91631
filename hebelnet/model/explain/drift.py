"""Comparing new rows with the summary of the training rows."""

import logging

import numpy as np

from hebelnet.core.notices import quiet
from hebelnet.core.spelling import name_key
from hebelnet.data import Preprocessing, Provider
from hebelnet.data.provider import each_block
from hebelnet.data.subset import sampled
from hebelnet.model.explain.effects import largest_first
from hebelnet.model.explain.raw_rows import Column, Layout, RawRows, columns_of

MOST_ROWS = 20_000
FAR, FEWEST_ROWS, NAMED = 0.15, 30, 8
log = logging.getLogger("hebelnet")


def drift(preprocessing: Preprocessing, data: Provider) -> dict[Column, float]:
    """Each column's distance from training, between 0 and 1, largest first.

    For ids it is the share that training has not seen. Free text has none.
    """
    layout = Layout(preprocessing, columns_of([preprocessing]))
    then = layout.distribution
    numbers, codes, _ = RawRows.read(preprocessing, each_block(sampled(data, MOST_ROWS)))
    preprocessing.report()
    owners, firsts = np.unique(layout.of_numbers, return_index=True)  # a date goes by its day
    categories, ids = np.hsplit(codes, [len(then.categories)])
    distances = [*then.number_distances(numbers)[firsts], *then.category_distances(categories)]
    distances += list((ids == 0).mean(axis=0))
    found = dict(sorted(zip([*owners, *layout.of_codes], distances, strict=True)))
    return largest_first({layout.columns[i]: float(distance) for i, distance in found.items()})


def warn_of_drift(preprocessing: Preprocessing, data: Provider, time: str | None) -> None:
    """Name the columns that have moved far, by more than chance would move them in so few rows."""
    if preprocessing.distribution is None or len(data) < FEWEST_ROWS:
        return
    with quiet(logging.WARNING):  # what is odd in these rows has been said
        distances = drift(preprocessing, data)
    # The column by which a run was split in time is meant to move.
    distances = {
        c: d for c, d in distances.items() if not time or name_key(str(c)) != name_key(time)
    }
    if moved := [
        f"{c!r} ({d:.2f})" for c, d in distances.items() if d > FAR + 2 / len(data) ** 0.5
    ]:
        more = f" and {len(moved) - NAMED:,} more" * (len(moved) > NAMED)
        names = ", ".join(moved[:NAMED]) + more
        log.warning(
            "these columns have moved far from the training rows (on a scale of 0 to 1): %s", names
        )

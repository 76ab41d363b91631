"""What each column does over many rows: its importance, and the partial dependence on it."""

import functools
from typing import Any

import numpy as np

from hebelnet.core.errors import InputError
from hebelnet.data import Provider
from hebelnet.data.provider import each_block
from hebelnet.data.tables.dates import DAY
from hebelnet.model.explain.perturbing import Perturber
from hebelnet.model.explain.raw_rows import Column, Layout, RawRows, find_column

GRID = 20
SHUFFLED_ROWS = 2_000  # fewer rows are shuffled several times


def importances(
    model: Perturber, data: Provider, shuffled_rows: int = SHUFFLED_ROWS
) -> dict[Column, float]:
    """The loss that shuffling each column adds (Breiman 2001), largest first."""
    blocks, encoded = list(each_block(data)), model.predictor.members[0].encoded(data)
    targets, weights = map(np.concatenate, zip(*map(encoded.targets, blocks), strict=True))
    if not weights.any():
        raise InputError("no row has both a target and a weight above 0")
    rng, copies = np.random.default_rng(0), max(1, shuffled_rows // len(data))
    own = np.tile(np.arange(len(data)), copies)
    shuffled = np.concatenate([rng.permutation(len(data)) for _ in range(copies)])
    rows, targets, weights = model.read(blocks), targets[own], weights[own]

    def loss(column: int) -> float:
        mask = np.arange(len(model.columns))[None] == column
        mixed = model.changed(
            lambda layout, x: layout.mixed(mask, x.take(shuffled), x.take(own)), rows
        )
        return model.head.mean_loss(model.outputs(mixed), targets, weights)

    unshuffled = loss(-1)
    return largest_first({name: loss(i) - unshuffled for i, name in enumerate(model.columns)})


def partial_dependence(
    model: Perturber, data: Provider, name: object
) -> tuple[np.ndarray, np.ndarray]:
    """Values of a column, and the rows' mean response if all had that value (Friedman 2001)."""
    column, blocks = find_column(model.columns, name), list(each_block(data))
    rows, weights = model.read(blocks), np.concatenate([block.weights for block in blocks])
    i, layout = next((i, each) for i, each in model.layouts.items() if each.kind(column))
    if (kind := layout.kind(column)) in ("id", "text"):
        raise InputError(f"column {name!r} has the type {kind}, whose values make no curve")
    if not len(grid := _grid(layout, rows[i], column)):
        raise InputError(f"column {name!r} has no value in these rows that the model knows")
    changes = (functools.partial(Layout.with_value, column=column, value=value) for value in grid)
    means = np.array(
        [np.average(model.responses(model.changed(c, rows)), 0, weights) for c in changes]
    )
    if layout.kind(column) == "date":
        grid = np.round(grid * DAY).astype("datetime64[s]")
    return grid, means[:, 0] if means.shape[1] == 1 else means


def _grid(layout: Layout, rows: RawRows, column: int) -> np.ndarray:
    """The commonest categories, or else values that occur, from all over their range."""
    if layout.table and layout.kind(column) == "category":
        known: list[Any] = layout.table.categories[str(layout.columns[column])].values
        counts = np.bincount(rows.codes[:, layout.of_codes == column][:, 0], minlength=2)[1:]
        common = np.argsort(-counts, kind="stable")[: min(GRID, np.count_nonzero(counts))]
        return np.array([known[code] for code in sorted(common)], object)
    x = rows.numbers[:, layout.of_numbers == column][:, 0].astype(float)
    if len(values := np.unique(x := x[~np.isnan(x)])) <= GRID:
        return values
    return np.unique(np.quantile(x, np.linspace(0.02, 0.98, GRID), method="nearest"))


def largest_first(found: dict[Column, float]) -> dict[Column, float]:
    return dict(sorted(found.items(), key=lambda item: -item[1]))

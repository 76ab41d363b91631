"""The cards on the columns that matter: their importances, and the effects of the first few."""

import itertools
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from hebelnet.core.errors import InputError
from hebelnet.data import Provider
from hebelnet.data.subset import sampled
from hebelnet.model.explain import effects
from hebelnet.model.explain.perturbing import Perturber
from hebelnet.model.explain.raw_rows import Column
from hebelnet.model.neural_net import NeuralNet
from hebelnet.report.chart import Axis, Chart
from hebelnet.report.markup import (
    Html,
    bar,
    card,
    label,
    number,
    percent,
    table,
)

LISTED, DRAWN, MOST_CLASSES = 12, 4, 3
WORK = 2e10  # weights times rows that are run for the importances
FEWEST_ROWS, MOST_ROWS, EFFECT_ROWS = 200, 2_000, 200
SECONDS_IN_YEAR = 365.2425 * 86400
COLOURS = "first", "second", "muted"


def column_cards(model: NeuralNet, unseen: Provider, device: str | None) -> Iterator[Html]:
    weights = model.weights_in_use()
    with model.perturbed(unseen, device) as perturber:
        most = int(np.clip(WORK / (weights * len(perturber.columns)), FEWEST_ROWS, MOST_ROWS))
        try:
            found = effects.importances(perturber, rows := sampled(unseen, most), most)
        except InputError:  # none of the rows drawn has a target, or a shuffled one overflows
            return
        listed, largest = dict(itertools.islice(found.items(), LISTED)), max(*found.values(), 1e-30)
        lines = [
            [label(c), number(loss, 3), bar(max(loss, 0) / largest)] for c, loss in listed.items()
        ]
        note = f"The loss that shuffling a column adds, on {len(rows):,} rows"
        note += f"; {len(listed)} of {len(found)} columns" * (len(listed) < len(found))
        yield card(
            "Importance", note, table(["column", "added loss", ""], lines, text=[0, 2]), size="tall"
        )
        rows = sampled(rows, EFFECT_ROWS)
        for column in [c for c, loss in listed.items() if loss > largest / 100][:DRAWN]:
            with suppress(InputError):  # these rows may have no value of it
                yield _effect(perturber, rows, column)


def _effect(model: Perturber, rows: Provider, column: Column) -> Html:
    grid, means = effects.partial_dependence(model, rows, column)
    means, names = means.reshape(len(grid), -1), model.response_names()
    are_chances, are_categories = bool(model.head.class_labels()), grid.dtype == object
    moved = np.argsort(-np.ptp(means, axis=0), kind="stable")[
        : 1 if are_categories else MOST_CLASSES
    ]
    what = "probability" if are_chances else "prediction"
    is_named = len(moved) == 1 and (are_chances or len(names) > 1)
    note = [
        f"The mean {what}",
        [" of ", label(names[moved[0]])] * is_named,
        " if all rows had each value",
    ]
    if are_categories:
        return card(str(column)[:80], note, _by_category(grid, means[:, moved[0]], what))
    is_date = grid.dtype.kind == "M"
    x = 1970 + grid.astype(float) / SECONDS_IN_YEAR if is_date else grid
    across = Axis.around("year" if is_date else "value", x, margin=0.02)
    chart = Chart(across, Axis.around(what, means[:, moved], kind="share" * are_chances))
    for k, colour in zip(moved, COLOURS, strict=False):
        chart.line(x, means[:, k], colour, names[k][:24] * (len(moved) > 1))
        chart.dots(x, means[:, k], colour, radius=2.5)
    return card(str(column)[:80], note, chart.draw())


def _by_category(values: np.ndarray, y: np.ndarray, what: str) -> Html:
    """Of many, the four highest and the four lowest."""
    order, low = np.argsort(-y), min(y.min(), 0)
    shown = percent if what == "probability" else number
    lines = [
        [
            label("(missing)" if values[i] is None else values[i]),
            shown(y[i]),
            bar((y[i] - low) / (y.max() - low or 1)),
        ]
        for i in (order if len(order) <= 8 else [*order[:4], *order[-4:]])
    ]
    return table(["value", what, ""], lines, text=[0, 2])

"""The rows with the highest loss: as pictures for images, and else with their first columns."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hebelnet.backends.arrays import as_host_array
from hebelnet.backends.sparse import is_scipy
from hebelnet.data.provider import is_table, read_rows
from hebelnet.model.encoded import EncodedData
from hebelnet.report.heads import view_of
from hebelnet.report.markup import Html, card, label, number, table, tag
from hebelnet.report.pictures import as_images, png_address
from hebelnet.report.tasks import Task

PICTURES, LINES, MOST_COLUMNS = 24, 8, 16


def worst_rows(task: Task, data: EncodedData) -> Html:
    losses = task.head.row_losses(task.z, task.targets) @ task.head.task_weights
    order = np.argsort(-losses, kind="stable")[:PICTURES]
    task = replace(task, rows=task.rows[order], z=task.z[order], targets=task.targets[order])
    verdicts = view_of(task.head).verdicts(task)

    def read(count: int) -> list[Any]:
        return [read_rows(data.provider, row, row + 1).x for row in task.rows[:count].tolist()]

    if is_table(read(1)[0]):
        names, cells = _table_cells(read(LINES), task.rows)
    else:
        shown = (r[:, :MOST_COLUMNS].toarray() if is_scipy(r) else r for r in read(PICTURES))
        x = np.concatenate([as_host_array(row) for row in shown])
        if (images := as_images(x, data.preprocessing.scale == "pixels")) is not None:
            return _gallery(images, task.rows, verdicts)
        x = x.reshape(len(x), -1)[:LINES, :MOST_COLUMNS]
        names = ["row", *(f"x[{i}]" for i in range(x.shape[1]))]
        cells = [[i + 1, *map(_cell, row.tolist())] for i, row in zip(task.rows, x, strict=False)]
    rows = [
        [place, tag("span.true", true), tag("span.said", said), number(loss, 3), *rest]
        for (place, *rest), (true, said), loss in zip(cells, verdicts, losses[order], strict=False)
    ]
    listed = table([names[0], "true", "predicted", "loss", *names[1:]], rows, text=[0, 1, 2])
    return card("Worst examples", "The highest losses; rows count from 1", listed, size="full")


def _gallery(images: np.ndarray, rows: np.ndarray, verdicts: Sequence[tuple[Html, Html]]) -> Html:
    each = [
        tag(
            "div",
            tag("img", src=png_address(image), alt=f"row {row + 1}", title=f"row {row + 1}"),
            tag("span.true", true),
            tag("span.said", said),
        )
        for image, row, (true, said) in zip(images, rows, verdicts, strict=True)
    ]
    key = [tag("span.true", "true"), " above ", tag("span.said", "predicted")]
    note = ["The images with the highest loss, with ", key]
    return card("Worst examples", note, tag("div.gallery", each), size="full")


def _table_cells(rows: Sequence[Any], places: np.ndarray) -> tuple[list[Any], list[list[Any]]]:
    """The heading, and for each row its number in the file and its cells as they were written."""
    from hebelnet.data.readers.arrow_types import as_python  # here, since Arrow is slow to import
    from hebelnet.data.tables.frames import as_table

    names, cells = as_table(rows[0]).columns[:MOST_COLUMNS], []
    for row, place in zip(rows, places, strict=False):
        one = as_table(row)
        values = [as_python(one.column(name)[:1])[0] for name in names]
        texts = [number(v, 6) if isinstance(v, float) else v for v in values]
        place = one.rows[0] if one is row else place  # a held-out row knows where it came from
        cells.append([place + 1, *(None if text is None else label(text) for text in texts)])
    return ["row", *map(label, names)], cells


def _cell(value: object) -> object:
    """An array's cell for the page. It may hold text, if the model was trained on a table."""
    return number(value) if isinstance(value, int | float | None) else label(value)

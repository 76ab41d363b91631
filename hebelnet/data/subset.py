"""Some of another provider's rows."""

from typing import Any

import numpy as np

from hebelnet.backends.arrays import as_array
from hebelnet.backends.sparse import SparseRows, is_scipy
from hebelnet.core.errors import InputError
from hebelnet.data import old_splits
from hebelnet.data.provider import Provider, blocks_of, is_table, read_rows, read_weights

STRIDE = 1 << 12


class Subset(Provider):
    """The rows for which `chosen` is true. A byte for each row is all that it holds.

    `read` reads all of the parent's rows from the first to the last that it is asked for.
    """

    _thread_safe = True  # only the parent's reads must take turns
    origin: tuple[Any, ...] = ()  # which part of `hold_out` it is, and that call's arguments

    def __init__(self, parent: Provider, chosen: np.ndarray) -> None:
        self.parent, self.chosen = parent, chosen
        self._configure(parent.batch_size, parent.shuffle, parent.stream)
        counts = [np.count_nonzero(chosen[i : i + STRIDE]) for i in range(0, len(chosen), STRIDE)]
        self.before = np.cumsum([0, *counts])  # how many are chosen before each stride

    def __len__(self) -> int:
        return int(self.before[-1])

    def read(self, start: int, stop: int) -> tuple[Any, ...]:
        first, end, index = self._locate(start, stop)
        _, x, y, weights = read_rows(self.parent, first, end)
        if not (is_table(x) or is_scipy(x) or isinstance(x, SparseRows)):
            _require_finite(x := as_array(x), first, index)
        if len(index) == end - first:
            return x, y, weights
        if is_table(x):
            from hebelnet.data.tables.frames import as_table

            x = as_table(x)[index]
        else:
            x = x[index]
        return x, {name: values[index] for name, values in y.items()}, weights[index]

    def blocks(self, rows: int) -> list[tuple[int, int]]:
        """What is chosen of each of the parent's blocks."""
        counts = [np.count_nonzero(self.chosen[a:b]) for a, b in blocks_of(self.parent, rows)]
        ends = np.cumsum(counts).tolist()
        return [(int(end - n), end) for n, end in zip(counts, ends, strict=True) if n]

    def read_targets(self, start: int, stop: int) -> dict[str, np.ndarray]:
        first, end, index = self._locate(start, stop)
        return {name: y[index] for name, y in self.parent.read_targets(first, end).items()}

    def read_groups(self, start: int, stop: int) -> np.ndarray | None:
        first, end, index = self._locate(start, stop)
        groups = self.parent.read_groups(first, end)
        return None if groups is None else groups[index]

    def _read_weights(self, start: int, stop: int) -> np.ndarray | None:
        first, end, index = self._locate(start, stop)
        weights = read_weights(self.parent, first, end)
        return None if weights is None else weights[index]

    def _locate(self, start: int, stop: int) -> tuple[int, int, np.ndarray]:
        """The parent's range that holds these rows, and their places within it."""
        low = int(np.searchsorted(self.before, start, "right")) - 1
        high = int(np.searchsorted(self.before, stop))
        rows = low * STRIDE + np.flatnonzero(self.chosen[low * STRIDE : high * STRIDE])
        rows = rows[start - self.before[low] : stop - self.before[low]]
        return (int(rows[0]), int(rows[-1]) + 1, rows - rows[0]) if len(rows) else (0, 0, rows)


def weighted_rows(data: Provider) -> Provider:
    """The provider without its rows of weight 0, which count as absent; itself if it has none."""
    if not len(data) or read_weights(data, 0, 1) is None or old_splits.in_force():
        return data
    chosen = np.ones(len(data), bool)
    for start, stop in blocks_of(data, 1 << 16):
        weights = read_weights(data, start, stop)
        if weights is not None and len(weights) == stop - start:  # or else `read_rows` objects
            chosen[start:stop] = weights > 0
    return data if chosen.all() or not chosen.any() else Subset(data, chosen)


def _require_finite(x: Any, start: int, index: np.ndarray) -> None:
    """Preprocessing would refuse it too, but by a row number that counts only the chosen rows."""
    if x.dtype.kind == "f" and (infinite := np.isinf(x)).any():
        for row, column in np.argwhere(infinite.reshape(len(x), -1)[index])[:1].tolist():
            raise InputError(f"x must be finite, but x[{start + index[row]}, {column}] is infinite")


def sampled(data: Provider, most: int) -> Provider:
    """The rows whose weight is above 0, or `most` of those drawn at random, always the same."""
    if len(data := weighted_rows(data)) <= most:
        return data
    chosen = np.zeros(len(data), bool)
    chosen[np.random.default_rng(0).choice(len(data), most, replace=False)] = True
    return Subset(data, chosen)

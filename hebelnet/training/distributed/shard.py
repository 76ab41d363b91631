"""One rank's part of the training rows."""

from itertools import pairwise
from typing import Any

import numpy as np

from hebelnet.backends.arrays import as_array
from hebelnet.backends.sparse import SparseRows, is_scipy
from hebelnet.core.errors import InputError
from hebelnet.data.provider import Provider, blocks_of, is_table, read_rows


class Shard(Provider):
    """A run of the rows if they are shuffled; otherwise the rank's slice of each batch in turn.

    All ranks must take the same steps, so a shard that comes out short repeats some of its rows
    with weight 0.
    """

    def __init__(self, parent: Provider, rank: int, size: int) -> None:
        self.parent, self.rank, self.size = parent, rank, size
        self.whole_batch = min(parent.batch_size, len(parent))
        if self.whole_batch < size:
            raise InputError(f"a batch of {self.whole_batch} rows is too small for {size} ranks")
        self._configure(-(-self.whole_batch // size), parent.shuffle, parent.stream)
        self.first, self.end = (len(parent) * r // size for r in (rank, rank + 1))

    def __len__(self) -> int:
        batches, rest = divmod(len(self.parent), self.whole_batch)
        return batches * self.batch_size + -(-rest // self.size)

    def read(self, start: int, stop: int) -> tuple[Any, ...]:
        rows, present = self._locate(np.arange(start, stop))
        edges = [0, *np.flatnonzero(np.diff(rows) != 1) + 1, len(rows)]
        runs = [(int(rows[a]), int(rows[b - 1]) + 1) for a, b in pairwise(edges) if a < b]
        _, x, y, weights = zip(
            *(read_rows(self.parent, *run) for run in runs or [(0, 0)]), strict=True
        )
        targets = {name: np.concatenate([part[name] for part in y]) for name in y[0]}
        return _joined(x), targets, np.concatenate(weights) * present

    def blocks(self, rows: int) -> list[tuple[int, int]]:
        """A run keeps the grain of the parent's storage."""
        if not self.shuffle:
            return super().blocks(rows)
        cuts = [stop - self.first for _, stop in blocks_of(self.parent, rows)]
        length = self.end - self.first
        spare = range(length, len(self), rows)
        return list(pairwise([0, *(cut for cut in cuts if 0 < cut < length), *spare, len(self)]))

    def _locate(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The parent's rows at these places, and whether each counts."""
        if self.shuffle:
            length = self.end - self.first
            return self.first + places % length, places < length
        batch, place = np.divmod(places, self.batch_size)
        start = batch * self.whole_batch
        rows = np.minimum(self.whole_batch, len(self.parent) - start)
        first, end = (rows * r // self.size for r in (self.rank, self.rank + 1))
        present = place < end - first
        return np.where(
            present, start + first + place, self.whole_batch * self.rank // self.size
        ), present


def _joined(parts: tuple[Any, ...]) -> Any:
    if len(parts) == 1:
        return parts[0]
    if is_scipy(parts[0]):
        return SparseRows.joined([SparseRows(part) for part in parts]).matrix
    if not is_table(parts[0]):
        return np.concatenate([as_array(part) for part in parts])
    from hebelnet.data.tables.frames import as_table  # here, since Arrow is slow to import
    from hebelnet.data.tables.table import joined

    return joined([as_table(part) for part in parts])

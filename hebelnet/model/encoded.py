"""A provider's rows as the numbers that one model works with."""

import functools
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from hebelnet.backends import Array
from hebelnet.backends.arrays import joined_rows
from hebelnet.backends.sparse import SparseRows
from hebelnet.core.errors import InputError, listing
from hebelnet.data import Preprocessing, Provider
from hebelnet.data.preprocessing.distribution import MOST_COLUMNS
from hebelnet.data.preprocessing.sparse import is_wide
from hebelnet.data.provider import (
    UNNAMED_TARGET,
    Rows,
    blocks_of,
    each_block,
    read_rows,
    require_rows,
)
from hebelnet.data.subset import Subset
from hebelnet.layers.heads.output import OutputLayer, Targets

SAMPLE_ROWS, SAMPLE_BLOCK_BYTES = 1024, 1 << 24
TYPICAL_ROWS = 256
log = logging.getLogger("hebelnet")


class Encoded(NamedTuple):
    x: Array
    targets: np.ndarray
    weights: np.ndarray  # (rows, tasks): the row's weight times its class's; 0 without a target
    row_weights: np.ndarray


@dataclass
class EncodedData:
    provider: Provider
    preprocessing: Preprocessing
    output: OutputLayer
    target_names: Sequence[str]
    takes_sparse: bool = True  # whether the model's first layer does

    def __len__(self) -> int:
        return len(self.provider)

    def inputs(self, rows: Rows) -> Array:
        x = self.preprocessing.encode(rows.x, rows.start)
        require_rows(x, rows)
        must_be_dense = isinstance(x, SparseRows) and x.dense is None and not self.takes_sparse
        return x.matrix.toarray() if must_be_dense else x

    def targets(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """The targets and their weights."""
        y = self.preprocessing.targets(rows)
        targets, weights = self.output.encode(self._in_training_order(y))
        return targets, weights * rows.weights[:, None]

    def all_targets(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The targets of all rows, their weights, and the rows' own weights."""
        parts = [(*self.targets(rows), rows.weights) for rows in each_block(self.provider)]
        targets, weights, row_weights = map(np.concatenate, zip(*parts, strict=True))
        return targets, weights, row_weights

    def encode(self, rows: Rows) -> Encoded:
        return Encoded(self.inputs(rows), *self.targets(rows), rows.weights)

    def read(self, start: int, stop: int) -> Encoded:
        return self.encode(read_rows(self.provider, start, stop))

    @functools.cached_property
    def widths(self) -> tuple[int, ...]:
        """Those of the dense inputs, the targets and their weights."""
        x, targets, weights, _ = self._first
        is_all_sparse = isinstance(x, SparseRows) and x.dense is None
        return 0 if is_all_sparse else x.shape[1], targets.shape[1], weights.shape[1]

    @property
    def sparse_width(self) -> int:
        return int(x.matrix.shape[1]) if isinstance(x := self._first.x, SparseRows) else 0

    @property
    def row_bytes(self) -> int:
        return self._input_bytes + 4 * sum(self.widths[1:])

    def warn_if_made_dense(self) -> None:
        is_kept = self.takes_sparse and self.preprocessing.keeps_sparse
        may_be_wide = self.preprocessing.raw_width > MOST_COLUMNS and not is_kept
        if may_be_wide and is_wide(read_rows(self.provider, 0, 1).x):
            log.warning(
                "the sparse rows are made dense, which is slow; to keep them sparse, begin with a "
                "hidden layer, scale by max_abs or none, and leave out whitening, "
                "offset and monotone"
            )

    def blocks(self, size: int) -> list[tuple[int, int]]:
        """Ranges of rows whose inputs take about `size` bytes."""
        return blocks_of(self.provider, max(1, size // self._input_bytes))

    @functools.cached_property
    def _first(self) -> Encoded:
        return self.read(0, 1)

    @functools.cached_property
    def _input_bytes(self) -> int:
        """Of a row. For sparse ones, the first few stand for all."""
        if not self.sparse_width:
            return 4 * self.preprocessing.width
        x = self.read(0, min(len(self), TYPICAL_ROWS)).x
        return int(4 * self.widths[0] + 8 + 8 * x.matrix.nnz // len(x))

    def sample(self, seed: int) -> Encoded:
        """Up to 1,024 rows, drawn at random from all, on the host."""
        rng, chosen = np.random.default_rng(seed), np.zeros(len(self), bool)
        chosen[rng.choice(len(self), min(len(self), SAMPLE_ROWS), replace=False)] = True
        some = replace(self, provider=Subset(self.provider, chosen))
        parts = [some.read(*block) for block in some.blocks(SAMPLE_BLOCK_BYTES)]
        columns = map(joined_rows, zip(*parts, strict=True))
        order = rng.permutation(len(some))
        return Encoded(*(column[order] for column in columns))

    def _in_training_order(self, y: Targets) -> Targets:
        """Named targets match by name; unnamed ones, and a single one, by position."""
        names = self.target_names
        if not y:
            raise InputError(f"there are no targets to compare with ({listing(names)} in training)")
        if all(name in y for name in names):
            return {name: y[name] for name in names}
        columns = list(y.values())
        if len(columns) == 1 < len(names) and columns[0].ndim == 2:
            columns = list(columns[0].T)
        if _unnamed(names) and len(names) == 1 < len(columns):
            return {names[0]: np.column_stack(columns)}
        if len(columns) == len(names) and (len(y) == 1 or _unnamed(names) or _unnamed(list(y))):
            return dict(zip(names, columns, strict=True))
        raise InputError(f"the model's targets are {listing(names)}, but these are {listing(y)}")


def _unnamed(names: Sequence[str]) -> bool:
    return list(names) in ([UNNAMED_TARGET], [str(i) for i in range(len(names))])

"""The interface between a model and its data."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from hebelnet.backends.arrays import as_host_array
from hebelnet.errors import InputError

UNNAMED_TARGET = "target"


class Provider(ABC):
    """Rows that can be read by range. Batching, shuffling and the device are not its concern.

    Training keeps all rows on the device if they fit, and else reads them again each epoch, block
    by block, from a second thread. `stream` forces one or the other.
    """

    batch_size: int = 100
    shuffle: bool = True
    stream: bool | None = None

    in_memory: bool = False
    """Whether reading all rows at once takes no new memory."""

    @abstractmethod
    def __len__(self) -> int:
        """The number of rows."""

    @abstractmethod
    def read(self, start: int, stop: int) -> tuple[Any, ...]:
        """(x, y) or (x, y, weights) for the rows start to stop - 1; the same on every call.

        y is an array, a dict of arrays by target name, or None.
        """

    def blocks(self, rows: int) -> list[tuple[int, int]]:
        """Ranges (start, stop) that cover all rows in order and are cheap to read.

        About `rows` each, unless the storage has a grain of its own.
        """
        return [(start, min(start + rows, len(self))) for start in range(0, len(self), rows)]


class Rows(NamedTuple):
    """What a provider read, checked, with targets and weights as NumPy arrays."""

    start: int
    x: Any
    y: dict[str, np.ndarray]
    weights: np.ndarray


def read_rows(provider: Provider, start: int, stop: int) -> Rows:
    x, y, weights = (*provider.read(start, stop), None)[:3]
    named = {} if y is None else y if isinstance(y, Mapping) else {UNNAMED_TARGET: y}
    targets = {str(name): as_host_array(values) for name, values in named.items()}
    weights = np.ones(stop - start) if weights is None else _checked_weights(weights, start)
    for name, values in {**targets, "weights": weights}.items():
        if values.ndim not in (1, 2) or len(values) != stop - start:
            raise InputError(
                f"{name} has shape {values.shape} for {stop - start} rows; it must have one "
                "value, or one row of values, for each"
            )
    return Rows(start, x, targets, weights)


def each_block(provider: Provider, rows: int = 1 << 13) -> Iterator[Rows]:
    """One pass over all rows, in order, with little in memory at a time."""
    for start, stop in provider.blocks(rows):
        yield read_rows(provider, start, stop)


def _checked_weights(values: Any, start: int) -> np.ndarray:
    try:
        weights = as_host_array(values).astype(float).ravel()
    except (TypeError, ValueError) as error:
        raise InputError(f"row weights must be numbers ({error})") from error
    if (bad := np.flatnonzero(~np.isfinite(weights) | (weights < 0))).size:
        row, weight = start + bad[0], weights[bad[0]]
        raise InputError(f"row weights must be finite and 0 or more, but row {row} has {weight}")
    return weights

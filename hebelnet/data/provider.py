"""The interface between a model and its data."""

import math
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np

from hebelnet.backends.arrays import as_host_array
from hebelnet.backends.sparse import is_scipy
from hebelnet.core.errors import InputError, require_count, require_flag

UNNAMED_TARGET = "target"
FLOAT32_MAX = float(np.finfo(np.float32).max)  # the largest size of any input
MAX_BLOCK_BYTES = 1 << 25
SAMPLE_ROWS, SAMPLE_CELLS = 100_000, 1 << 22
Name = str | int
# By id, since a provider that held its own lock could not be copied or pickled.
_locks: dict[int, AbstractContextManager[object]] = {}


class Provider(ABC):
    """Rows that can be read by range. Batching, shuffling and the device are not its concern.

    Training keeps all rows on the device if they fit, and else reads them again each epoch, block
    by block, from other threads, but never from two at once. `stream` forces one or the other.
    """

    batch_size: int = 100
    shuffle: bool = True
    stream: bool | None = None

    in_memory: bool = False
    """Whether reading all rows at once takes no new memory."""

    _thread_safe = False

    @abstractmethod
    def __len__(self) -> int:
        """The number of rows."""

    @abstractmethod
    def read(self, start: int, stop: int) -> tuple[Any, ...]:
        """(x, y) or (x, y, weights) for the rows start to stop - 1; the same on every call.

        y is an array, a dict of arrays by target name, or None. A later call must not overwrite
        the arrays, which may still be in use.
        """

    def blocks(self, rows: int) -> list[tuple[int, int]]:
        """Ranges (start, stop) that cover all rows in order and are cheap to read.

        About `rows` each, unless the storage has a grain of its own.
        """
        return even_blocks(len(self), rows)

    def read_targets(self, start: int, stop: int) -> dict[str, np.ndarray]:
        """Just the targets, by name. Worth overriding where that is cheaper than `read`."""
        return read_rows(self, start, stop).y

    def read_groups(self, start: int, stop: int) -> np.ndarray | None:
        """For each row, a label that it shares with those it must not be split from."""
        return None

    def _read_weights(self, start: int, stop: int) -> Any:
        """Just the weights, or None. The built-in providers can tell without reading the rest."""
        return (*self.read(start, stop), None)[2]

    def _configure(self, batch_size: int, shuffle: bool, stream: bool | None) -> None:
        require_count("batch_size", batch_size)
        require_flag("shuffle", shuffle)
        require_flag("stream", False if stream is None else stream)
        self.batch_size, self.shuffle, self.stream = batch_size, shuffle, stream


class Rows(NamedTuple):
    """What a provider read, checked, with targets and weights as NumPy arrays."""

    start: int
    x: Any
    y: dict[str, np.ndarray]
    weights: np.ndarray


def read_rows(provider: Provider, start: int, stop: int) -> Rows:
    with nullcontext() if provider._thread_safe else _lock_of(provider):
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


def require_rows(x: Any, rows: Rows) -> None:
    if len(x) != len(rows.weights):
        raise InputError(f"the provider gave {len(x)} rows when asked for {len(rows.weights)}")


def read_weights(provider: Provider, start: int, stop: int) -> np.ndarray | None:
    """The rows' weights, checked, or None if the provider has none."""
    with nullcontext() if provider._thread_safe else _lock_of(provider):
        weights = provider._read_weights(start, stop)
    return None if weights is None else _checked_weights(weights, start)


def blocks_of(provider: Provider, rows: int) -> list[tuple[int, int]]:
    """`provider.blocks`, checked."""
    blocks, end = list(provider.blocks(rows)), 0
    for start, stop in [*blocks, (len(provider), len(provider))]:
        if start != end or stop < start:
            raise InputError(
                f"the provider's blocks must cover its {len(provider):,} rows once and in order, "
                f"but they do not go on from row {end:,}"
            )
        end = stop
    return blocks


def each_block(provider: Provider, rows: int = 1 << 13) -> Iterator[Rows]:
    """One pass over all rows, in order, with little in memory at a time."""
    for start, stop in blocks_of(provider, rows):
        yield read_rows(provider, start, stop)


def sample_of(
    provider: Provider, width: int, brief: bool = False
) -> Iterator[tuple[Rows, np.ndarray]]:
    """Blocks from all over the data, and which of their rows to take: all, if there are few.

    A `brief` sample is an eighth as large, and reads far less.
    """
    blocks = blocks_of(provider, dense_block(width, 1 << (7 if brief else 11)))
    blocks = blocks[:: -(-len(blocks) // (32 if brief else 64))]
    wanted = min(SAMPLE_ROWS, 100 + SAMPLE_CELLS // max(1, width)) // (8 if brief else 1)
    share = wanted / sum(stop - start for start, stop in blocks)
    rng = np.random.default_rng(0)  # not every nth row, which could fall in step with the data
    for start, stop in blocks:
        some = rng.permutation(stop - start)[: math.ceil(share * (stop - start))]
        yield read_rows(provider, start, stop), np.sort(some)


def even_blocks(total: int, rows: int, row_bytes: int = 1) -> list[tuple[int, int]]:
    """Ranges of `rows` rows, or of fewer if rows are so wide that those would fill the memory."""
    rows = max(1, min(rows, MAX_BLOCK_BYTES // max(1, row_bytes)))
    return [(start, min(start + rows, total)) for start in range(0, total, rows)]


def row_bytes(x: Any) -> int:
    """Of an array's row, at four bytes a number or more; for a sparse one, on average."""
    if is_scipy(x):
        return int(8 * x.nnz // max(1, x.shape[0]))
    return math.prod(x.shape[1:]) * max(4, int(x.dtype.itemsize))


def dense_block(width: int, most: int = 1 << 13) -> int:
    """The rows that a block may have if it is to be made dense."""
    return max(1, min(most, MAX_BLOCK_BYTES // (4 * max(1, width))))


def is_table(x: Any) -> bool:
    """Whether x has named columns. Asking imports none of the libraries that make such things."""
    if isinstance(x, np.ndarray):
        return x.dtype.names is not None
    if is_scipy(x):  # one kind of which is a dict
        return False
    return isinstance(x, Mapping) or hasattr(x, "columns") or as_records(x) is not None


def as_records(x: Any) -> list[Mapping[Any, Any]] | None:
    """The rows of x if it is a record (a dict of single values) or a list of them; else None."""
    if isinstance(x, list | tuple):
        return list(x) if x and all(isinstance(row, Mapping) for row in x) else None
    return (
        [x]
        if isinstance(x, Mapping) and not is_scipy(x) and any(map(is_single, x.values()))
        else None
    )


def is_single(value: Any) -> bool:
    """Whether this is one value, and not a column of them."""
    if isinstance(value, str | bytes) or getattr(value, "ndim", 1) == 0:
        return True
    return not hasattr(value, "__len__") and not hasattr(value, "__next__")


def as_names(names: Name | Sequence[Name] | None) -> list[str]:
    """None, one or several names of columns, as texts."""
    listed = () if names is None else [names] if isinstance(names, Name) else names
    return [str(name) for name in listed]


def _lock_of(provider: Provider) -> AbstractContextManager[object]:
    """Threads take turns, so that a provider need not be safe for them."""
    if id(provider) not in _locks:
        weakref.finalize(provider, _locks.pop, id(provider), None)
    return _locks.setdefault(id(provider), threading.RLock())


def _checked_weights(values: Any, start: int) -> np.ndarray:
    try:
        weights = as_host_array(values).astype(float).ravel()
    except (TypeError, ValueError) as error:
        raise InputError(f"row weights must be numbers ({error})") from error
    if (bad := np.flatnonzero(~np.isfinite(weights) | (weights < 0))).size:
        row, weight = start + bad[0], weights[bad[0]]
        raise InputError(f"row weights must be finite and 0 or more, but row {row} has {weight}")
    return weights

"""Getting the training rows onto the device: all at once, or a chunk at a time."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from hebelnet.backends import Array, Ops
from hebelnet.backends.arrays import on_gpu
from hebelnet.core.errors import InputError
from hebelnet.core.fingerprint import fingerprint
from hebelnet.layers.dense import DEFAULTS
from hebelnet.model.encoded import EncodedData
from hebelnet.training.feed.device_rows import allocate, entry_counts, most_entries, put

ALWAYS_RESIDENT_BYTES = 1 << 25  # for less, the free memory is not even looked up
HOST_RESIDENT_BYTES = 1 << 30  # more than this is not copied from a disk into host memory
LOAD_BYTES = 1 << 23  # encoded at a time


class Span(NamedTuple):
    """Rows that are on the device, and the steps of an epoch that train on them."""

    first_step: int
    steps: int
    first_row: np.ndarray  # for each member
    rows: np.ndarray  # for each member


class Feed(ABC):
    """`x`, `targets` and `weights` are (1, rows, columns) on the device, and never move."""

    x: Array
    targets: Array
    weights: Array
    batch_entries = 0  # if x is sparse, the most non-zeros that a batch can have

    def __init__(self, data: Sequence[EncodedData]) -> None:
        self.rows = np.array([len(member) for member in data])
        self.shuffle = np.array([member.provider.shuffle for member in data])
        self.nominal_batch_size = data[0].provider.batch_size
        self.batch_size = int(min(self.nominal_batch_size, self.rows.max()))
        self.steps_per_epoch = -(-self.rows // self.batch_size)

    @abstractmethod
    def span_lengths(self) -> set[int]:
        """The values that a span's `steps` can have."""

    @abstractmethod
    def span(self, epoch: int, step: int) -> Span:
        """The span with that step in it. The device must be done with the one before."""

    def close(self) -> None:  # noqa: B027
        """Stop any work in the background."""


class ResidentFeed(Feed):
    """All rows stay on the device. Members with the same data share one copy of it."""

    def __init__(self, data: Sequence[EncodedData], ops: Ops) -> None:
        super().__init__(data)
        distinct, places = deduplicated(data)
        self.first_rows = np.cumsum([0, *map(len, distinct)])[places]
        only = distinct[0] if len(distinct) == 1 and distinct[0].provider.in_memory else None
        if len({bool(member.sparse_width) for member in distinct}) > 1:
            raise InputError("models trained together need sparse rows for all, or for none")
        if only and not only.sparse_width and (ops.device == "cpu" or on_gpu(only.read(0, 1).x)):
            whole = only.read(0, len(only))  # on the device already, and as a rule not copied
            self.x, self.targets, self.weights = (ops.array(part)[None] for part in whole[:3])
        else:
            if len({member.widths[1] for member in distinct}) > 1:
                raise InputError(
                    "models trained together need targets of one form: labels for all, or rows "
                    "of probabilities for all"
                )
            self._load(distinct, ops)

    def _load(self, data: Sequence[EncodedData], ops: Ops) -> None:
        blocks: Iterable[tuple[int, Sequence[Array]]] = _blocks(data)
        starts = np.zeros(1, int)  # of each row's entries
        if sparse_width := max(member.sparse_width for member in data):
            blocks = list(blocks)  # to learn how much room they take
            counts = np.concatenate([entry_counts(parts[0]) for _, parts in blocks])
            starts, self.batch_entries = (
                np.append(0, counts.cumsum()),
                most_entries(counts, self.batch_size),
            )
        arrays = allocate(ops, sum(map(len, data)), data[0].widths, sparse_width, int(starts[-1]))
        self.x, self.targets, self.weights = arrays
        for row, parts in blocks:
            for array, part in zip(arrays, parts, strict=True):
                put(ops.assign, array, part, row, int(starts[row]) if sparse_width else 0)

    def span_lengths(self) -> set[int]:
        return {int(self.steps_per_epoch.max())}

    def span(self, epoch: int, step: int) -> Span:
        return Span(0, int(self.steps_per_epoch.max()), self.first_rows, self.rows)


def should_stream(data: Sequence[EncodedData], ops: Ops) -> bool:
    if (forced := data[0].provider.stream) is not None:
        return forced
    distinct, _ = deduplicated(data)
    needed = sum(len(member) * member.row_bytes for member in distinct)
    if needed < ALWAYS_RESIDENT_BYTES:
        return False
    if ops.device == "cpu" and not all(member.provider.in_memory for member in distinct):
        return needed > min(HOST_RESIDENT_BYTES, ops.free_bytes() // 2)
    return needed > ops.free_bytes() // 2


def deduplicated(data: Sequence[EncodedData]) -> tuple[list[EncodedData], list[int]]:
    """Those that give different numbers, and each member's place among them."""
    if len(data) == 1:
        return list(data), [0]
    keys = [(id(member.provider), _coding(member)) for member in data]
    distinct = dict(zip(keys, data, strict=True))
    places = {key: place for place, key in enumerate(distinct)}
    return list(distinct.values()), [places[key] for key in keys]


def _coding(data: EncodedData) -> Hashable:
    """A key that is equal for two models only if they encode rows alike."""
    heads = [
        [
            getattr(layer, key, None)
            for key in (*layer.fitted, *layer.per_model)
            if key not in DEFAULTS
        ]
        for _, layer in data.output.walk()
    ]
    return fingerprint((data.preprocessing.state(), data.target_names, heads))


def _blocks(data: Sequence[EncodedData]) -> Iterator[tuple[int, Sequence[Array]]]:
    offset = 0
    for member in data:
        for start, stop in member.blocks(LOAD_BYTES):
            yield offset + start, member.read(start, stop)[:3]
        offset += len(member)

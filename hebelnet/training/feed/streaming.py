"""Training on more rows than the device holds.

Each epoch puts the data's blocks in a random order and cuts that sequence into chunks. The device
holds two chunks: it trains on one, shuffling its rows, while loader threads fill the other.
"""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from hebelnet.backends import Ops
from hebelnet.core.errors import InputError
from hebelnet.model.encoded import EncodedData
from hebelnet.training.feed.device_rows import allocate, entry_counts, most_entries, put
from hebelnet.training.feed.resident import Feed, Span, deduplicated

CHUNK_BYTES = 1 << 28
BLOCK_BYTES = 1 << 22  # smaller blocks mix the rows better, but each takes its time in Python
LOADING_BYTES = 1 << 26  # fewer loaders work on blocks so large that they would hold more together
Place = tuple[int, int]  # epoch, chunk


class StreamedFeed(Feed):
    def __init__(self, data: Sequence[EncodedData], ops: Ops, seed: list[int], epochs: int) -> None:
        super().__init__(data)
        if len(deduplicated(data)[0]) > 1:
            raise InputError("models trained together on streamed data must share one provider")
        self.data, self.ops, self.seed, self.epochs = data[0], ops, seed, epochs
        self.blocks = np.array(self.data.blocks(BLOCK_BYTES))
        self.steps = int(self.steps_per_epoch[0])
        fitting = CHUNK_BYTES // (self.data.row_bytes * self.batch_size)
        self.chunks = -(-self.steps // max(1, fitting))
        self.chunk_steps = -(-self.steps // self.chunks)  # even, so that each hides the next's load
        self.chunks = -(-self.steps // self.chunk_steps)
        self.chunk_rows = self.chunk_steps * self.batch_size
        self.starts, self.chunk_entries = None, 0  # of each row's non-zeros; the room for a chunk's
        if width := self.data.sparse_width:
            counts = np.concatenate(
                [entry_counts(self.data.read(*b).x) for b in self.blocks.tolist()]
            )
            self.starts = np.append(0, counts.cumsum())
            self.batch_entries = most_entries(counts, self.batch_size)
            self.chunk_entries = most_entries(counts, self.chunk_rows)
        rows, entries = 2 * self.chunk_rows, 2 * self.chunk_entries
        self.arrays = allocate(ops, rows, self.data.widths, width, entries)
        self.x, self.targets, self.weights = self.arrays
        largest = int(np.diff(self.blocks).max()) * self.data.row_bytes
        self.loaders = min(ops.loaders, max(1, LOADING_BYTES // largest))
        self.pool = ThreadPoolExecutor(self.loaders, "hebelnet-loader")
        self.loads: dict[Place, list[Future[None]]] = {}
        self.closed = False

    def span_lengths(self) -> set[int]:
        return {self.chunk_steps, self.steps - (self.chunks - 1) * self.chunk_steps}

    def span(self, epoch: int, step: int) -> Span:
        chunk = step // self.chunk_steps
        now, following = (epoch, chunk), divmod(epoch * self.chunks + chunk + 1, self.chunks)
        self.loads = {
            place: self.loads.get(place) or self._start_loading(place)
            for place in (now, following)
            if place[0] < self.epochs
        }
        for load in self.loads[now]:
            load.result()
        rows = min(self.chunk_rows, len(self.data) - chunk * self.chunk_rows)
        each = np.ones_like(self.rows)
        steps = -(-rows // self.batch_size)
        return Span(chunk * self.chunk_steps, steps, each * self._first_row(now), each * rows)

    def close(self) -> None:
        self.closed = True
        self.pool.shutdown(cancel_futures=True)

    def _first_row(self, place: Place) -> int:
        return (place[0] * self.chunks + place[1]) % 2 * self.chunk_rows

    def _start_loading(self, place: Place) -> list[Future[None]]:
        return [self.pool.submit(self._load, place, share) for share in range(self.loaders)]

    def _load(self, place: Place, share: int) -> None:
        """One loader's share of a chunk."""
        try:
            for start, stop, row, entry in self._pieces(place)[share :: self.loaders].tolist():
                if self.closed:
                    return
                rows = self.data.read(start, stop)
                if (
                    self.starts is not None
                    and rows.x.matrix.nnz != self.starts[stop] - self.starts[start]
                ):
                    raise InputError(
                        f"the provider's rows {start:,} to {stop - 1:,} have changed; `read` must "
                        "give the same on every call"
                    )
                for array, part in zip(self.arrays, rows, strict=False):
                    put(self.ops.send, array, part, row, entry)
        finally:
            self.ops.await_sent()

    def _pieces(self, place: Place) -> np.ndarray:
        """The blocks of a chunk, cut off at its ends: start, stop, first row and first entry."""
        epoch, chunk = place
        order = np.arange(len(self.blocks))
        if self.shuffle[0]:
            np.random.default_rng([*self.seed, epoch]).shuffle(order)
        starts, stops = self.blocks[order].T
        ends = np.cumsum(stops - starts) - chunk * self.chunk_rows  # from this chunk's start
        offsets = ends - (stops - starts)
        first, end = offsets.clip(0, self.chunk_rows), ends.clip(0, self.chunk_rows)
        pieces = starts + first - offsets, starts + end - offsets, self._first_row(place) + first
        starts, stops, rows = (column[first < end] for column in pieces)
        counts = 0 * rows if self.starts is None else self.starts[stops] - self.starts[starts]
        first_entry = self._first_row(place) // self.chunk_rows * self.chunk_entries
        return np.column_stack([starts, stops, rows, first_entry + counts.cumsum() - counts])

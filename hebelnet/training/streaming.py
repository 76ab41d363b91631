"""Training on more rows than the device holds.

Each epoch puts the data's blocks in a random order and cuts that sequence into chunks. The device
holds two chunks: it trains on one, shuffling its rows, while a second thread fills the other.
"""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from hebelnet.backends import Ops
from hebelnet.encoded import EncodedData
from hebelnet.errors import InputError
from hebelnet.training.feed import Feed, Span, allocate, deduplicated

CHUNK_BYTES = 1 << 28
Place = tuple[int, int]  # epoch, chunk


class StreamedFeed(Feed):
    def __init__(self, data: Sequence[EncodedData], ops: Ops, seed: list[int], epochs: int) -> None:
        super().__init__(data)
        if len(deduplicated(data)[0]) > 1:
            raise InputError("models trained together on streamed data must share one provider")
        self.data, self.ops, self.seed, self.epochs = data[0], ops, seed, epochs
        self.blocks = self.data.blocks()
        self.steps = int(self.steps_per_epoch[0])
        fitting = CHUNK_BYTES // (self.data.row_bytes * self.batch_size)
        self.chunks = -(-self.steps // max(1, fitting))
        self.chunk_steps = -(-self.steps // self.chunks)  # even, so that each hides the next's load
        self.chunks = -(-self.steps // self.chunk_steps)
        self.chunk_rows = self.chunk_steps * self.batch_size
        self.arrays = allocate(ops, 2 * self.chunk_rows, self.data.widths)
        self.x, self.targets, self.weights = self.arrays
        self.loader = ThreadPoolExecutor(1, "hebelnet-loader")
        self.loads: dict[Place, Future[None]] = {}
        self.closed = False

    def span_lengths(self) -> set[int]:
        return {self.chunk_steps, self.steps - (self.chunks - 1) * self.chunk_steps}

    def span(self, epoch: int, step: int) -> Span:
        chunk = step // self.chunk_steps
        now, following = (epoch, chunk), divmod(epoch * self.chunks + chunk + 1, self.chunks)
        self.loads = {
            place: self.loads.get(place) or self.loader.submit(self._load, place)
            for place in (now, following)
            if place[0] < self.epochs
        }
        self.loads[now].result()
        rows = min(self.chunk_rows, len(self.data) - chunk * self.chunk_rows)
        each = np.ones_like(self.rows)
        steps = -(-rows // self.batch_size)
        return Span(chunk * self.chunk_steps, steps, each * self._first_row(now), each * rows)

    def close(self) -> None:
        self.closed = True
        self.loader.shutdown(cancel_futures=True)

    def _first_row(self, place: Place) -> int:
        return (place[0] * self.chunks + place[1]) % 2 * self.chunk_rows

    def _load(self, place: Place) -> None:
        epoch, chunk = place
        order = np.arange(len(self.blocks))
        if self.shuffle[0]:
            np.random.default_rng([*self.seed, epoch]).shuffle(order)
        blocks = np.array(self.blocks)[order]
        sizes = blocks[:, 1] - blocks[:, 0]
        offsets = np.cumsum(sizes) - sizes - chunk * self.chunk_rows  # from this chunk's start
        for i in np.flatnonzero((offsets + sizes > 0) & (offsets < self.chunk_rows)):
            if self.closed:
                return
            start, offset = int(blocks[i, 0]), int(offsets[i])
            skip, end = max(0, -offset), min(int(sizes[i]), self.chunk_rows - offset)
            row = self._first_row(place) + offset + skip
            parts = self.data.read(start + skip, start + end)
            for array, part in zip(self.arrays, parts, strict=False):
                self.ops.send(array[:, row : row + end - skip], part[None])
        self.ops.await_sent()

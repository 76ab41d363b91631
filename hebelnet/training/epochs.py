"""Running the train step over a feed's rows, with the host out of the way.

The host plans a sync interval of up to a thousand steps: see feed/step_tables.py. The device works
through it by replaying a graph of a few dozen steps, and the host reads the loss once, at the end.
"""

import functools
import logging
from collections.abc import Callable

import numpy as np

from hebelnet.backends import Array, ColumnIndex
from hebelnet.backends.formulas import identity
from hebelnet.training.feed.device_rows import take
from hebelnet.training.feed.resident import Feed, Span
from hebelnet.training.feed.step_tables import StepTables
from hebelnet.training.train_step import Batch, TrainStep

MAX_SYNC_INTERVAL, MAX_GRAPH_STEPS = 1024, 32
SYNC_SECONDS = 0.5  # roughly the longest that Ctrl-C and the progress bar have to wait
GRAPH_BYTES = 1 << 24  # so that the rows are still in the cache when they are used
LARGE_BATCH_BYTES = 1 << 20  # beside gathering so much, a launch for it costs little
log = logging.getLogger("hebelnet")


class EpochRunner:
    def __init__(self, step: TrainStep, feed: Feed, seeds: np.ndarray, epochs: int) -> None:
        self.step, self.feed, self.ops = step, feed, step.ops
        ops, size = step.ops, step.stack.size
        step_flops = step.flops(feed.batch_size, feed.batch_entries)
        interval = min(MAX_SYNC_INTERVAL, max(1, int(SYNC_SECONDS * ops.flops / step_flops)))
        column_bytes = 4 * size * feed.batch_size
        is_small = column_bytes * feed.x.shape[2] < LARGE_BATCH_BYTES
        self.gathers_ahead = is_small and not feed.batch_entries
        fitting = GRAPH_BYTES // (column_bytes * (feed.x.shape[2] if self.gathers_ahead else 1))
        room, longest = min(interval, max(1, fitting)), max(feed.span_lengths())
        # Each length of graph is traced anew, which takes longer than a short epoch does.
        is_one_graph = MAX_GRAPH_STEPS < longest <= min(room, 2 * MAX_GRAPH_STEPS)
        self.graph_steps = longest if is_one_graph else min(MAX_GRAPH_STEPS, room)
        self.sync_interval = interval - interval % self.graph_steps
        length = min(self.sync_interval, longest)
        self.tables = StepTables(step, feed, seeds, epochs, length)
        self.window = ops.array(np.zeros((1, self.graph_steps, 1)))  # the steps of the next graph
        shape = 2 * size, feed.batch_size, len(step.head.task_weights)  # losses, then weights
        self.sums = ops.named("sums", ops.array(np.zeros(shape)))
        self.rewind = ops.record(self._rewind)
        self.totals = ops.record(lambda: ops.sum_rows(self.sums))
        self.graphs: dict[int, Callable[[], object]] = {}
        for steps in feed.span_lengths():
            for n in {min(steps, self.graph_steps), steps % self.graph_steps} - {0}:
                self._graph(n)
        if ops.reason:
            log.info("engine: %s (%s)", ops.engine, ops.reason)

    def run(self, epoch: int, span: Span, step: int, active: np.ndarray) -> tuple[int, np.ndarray]:
        """Run a sync interval that starts at this step of the epoch, for the `active` members.

        Returns its length, and (2, models, tasks): the sums of weight * loss and of weight.
        """
        n_steps = min(self.sync_interval, span.first_step + span.steps - step)
        self.tables.send(epoch, span, step, active)
        self.rewind()
        for done in range(0, n_steps, self.graph_steps):
            self._graph(min(self.graph_steps, n_steps - done))()
        self.tables.prepare(epoch, step + n_steps)  # while the device is busy
        sums = self.ops.to_host(self.totals()).astype(float)
        return n_steps, self.step.ranks.sum_on_host(sums.reshape(2, self.step.stack.size, -1))

    def _graph(self, n_steps: int) -> Callable[[], object]:
        """A run that another device began may resume at any step, and so needs any length."""
        if n_steps not in self.graphs:
            self.graphs[n_steps] = self.ops.record(functools.partial(self._steps, n_steps))
        return self.graphs[n_steps]

    def _rewind(self) -> None:
        self.ops.map(identity, ColumnIndex(self.graph_steps), out=[self.window.mT])
        self.ops.map(identity, 0.0, out=[self.sums])

    def _steps(self, n_steps: int) -> None:
        """Choose the rows of several steps at once, then take the steps."""
        ops, feed, size = self.ops, self.feed, self.feed.batch_size
        window = self.window[:, :n_steps]
        plan, keys, numbers = (ops.take_rows(table, window) for table in self.tables.on_device)
        rows, present = ops.batch_rows(plan, size)
        weights = ops.map(np.multiply, ops.take_rows(feed.weights, rows), present)
        x, targets = self._gathered(rows) if self.gathers_ahead else (rows, rows)
        batches = self.step.batches(x, targets, weights, present, size, feed.nominal_batch_size)
        ops.map(np.add, self.window, float(n_steps), out=[self.window])
        ops.repeat(self._step, [keys, numbers, *batches], n_steps)

    def _gathered(self, rows: Array) -> tuple[Array, Array]:
        ops, feed = self.ops, self.feed
        return take(ops, feed.x, rows), ops.take_rows(feed.targets, rows)

    def _step(self, key: Array, numbers: Array, *rows: Array) -> None:
        if not self.gathers_ahead:
            rows = *self._gathered(rows[0]), *rows[2:]
        x, *others = rows
        if entries := self.feed.batch_entries:
            x = self.ops.pack(x, others[-1], entries)
        x, size = x if entries else self.ops.named("x", x), self.step.stack.size
        batch = Batch(x, *map(self.ops.named, Batch._fields[1:], others))
        self.ops.named("numbers", numbers)
        losses = self.step(batch, key, numbers, numbers[:, :, -1:] if size > 1 else None)
        sums = self.sums[:size], self.sums[size:]
        self.ops.map(_add_weighted, *sums, losses, batch.weights, out=sums)


def _add_weighted(total: Array, mass: Array, loss: Array, weight: Array) -> tuple[Array, Array]:
    return total + weight * loss, mass + weight

"""The training step, and running many of them with the host out of the way.

The host plans a *leg* of up to a thousand steps: each step's rows, random key and schedule values
go to the device as tables. The device works through them in *bursts* of a few dozen steps, each
one call of a recording (on a GPU, a graph), and the host reads the loss once, at the leg's end.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from hebelnet.backends import Array, RowSum
from hebelnet.backends.formulas import ratio
from hebelnet.backends.random import derive
from hebelnet.layers.base import Context
from hebelnet.layers.chain import Chain
from hebelnet.layers.output import OutputLayer, run_loss
from hebelnet.model import NeuralNet
from hebelnet.optimizers import Clock, Optimizer
from hebelnet.optimizers.schedules import values_at
from hebelnet.stack import Stack
from hebelnet.training.feed import Feed, Span
from hebelnet.training.updater import Updater

MAX_LEG, MAX_BURST = 1024, 32
LEG_SECONDS = 0.5  # roughly the longest that Ctrl-C and the progress bar have to wait
BURST_BYTES = 1 << 24  # so that a burst's rows are still in the cache when they are used


class Batch(NamedTuple):
    x: Array
    targets: Array
    weights: Array
    shares: Array  # each row's part in each task's loss
    row_shares: Array


class Engine:
    def __init__(
        self,
        stack: Stack,
        feed: Feed,
        models: Sequence[NeuralNet],
        optimizers: Sequence[Optimizer],
        epochs: int,
    ) -> None:
        self.stack, self.feed, self.ops = stack, feed, stack.ops
        self.optimizers, self.epochs = optimizers, epochs
        self.updater = Updater(stack, optimizers)
        self.head: OutputLayer = stack.network.layers[-1]  # type: ignore[assignment]
        # A model that has trained before goes on to random numbers that it has not seen.
        self.seeds = derive([m.seed for m in models], [m.steps_trained for m in models])[:, None]

        ops, size, rows = self.ops, stack.size, stack.size * feed.batch_size
        step_flops = 6 * feed.batch_size * sum(values.size for values in stack.values.values())
        leg = min(MAX_LEG, max(1, int(LEG_SECONDS * ops.flops / step_flops)))
        self.burst = min(MAX_BURST, leg, max(1, BURST_BYTES // (4 * rows * feed.x.shape[2])))
        self.leg = leg - leg % self.burst
        self.names = list(optimizers[0].coefficients(Clock(np.zeros(1, int), 1, epochs)))
        length = min(self.leg, max(feed.span_lengths()))
        self.plan = ops.array(np.zeros((size, length, 4), np.int32))
        self.keys = ops.array(np.zeros((size, length, 1), np.int32))
        self.numbers = ops.array(
            np.zeros((size, length, len(self.names) + len(stack.scheduled) + 1))
        )
        self.window = ops.array(np.zeros((1, self.burst, 1)))  # the steps of the next burst
        self.task_weights = ops.array(np.array([[self.head.task_weights]], float))
        tasks = len(self.head.task_weights)
        self.losses, self.mass = (ops.array(np.zeros((size, feed.batch_size, tasks))) for _ in "lm")

        self.recordings: dict[int, Callable[[], object]] = {}
        for steps in feed.span_lengths():
            for n in {min(steps, self.burst), steps % self.burst} - {0, *self.recordings}:
                self.recordings[n] = ops.record(functools.partial(self._burst, n))

    def run(self, epoch: int, span: Span, step: int, active: np.ndarray) -> tuple[int, np.ndarray]:
        """Run a leg that starts at this step of the epoch, for the `active` members.

        Returns its length, and (2, models, tasks): the sums of weight * loss and of weight.
        """
        n_steps = min(self.leg, span.first_step + span.steps - step)
        self._plan(epoch, span, step + np.arange(self.plan.shape[1]), active)
        for done in range(0, n_steps, self.burst):
            self.recordings[min(self.burst, n_steps - done)]()
        sums = [self.ops.to_host(a).sum(axis=1, dtype=float) for a in (self.losses, self.mass)]
        return n_steps, np.array(sums)

    def clock(self, member: int, epoch: int, steps: np.ndarray) -> Clock:
        per_epoch = int(self.feed.steps_per_epoch[member])
        return Clock(epoch * per_epoch + np.minimum(steps, per_epoch - 1), per_epoch, self.epochs)

    def _plan(self, epoch: int, span: Span, steps: np.ndarray, active: np.ndarray) -> None:
        ops, feed = self.ops, self.feed
        rows, first_row = span.rows[:, None], span.first_row[:, None]
        position = np.where(active[:, None], (steps - span.first_step) * feed.batch_size, rows)
        shuffle = (derive(self.seeds, 1, epoch, span.first_step) | 1) * feed.shuffle[:, None]
        plan = np.stack(np.broadcast_arrays(shuffle, first_row, rows, position), axis=2)
        numbers = np.empty(self.numbers.shape)
        shared: dict[tuple[int, int], Any] = {}
        for m, optimizer in enumerate(self.optimizers):
            clock = self.clock(m, epoch, steps)
            if (key := (id(optimizer), clock.steps_per_epoch)) not in shared:
                shared[key] = list(optimizer.coefficients(clock).values())
            settings = [values_at(own.members[m], clock) for own in self.stack.scheduled]
            numbers[m].T[:] = [*shared[key], *settings, position[m] < rows[m]]
        ops.assign(self.plan, plan.astype(np.int32))
        ops.assign(self.keys, derive(self.seeds, 0, epoch, steps).view(np.int32)[:, :, None])
        ops.assign(self.numbers, numbers)
        ops.assign(self.window, np.arange(float(self.burst)).reshape(self.window.shape))
        for sums in self.losses, self.mass:
            ops.assign(sums, np.zeros(sums.shape))

    def _burst(self, n_steps: int) -> None:
        """Gather the rows of several steps at once, then take the steps."""
        ops, feed, size = self.ops, self.feed, self.feed.batch_size
        with ops.deferred():
            window = self.window[:, :n_steps]
            plan, keys, numbers = (
                ops.take_rows(a, window) for a in (self.plan, self.keys, self.numbers)
            )
            rows, present = ops.batch_rows(plan, size)
            weights = ops.map(np.multiply, ops.take_rows(feed.weights, rows), present)
            batches = Batch(
                ops.take_rows(feed.x, rows, operand=True),
                ops.take_rows(feed.targets, rows),
                weights,
                self._loss_shares(weights),
                self._shares(present, 1.0),
            )
            ops.map(np.add, self.window, float(n_steps), out=[self.window])
        for i in range(n_steps):
            with ops.deferred():
                batch = Batch(*(part[:, i * size : (i + 1) * size] for part in batches))
                self._step(batch, keys[:, i : i + 1], numbers[:, i : i + 1])

    def _loss_shares(self, weights: Array) -> Array:
        if not self.optimizers[0].nominal_batch:
            return self._shares(weights, self.task_weights)
        size = float(self.feed.nominal_batch_size)
        return self.ops.map(lambda w, t, n: t * w / n, weights, self.task_weights, size)

    def _shares(self, weights: Array, total: Array) -> Array:
        """The weights of several batches, scaled so that each batch's add up to `total`."""
        by_batch = weights.reshape(-1, self.feed.batch_size, weights.shape[2])
        shares = self.ops.map(lambda w, s, t: t * ratio(w, s), by_batch, RowSum(by_batch), total)
        return shares.reshape(weights.shape)

    def _step(self, batch: Batch, key: Array, numbers: Array) -> None:
        *columns, active = (numbers[:, :, j : j + 1] for j in range(numbers.shape[2]))
        for scheduled, value in zip(self.stack.scheduled, columns[len(self.names) :], strict=True):
            setattr(scheduled.layer, scheduled.attribute, value)
        ctx = Context(self.ops, training=True, row_shares=batch.row_shares, key=key)

        z, caches = self.stack.network.feed_forward(batch.x, ctx)
        losses, df_z = run_loss(self.head, z, batch.targets, batch.shares, ctx)
        learning = self._lowest_learning_layer
        _, gradients = Chain(self.stack.network.layers[learning:]).backprop(
            df_z, caches[learning:], ctx
        )
        coefficients = dict(zip(self.names, columns, strict=False))
        self.updater.apply(gradients, coefficients, active if self.stack.size > 1 else None)

        sums = self.losses, self.mass
        self.ops.map(_add_weighted, *sums, losses, batch.weights, out=sums)

    @functools.cached_property
    def _lowest_learning_layer(self) -> int:
        """Below this one, no gradient is needed."""
        layers = self.stack.network.layers
        learns = [any(not p.frozen for p in layer.parameters().values()) for layer in layers]
        return [*learns, True].index(True)


def _add_weighted(total: Array, mass: Array, loss: Array, weight: Array) -> tuple[Array, Array]:
    return total + weight * loss, mass + weight

"""The train step: a forward pass, the loss, a backward pass and the update."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from hebelnet.backends import Array, Ops, RowSum
from hebelnet.backends.formulas import ratio
from hebelnet.layers.base import Context, Gradients
from hebelnet.layers.heads.output import OutputLayer, run_loss
from hebelnet.model import NeuralNet
from hebelnet.model.stack import Stack, share_fitted
from hebelnet.optimizers import Optimizer
from hebelnet.schedules import Clock, values_at
from hebelnet.training.distributed.ranks import ALONE, Ranks
from hebelnet.training.updater import Updater

WIDEST_DENSE = 4096


class Batch(NamedTuple):
    """A step's rows on the device. Rows that only fill the batch up have the weight 0."""

    x: Array
    targets: Array
    weights: Array  # (models, rows, tasks)
    loss_weights: Array  # the same, scaled to add up to each task's weight
    row_shares: Array  # see Context


class Forward(NamedTuple):
    z: Any
    caches: list[Any]
    ctx: Context


class TrainStep:
    """Owns the weights of some models of one shape, and their optimizers' state, on a device.

    Its methods only call ops, so they can be recorded. What changes from step to step comes as
    arrays: the batch, a random `key`, and the `numbers` that `schedule` works out on the host.
    """

    def __init__(
        self,
        models: Sequence[NeuralNet],
        optimizers: Sequence[Optimizer],
        ops: Ops,
        ranks: Ranks = ALONE,
        tracking: bool = False,
        average: float | None = None,
    ) -> None:
        self.ops, self.optimizers, self.ranks = ops, optimizers, ranks
        share_fitted(models[0].network(), (m.network() for m in models[1:] if not m.steps_trained))
        self.stack = Stack([model.network() for model in models], ops, models[0].seed, tracking)
        self.updater = Updater(self.stack, optimizers, ranks, average)
        layers = self.stack.network.layers
        self.head: OutputLayer = layers[-1]  # type: ignore[assignment]
        self.task_weights = ops.array(np.array([[self.head.task_weights]], float))
        self.coefficients = list(
            self.updater.coefficients(optimizers[0], Clock(np.zeros(1, int), 1, 1))
        )
        self.width = len(self.coefficients) + len(self.stack.scheduled)  # of `numbers`
        self.has_ids = bool(models[0].preprocessing.id_sizes)
        learns = [any(not p.frozen for p in layer.parameters().values()) for layer in layers]
        self.lowest = [*learns, True].index(True)  # below this layer, no gradient is needed

    def __call__(self, batch: Batch, key: Array, numbers: Array, active: Array) -> Array:
        """One update, of the models for which `active` is 1 or None. Returns each row's losses."""
        forward = self.forward(batch.x, batch.row_shares, key, numbers)
        losses, df_z = self.loss(forward, batch)
        self.update(self.backward(forward, df_z), numbers, active)
        return losses

    def forward(self, x: Array, row_shares: Array, key: Array, numbers: Array) -> Forward:
        for j, setting in enumerate(self.stack.scheduled, len(self.coefficients)):
            setattr(setting.layer, setting.attribute, numbers[:, :, j : j + 1])
        ctx = Context(self.ops, training=True, row_shares=row_shares, key=key)
        return Forward(*self.stack.network.feed_forward(x, ctx), ctx)

    def loss(self, forward: Forward, batch: Batch) -> tuple[Array, Array]:
        losses, df_z = run_loss(
            self.head, forward.z, batch.targets, batch.loss_weights, forward.ctx
        )
        return losses, df_z

    def backward(self, forward: Forward, df_z: Array) -> Gradients:
        layers = self.stack.network.part(slice(self.lowest, None))
        return layers.backprop(df_z, forward.caches[self.lowest :], forward.ctx)[1]

    def update(
        self, gradients: Gradients, numbers: Array, active: Array, guard: bool = False
    ) -> None:
        c = {name: numbers[:, :, j : j + 1] for j, name in enumerate(self.coefficients)}
        self.updater.apply(gradients, c, active, guard)

    def batches(
        self, x: Array, targets: Array, weights: Array, present: Array, rows: int, nominal: int
    ) -> Batch:
        """One batch of so many `rows`, or several in a row. `present` is 0 for padding.

        `nominal` is the batch size that was asked for.
        """
        if self.optimizers[0].nominal_batch:
            loss_weights = self.ops.map(_per_row, weights, self.task_weights, float(nominal))
        else:
            loss_weights = self._normalized(weights, self.task_weights, rows, self.ranks)
        return Batch(x, targets, weights, loss_weights, self._normalized(present, 1.0, rows, ALONE))

    def schedule(self, members: Sequence[int], clock: Clock) -> np.ndarray:
        """The `numbers` (members, steps, width) for some models that have one optimizer."""
        numbers = np.empty((len(members), len(clock.steps), self.width), self.ops.dtype)
        coefficients = list(self.updater.coefficients(self.optimizers[members[0]], clock).values())
        numbers[:, :, : len(coefficients)] = np.transpose(coefficients)
        for j, setting in enumerate(self.stack.scheduled, len(coefficients)):
            numbers[:, :, j] = [values_at(setting.members[m], clock) for m in members]
        return numbers

    def flops(self, rows: int, entries: int = 0) -> int:
        """Roughly: a product forward and two backward for each weight that a row meets.

        Beside sparse `entries` or ids, a very tall matrix is taken to be the one for those.
        """
        most = max(entries // rows, WIDEST_DENSE) if entries or self.has_ids else math.inf
        shapes = (values.shape for values in self.stack.values.values())
        return int(6 * rows * sum(models * min(n, most) * width for models, n, width in shapes))

    def _normalized(self, weights: Array, total: Array, rows: int, ranks: Ranks) -> Array:
        """The weights of several batches, scaled so that each batch's add up to `total`."""
        by_batch = weights.reshape(-1, rows, weights.shape[2])
        (sums,) = ranks.sum(self.ops, [RowSum(by_batch)])
        return self.ops.map(_normalize, by_batch, sums, total).reshape(*weights.shape[:2], -1)


def _per_row(weight: Array, total: Array, rows: Array) -> Array:
    return total * weight / rows


def _normalize(weight: Array, batch_weight: Array, total: Array) -> Array:
    return total * ratio(weight, batch_weight)

"""Keeping a model on the host and its train step on the device in agreement."""

import logging
from collections.abc import Mapping

import numpy as np

from hebelnet.backends import Array, make_ops
from hebelnet.core.errors import DivergedError, InputError, counted
from hebelnet.data import DataProvider
from hebelnet.data.provider import read_rows
from hebelnet.layers.parameter import Parameter
from hebelnet.model.inference.predictor_cache import structure
from hebelnet.model.neural_net import NeuralNet, members_of
from hebelnet.optimizers import Optimizer
from hebelnet.training.feed.resident import deduplicated
from hebelnet.training.online.batches import BatchReader
from hebelnet.training.online.programs import Programs
from hebelnet.training.train_step import TrainStep
from hebelnet.training.updater import compiled_part

log = logging.getLogger("hebelnet")
MESSAGES = {
    "x": "x must be finite, but has NaN or infinity",
    "y": "the gradient must be finite, but has NaN or infinity",
    "weights": "row weights must be finite and 0 or more",
    "loss": "the loss is not finite; try a lower learning_rate or clip_norm, or scale the rows",
}


class Learner:
    """A built model's train step, with its programs for single batches.

    They are made for the layers and options as they are now; see `is_current`.
    """

    def __init__(
        self, model: NeuralNet, optimizer: Optimizer, device: str, precision: str, batch_size: int
    ) -> None:
        model.require_built()
        self.members, self.optimizer = members_of(model), optimizer
        nothing = DataProvider(np.empty((0, 1)))
        if len(deduplicated([member.encoded(nothing) for member in self.members])[0]) > 1:
            raise InputError("the ensemble's members must encode rows alike; use train instead")
        self.signature, self.rule = structure(self.members)[0], compiled_part(self.optimizer)
        self.warned = 0
        self.ops = ops = make_ops(device, precision)
        with ops.ordered():
            self.step = TrainStep(self.members, [optimizer] * len(self.members), ops, tracking=True)
            self.reader = BatchReader(self.members[0], ops)
            self.programs = Programs(self.step, self.reader, batch_size)

    def has_same_rule(self) -> bool:
        return self.rule == compiled_part(self.optimizer)

    def is_current(self) -> bool:
        """Whether the programs still fit the model. If so, it uploads any edited weights."""
        signature, values = structure(self.members)
        if signature != self.signature or not self.has_same_rule():
            return False
        if changed := self.step.stack.changed(values):
            with self.ops.ordered():
                self.step.stack.push(changed)
        return True

    def weights(self) -> dict[Parameter, np.ndarray]:
        with self.ops.ordered():
            each = self.step.stack.read(self.step.updater.model_weights(), range(len(self.members)))
        return {parameter: value for values in each for parameter, value in values.items()}

    def state(self) -> dict[str, np.ndarray]:
        """The optimizer's, on the host."""
        with self.ops.ordered():
            return {name: self.ops.to_host(x) for name, x in self.step.updater.arrays().items()}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        """A parameter that `state` lacks, since it was frozen, starts afresh."""
        with self.ops.ordered():
            for name, x in self.step.updater.arrays().items():
                if name in state:
                    self.ops.assign(x, state[name].reshape(x.shape))

    def read_status(self, row: Array) -> tuple[float, int, Exception | None]:
        """A step's loss; the steps skipped until then that no one knows of yet; and their error."""
        with self.ops.ordered():
            loss, counts = self.programs.status.read(row)
            if not counts:
                return loss, 0, None
            cause, skipped = next(iter(counts)), sum(counts.values())
            message = (cause == "y" and self._refusal()) or MESSAGES[cause]
        kind = DivergedError if cause == "loss" else InputError
        return loss, skipped, kind(f"{message} ({counted(skipped, 'step')} skipped)")

    def warn_of_skipped(self) -> None:
        """For a caller who uses the weights without having read a loss. The error stays due."""
        status = self.programs.status
        with self.ops.ordered():
            counts = self.ops.to_host(status.values)[:, 0, 1:].max(axis=0)
        if counts.sum() > max(status.reported.sum(), self.warned):
            self.warned = counts.sum()
            skipped = counted(int(self.warned - status.reported.sum()), "step")
            log.warning("%s skipped because of a bad batch; float(loss) says why", skipped)

    def _refusal(self) -> str:
        """What the host says of the targets that the device refused."""
        for program in self.programs.programs.values():
            y = self.ops.to_host(program.refused)[0]
            self.ops.assign(program.refused, np.full(program.refused.shape, np.nan))
            if len(y := y[~np.isnan(y).all(axis=1)]):
                y = y.astype(np.int64) if (y % 1 == 0).all() and abs(y).max() < 2**62 else y
                data = self.members[0].encoded(DataProvider(y, y[:, 0] if y.shape[1] == 1 else y))
                try:
                    data.targets(read_rows(data.provider, 0, len(y)))
                except InputError as error:
                    return str(error)
        return ""

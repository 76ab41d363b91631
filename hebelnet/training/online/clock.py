"""A `Trainer`'s random keys and schedule values, worked out some steps ahead."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from hebelnet.backends import Array
from hebelnet.core.errors import SettingError
from hebelnet.model import NeuralNet
from hebelnet.optimizers import Optimizer
from hebelnet.schedules import Clock, Schedule, values_at
from hebelnet.training.random_keys import noise_keys
from hebelnet.training.train_step import TrainStep

AHEAD, ENDLESS = 256, 2**53


class StepClock:
    """`total` is the number of steps that schedules span, if any does."""

    def __init__(self, step: TrainStep, seeds: np.ndarray, total: int | None) -> None:
        self.step, self.seeds, self.total = step, seeds, total or ENDLESS
        ops, models = step.ops, len(seeds)
        self.keys = ops.array(np.zeros((AHEAD * models, 1), int))
        self.numbers = ops.array(np.zeros((AHEAD * models, step.width)))
        parts = [slice(i * models, (i + 1) * models) for i in range(AHEAD)]
        self.rows = [
            (ops.located(self.keys[part]), ops.located(self.numbers[part])) for part in parts
        ]
        self.forget()

    def forget(self) -> None:
        """The optimizer's settings have changed."""
        self.first = -2 * AHEAD

    def at(self, count: int) -> tuple[Array, Array]:
        """The key and the numbers of the step after so many, on the device."""
        if not 0 <= count - self.first < AHEAD:
            steps = count + np.arange(AHEAD)
            numbers = self.step.schedule(range(len(self.seeds)), Clock(steps, self.total, 1))
            tables = (self.keys, noise_keys(self.seeds, 0, steps)), (self.numbers, numbers)
            self.step.ops.copy_rows(*((x, y.swapaxes(0, 1).reshape(x.shape)) for x, y in tables))
            self.first = count
        return self.rows[count - self.first]


def check_schedules(models: Sequence[NeuralNet], optimizer: Optimizer, total: int | None) -> None:
    """Refuse those that need what a loop of steps does not know: its epochs, or its length."""
    _check_schedule("the optimizer", lambda clock: [*optimizer.coefficients(clock).values()], total)
    for owner, schedule in _layers_schedules(models):
        _check_schedule(owner, functools.partial(values_at, schedule), total)


def schedules_of(models: Sequence[NeuralNet], optimizer: Optimizer) -> list[Schedule]:
    own = [each for each in vars(optimizer).values() if isinstance(each, Schedule)]
    return [schedule for _, schedule in _layers_schedules(models)] + own


def _layers_schedules(models: Sequence[NeuralNet]) -> Iterator[tuple[str, Schedule]]:
    """Each with what it sets, in words."""
    for layer in (layer for model in models for _, layer in model.network().walk()):
        for key in layer.settings:
            if isinstance(schedule := getattr(layer, key), Schedule):
                yield f"the {key} of a {layer.type_name} layer", schedule


def _check_schedule(owner: str, at: Callable[[Clock], Any], total: int | None) -> None:
    def values(steps_per_epoch: int, epochs: int) -> np.ndarray:
        return np.array(at(Clock(np.arange(0, 1000, 9), steps_per_epoch, epochs)))

    usual = values(1000, 1)
    if not np.array_equal(usual, values(10, 100), equal_nan=True):
        message = f"a Trainer has no epochs, so the schedule of {owner} needs per='step'"
        raise SettingError(message, "per")
    if total is None and not np.array_equal(usual, values(3000, 1), equal_nan=True):
        message = f"the schedule of {owner} needs the length of the run: pass it as steps"
        raise SettingError(message, "steps")

"""The interface of a regression's loss."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np

from hebelnet.backends import Array
from hebelnet.backends.derivatives import value_and_slope
from hebelnet.core.errors import InputError, SettingError
from hebelnet.core.registry import Registered, remember_assignments


class Loss(Registered, ABC, name=""):
    """A loss for `LinearRegressionLayer`: what it costs to give the output z for the target t.

    A subclass defines `value`, and the gradient is derived from it. The other members are for the
    built-in losses, where z may stand for more than the prediction itself.
    """

    registry_family = "loss"

    outputs_per_target: ClassVar[int] = 1
    """With 2, the second half of z holds the targets' variances."""

    log_link: ClassVar[bool] = False
    """Whether the prediction is exp(z). Such targets cannot be negative, and are not centred."""

    variance_power = 0.0
    """The targets' variance is taken to grow with this power of their mean."""

    formula_constants: tuple[Any, ...] = ()
    """Numbers that `value_and_slopes` gets as arguments, so that one kernel serves all values."""

    estimated_quantile: float | None = None
    """The quantile of the targets that minimises the loss, if it is one."""

    estimated_quantiles: tuple[float, ...] = ()
    """Several quantiles, in rising order, if z has a column for each."""

    _is_in_use = False

    def __setattr__(self, key: str, value: Any) -> None:
        if self._is_in_use and not key.startswith("_"):
            name = type(self).__name__
            raise SettingError(f"{key} cannot change once a layer has this {name}; make a new one")
        super().__setattr__(key, value)

    @abstractmethod
    def value(self, z: Array, t: Array) -> Array:
        """The loss of each cell, in arithmetic and NumPy's element-wise functions."""

    def value_and_slopes(self, t: Array, *z_and_constants: Array) -> tuple[Array, ...]:
        """A formula: each cell's loss, and its slope by each of the target's outputs."""
        return value_and_slope(self.value, *z_and_constants, t)

    def check_targets(self, t: np.ndarray) -> None:
        """Refuse finite targets for which the loss is not defined."""

    def predicted_variance(self, raw: Array) -> Array:
        """From the second half of z."""
        raise InputError("only a regression layer with loss='gaussian' predicts a variance")

    def raw_variance(self, variance: Array) -> Array:
        """The inverse of `predicted_variance`."""
        raise NotImplementedError


def in_use(loss: Loss) -> Loss:
    """It then refuses edits: kernels hold its numbers, and checkpoints its arguments."""
    remember_assignments(loss)
    vars(loss)["_is_in_use"] = True
    return loss

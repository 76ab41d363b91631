"""What an update rule must provide."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from typing import ClassVar

import numpy as np

from hebelnet.backends import Array, Ops
from hebelnet.backends.trace import trace
from hebelnet.core.edits import Reassignable
from hebelnet.core.errors import require_positive
from hebelnet.core.fingerprint import fingerprint
from hebelnet.core.registry import is_built_in
from hebelnet.schedules import Clock, Schedule, require_setting, values_at

State = Sequence[Array]
Coefficients = Mapping[str, Array]


class MatrixRule(ABC):
    """An update that takes a weight matrix as a whole: w <- w - rate preconditioned(direction)."""

    slots: tuple[str, ...]

    @abstractmethod
    def direction(self, w: Array, g: Array, state: State, c: Coefficients) -> tuple[Array, State]:
        """A formula for each weight's direction, and its next state."""

    @abstractmethod
    def preconditioned(self, ops: Ops, direction: Array) -> Array: ...


class Optimizer(Reassignable, ABC, name=""):
    """A rule for one weight, and the numbers that it needs at each step. It holds no state.

    `weight_decay` is decoupled: before the rule, w <- w - rate * weight_decay * w. Biases are
    exempt. `clip_norm` scales the loss's gradient down to that global norm where it is longer.
    """

    registry_family = "optimizer"

    slots: tuple[str, ...] = ()
    """Names of the arrays, one value per weight, that the rule keeps. They start at zero."""

    nominal_batch: ClassVar[bool] = False
    """Whether a batch's summed loss is divided by the batch size, even if the batch is short."""

    def __init__(
        self,
        learning_rate: float | Schedule,
        weight_decay: float | Schedule = 0.0,
        clip_norm: float | None = None,
    ) -> None:
        require_setting("learning_rate", learning_rate)
        require_setting("weight_decay", weight_decay)
        if clip_norm is not None:
            require_positive("clip_norm", clip_norm)
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.clip_norm = clip_norm

    def coefficients(self, clock: Clock) -> dict[str, np.ndarray]:
        """The rule's numbers for each of the clock's steps, worked out on the host in float64."""
        return {
            "rate": values_at(self.learning_rate, clock),
            "weight_decay": values_at(self.weight_decay, clock),
        }

    @abstractmethod
    def rule(self, w: Array, g: Array, state: State, c: Coefficients) -> tuple[Array, State]:
        """A formula for the next weight and state. c["rate"] includes the weight's multiplier."""

    def model_weight(self, w: Array, state: State) -> Array:
        """A formula for the weight to validate and keep, for rules that train with another."""
        return w

    def matrix_rule(self, shape: tuple[int, ...]) -> MatrixRule | None:
        """What updates a hidden layer's weights of that shape, if `rule` does not."""
        return None

    def form(self) -> Hashable:
        """Optimizers of equal form differ only in their coefficients, so they can share a stack."""
        return type(self), self.slots, is_built_in(self) or self._formulas()

    def _formulas(self) -> Hashable:
        """A user's rule may read its settings, which are then constants of its trace."""

        def formulas(w: Array, g: Array, *rest: Array) -> list[Array]:
            c, state = dict(zip(names, rest, strict=False)), rest[len(names) :]
            new_w, new_state = self.rule(w, g, state, c)
            return [new_w, *new_state, self.model_weight(w, state)]

        with suppress(Exception):  # NumPy may still run it, and else says what is wrong
            names = list(self.coefficients(Clock(np.zeros(1, int), 1, 1)))
            shapes = [(1, 1, 1)] * (2 + len(names) + len(self.slots))
            traced = trace(formulas, shapes, "rule")
            return fingerprint([names, *traced, self._named_in(self.matrix_rule)])
        return fingerprint([*map(self._named_in, (self.rule, self.model_weight, self.matrix_rule))])

    def _named_in(self, method: object) -> list[object]:
        """The attributes that a method's own code mentions."""
        names = method.__code__.co_names if inspect.ismethod(method) else ()
        return [vars(self)[name] for name in names if name in vars(self)]

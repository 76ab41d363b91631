"""A learned array, and how it is to be updated."""

from dataclasses import KW_ONLY, dataclass

import numpy as np

from hebelnet.backends import Array


@dataclass(eq=False)
class Parameter:
    """In a model, `value` is a NumPy array of the shape it was given.

    While layers run it is on the device and has the models axis in front: a matrix is
    (models, rows, columns) and a vector (models, 1, columns), so both broadcast over a batch.

    The loss is penalised by l1 sum|w| + l2/2 sum w^2. `max_norm` bounds the length of each column
    after each update. The multipliers scale the optimizer's rate and weight decay. The optimizer
    leaves a `frozen` parameter alone; its layer may still write to it.
    """

    value: Array
    _: KW_ONLY
    rate_multiplier: float = 1.0
    decay_multiplier: float = 1.0
    l1: float = 0.0
    l2: float = 0.0
    max_norm: float | None = None
    frozen: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.value, int | float | list | tuple | np.generic):
            self.value = np.asarray(self.value, dtype=float)

    def options(self) -> dict[str, float | bool | None]:
        return {key: option for key, option in vars(self).items() if key != "value"}

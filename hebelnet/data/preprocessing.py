"""From the user's raw rows to the numbers that the first layer reads."""

import math
from typing import Any, Literal, Self

import numpy as np

from hebelnet.backends import Array
from hebelnet.backends.arrays import as_array
from hebelnet.data.provider import Provider, read_rows
from hebelnet.errors import InputError, require_choice

Scale = Literal["none", "pixels"]
FLOAT32_MAX = float(np.finfo(np.float32).max)


class Preprocessing:
    """Fitted on the training rows, and stored with the model.

    `scale="pixels"` divides whole numbers by 255, and takes floats as divided already.
    """

    width: int
    """The number of columns that `encode` gives."""

    def __init__(self, scale: Scale = "none") -> None:
        require_choice("scale", scale, ("none", "pixels"))
        self.scale = scale
        self.embedding_sizes: list[int] = []  # the last columns are codes, each below its size
        self.embedding_width = 8

    def fit(self, data: Provider) -> None:
        self.width = math.prod(as_array(read_rows(data, 0, 1).x).shape[1:])
        if not self.width:
            raise InputError("x has no columns")

    def encode(self, x: Any, start: int = 0) -> Array:
        """Finite floats (rows, width), on the device that x is on. x begins at row `start`."""
        x = as_array(x)
        if x.dtype.kind not in "biuf":
            raise InputError(f"x must hold real numbers, not {x.dtype}")
        if math.prod(x.shape[1:]) != self.width:
            hint = "; for a single row, pass x[None]" * (x.ndim == 1)
            found = math.prod(x.shape[1:])
            raise InputError(f"x has {found} columns, but the model takes {self.width}{hint}")
        x = x.reshape(len(x), self.width)
        if x.dtype.kind != "f":
            x = x.astype(np.float32)
            return x / 255 if self.scale == "pixels" else x
        limit = 2.0 if self.scale == "pixels" else FLOAT32_MAX
        if x.size and not -limit <= float(x.min()) <= float(x.max()) <= limit:
            row, column = np.argwhere(~(abs(x) <= limit))[0].tolist()
            rule = "floats from 0 to 1, or whole numbers" if self.scale == "pixels" else "finite"
            raise InputError(
                f"x must be {rule}, but x[{start + row}, {column}] is {x[row, column]}"
            )
        return x

    def backprop(self, df_encoded: np.ndarray, x: Any) -> Any:
        """A gradient by the encoded columns, as one by the raw x."""
        x = as_array(x)
        divided = self.scale == "pixels" and x.dtype.kind != "f"
        return df_encoded.reshape(x.shape) / (255 if divided else 1)

    def report(self) -> None:
        """Log what `encode` has had to make up for since the last report."""

    def state(self) -> dict[str, Any]:
        return {"scale": self.scale, "width": self.width}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        self = cls(state["scale"])
        self.width = state["width"]
        return self

"""An array of inputs as checked floats."""

import math

import numpy as np

from hebelnet.backends import Array
from hebelnet.core.errors import InputError
from hebelnet.data.preprocessing.settings import LEARNED_SCALES
from hebelnet.data.provider import FLOAT32_MAX

FEW_CELLS = 4096


def surely_within(x: Array, limit: float) -> bool:
    """A quick test that a few floats are all within ±limit, and none is NaN. False proves nothing.

    One sum of squares takes a fifth of the time of a minimum and a maximum.
    """
    return type(x) is np.ndarray and x.size <= FEW_CELLS and float(np.vdot(x, x)) < limit * limit


def as_floats(x: Array, width: int, scale: str, start: int) -> Array:
    """(rows, width), for rows that begin at `start`. NaN may stay where a scaler will fill it."""
    if x.dtype.kind not in "biuf":
        raise InputError(f"x must hold real numbers, not {x.dtype}; pass text in a frame")
    if (found := math.prod(x.shape[1:])) != width:
        hint = "; for a single row, pass x[None]" * (x.ndim == 1)
        raise InputError(f"x has {found} columns, but the model takes {width}{hint}")
    has_steps = x.ndim == 3
    x, filled, pixels = x.reshape(len(x), found), scale in LEARNED_SCALES, scale == "pixels"
    if x.dtype.kind != "f":
        x = x.astype(float if filled and x.itemsize > 2 else np.float32)
        if pixels:
            x /= 255
        return x
    x = x.astype(np.float32) if x.itemsize < 4 else x
    limit = 2.0 if pixels else FLOAT32_MAX
    if not x.size or surely_within(x, limit):
        return x
    if not -limit <= float(x.min()) <= float(x.max()) <= limit:
        for row, column in np.argwhere(abs(x) > limit if filled else ~(abs(x) <= limit))[:1]:
            value = float(x[row, column])
            rule = "floats from 0 to 1, or whole numbers" if pixels else "finite"
            hint = "; scale='standard' fills in missing values"
            hint += ", and only a model of sequences takes lengths, or NaN as padding" * has_steps
            hint *= math.isnan(value)
            raise InputError(f"x must be {rule}, but x[{start + row}, {column}] is {value}{hint}")
    return x

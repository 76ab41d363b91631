"""Dropout (Srivastava et al. 2014)."""

from dataclasses import replace
from typing import Any

from hebelnet.backends import Array
from hebelnet.backends.lazy import Shape
from hebelnet.backends.sparse import Sparse
from hebelnet.layers.base import Context, Gradients, Layer, is_off
from hebelnet.schedules import Schedule, require_setting


def drop(x: Array, noise: Array, rate: Array) -> Array:
    """0 with probability `rate`, else x scaled up so that its mean is unchanged."""
    return x * ((noise >= rate) * (1 / (1 - rate)))


def noise_and_rate(rate: Array, shape: Shape, ctx: Context) -> tuple[Array, Array]:
    """The arguments of `drop` after x, or (None, 0) if nothing is to be dropped."""
    noise = ctx.noise(shape)  # even if unused, so that later layers draw the same
    return (noise, rate) if ctx.training and not is_off(rate) else (None, 0)


class Dropout(Layer):
    """Drops the part `rate` of its inputs at random in training: y = x * mask / (1 - rate)."""

    lazy = True
    settings = ("rate",)

    def __init__(self, rate: float | Schedule = 0.5) -> None:
        require_setting("rate", rate, below=1)
        self.rate = rate

    def takes_sparse(self) -> bool | None:
        return None

    def feed_forward(self, x: Array, ctx: Context) -> tuple[Array, Any]:
        shape = (x.shape[0], *x.values.shape[1:]) if isinstance(x, Sparse) else x.shape
        noise, rate = noise_and_rate(self.rate, shape, ctx)
        if noise is None:
            return x, None
        if isinstance(x, Sparse):  # no gradient by such rows is needed in training
            return replace(x, values=ctx.ops.map(drop, x.values, noise, rate)), None
        return ctx.ops.map(drop, x, noise, rate, low_precision=True), noise

    def backprop(self, df_output: Array, noise: Any, ctx: Context) -> tuple[Array, Gradients]:
        if noise is None:
            return df_output, {}
        return ctx.ops.map(drop, df_output, noise, self.rate), {}

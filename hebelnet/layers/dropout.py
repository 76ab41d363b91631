"""Dropout (Srivastava et al. 2014)."""

from typing import Any

from hebelnet.backends import Array
from hebelnet.layers.base import Context, Gradients, Layer, is_off
from hebelnet.optimizers.schedules import Schedule, require_setting


def drop(x: Array, noise: Array, rate: Array) -> Array:
    """0 with probability `rate`, else x scaled up so that its mean is unchanged."""
    return x * ((noise >= rate) * (1 / (1 - rate)))


class Dropout(Layer):
    """In training, y = x * mask / (1 - rate), where the mask is 0 with probability `rate`."""

    lazy = True
    settings = ("rate",)

    def __init__(self, rate: float | Schedule = 0.5) -> None:
        require_setting("rate", rate, below=1)
        self.rate = rate

    def feed_forward(self, x: Array, ctx: Context) -> tuple[Array, Any]:
        noise = ctx.noise(x.shape)  # even if unused, so that later layers draw the same
        if not ctx.training or is_off(self.rate):
            return x, None
        return ctx.ops.map(drop, x, noise, self.rate, narrow=True), noise

    def backprop(self, df_output: Array, noise: Any, ctx: Context) -> tuple[Array, Gradients]:
        if noise is None:
            return df_output, {}
        return ctx.ops.map(drop, df_output, noise, self.rate), {}

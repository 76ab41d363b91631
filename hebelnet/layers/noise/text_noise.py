"""Noise on the vector that stands for a row's words."""

from typing import Any

import numpy as np

from hebelnet.backends import Array, ColumnIndex
from hebelnet.core.errors import InputError
from hebelnet.layers.base import Context, InputLayout, is_off
from hebelnet.layers.noise.gaussian_noise import GaussianNoise, jitter
from hebelnet.schedules import Schedule


class TextNoise(GaussianNoise):
    """`GaussianNoise` on just the columns that a table's texts have become, if it has any.

    Rare words can tell any training row's target, and without noise the later layers soon magnify
    them. Put it first, or after an embedding of numbers.
    """

    lazy = True
    words = range(0)

    def note_input_layout(self, layout: InputLayout, first: bool) -> None:
        self.words = layout.words

    def build(self, n_in: int) -> int:
        if self.words and self.words.stop > n_in:
            raise InputError("text_noise must come before the layers that mix the columns")
        return n_in

    def feed_forward(self, x: Array, ctx: Context) -> tuple[Array, Any]:
        u, v = ctx.noise(x.shape), ctx.noise(x.shape)
        # Later layers must start out scaled to the noise, and not to the words' tiny first vectors.
        is_noisy = ctx.training or (ctx.is_sample and not isinstance(self.deviation, Schedule))
        if not (is_noisy and self.words) or is_off(self.deviation):
            return x, None
        where = ColumnIndex(x.shape[2]), float(self.words.start), float(self.words.stop)
        return ctx.ops.map(_within, x, u, v, self.deviation, *where), None


def _within(
    x: Array, u: Array, v: Array, deviation: Array, column: Array, start: Array, stop: Array
) -> Array:
    return np.where((column >= start) & (column < stop), jitter(x, u, v, deviation), x)

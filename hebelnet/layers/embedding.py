"""Learned vectors for categories."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hebelnet.backends import Array
from hebelnet.layers.base import Context, Gradients, Layer, Sample
from hebelnet.layers.parameter import Parameter, blank


class Embedding(Layer, name=""):
    """Replaces each of the last len(sizes) columns, a code below its size, by a learned vector.

    A model puts one in front of its layers when its preprocessing asks for it. Code 0 stands for
    a category that training did not see, and starts as the zero vector.
    """

    def __init__(self, sizes: Sequence[int], width: int) -> None:
        self.sizes, self.width = list(sizes), width

    def build(self, n_in: int) -> int:
        self.numbers = n_in - len(self.sizes)
        # One table for all columns, each with its own range of rows.
        self.table = Parameter(blank(sum(self.sizes), self.width))
        self.offsets = Parameter(np.cumsum([0.0, *self.sizes[:-1]]), frozen=True)
        return self.numbers + len(self.sizes) * self.width

    def initialize(self, rng: np.random.Generator, sample: Sample) -> None:
        """Each vector has length about 1, like a one-hot code."""
        self.table.value = rng.normal(0, self.width**-0.5, self.table.value.shape)
        self.table.value[self.offsets.value.astype(int)] = 0

    def feed_forward(self, x: Array, ctx: Context) -> tuple[Array, Any]:
        models, rows, _ = x.shape
        index = ctx.ops.map(np.add, x[:, :, self.numbers :], self.offsets.value)
        index = index.reshape(models, -1, 1)
        vectors = ctx.ops.take_rows(self.table.value, index).reshape(models, rows, -1)
        parts = [x[:, :, : self.numbers], vectors] if self.numbers else [vectors]
        return ctx.ops.concatenate(parts), index

    def backprop(self, df_output: Array, index: Any, ctx: Context) -> tuple[Array, Gradients]:
        models, rows, _ = df_output.shape
        df_vectors = df_output[:, :, self.numbers :].reshape(models, -1, self.width)
        df_table = ctx.ops.add_rows(df_vectors, index, sum(self.sizes))
        df_input = ctx.ops.zeros((models, rows, self.numbers + len(self.sizes)))
        df_input[:, :, : self.numbers] = df_output[:, :, : self.numbers]
        return df_input, {self.table: df_table}

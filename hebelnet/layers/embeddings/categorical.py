"""Learned vectors for categories."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hebelnet.backends import Array
from hebelnet.backends.formulas import identity
from hebelnet.layers.base import Context, Gradients, Layer, Sample
from hebelnet.layers.parameter import Parameter, blank


class Embedding(Layer, name=""):
    """A table of learned vectors, which replace the category codes at the end of each row.

    `sizes` holds each such column's number of codes. A model puts this layer in front of its own
    when its preprocessing asks for it. Code 0 stands for a category that training did not see, and
    starts as the zero vector.
    """

    lazy = True
    constant_parameters = ("offsets",)

    def __init__(self, sizes: Sequence[int], width: int) -> None:
        self.sizes, self.width = list(sizes), width

    def build(self, n_in: int) -> int:
        self.numbers = n_in - len(self.sizes)
        # One table for all columns, each with its own range of rows.
        self.table = Parameter(blank(sum(self.sizes), self.width))
        self.offsets = Parameter(np.cumsum([0.0, *self.sizes[:-1]]), frozen=True)
        return self.numbers + len(self.sizes) * self.width

    def initialize(self, rng: np.random.Generator, sample: Sample) -> None:
        """Draw vectors of length about 1, like a one-hot code."""
        self.table.value = rng.normal(0, self.width**-0.5, self.table.value.shape)
        self.table.value[self.offsets.value.astype(int)] = 0

    def feed_forward(self, x: Array, ctx: Context) -> tuple[Array, Any]:
        ops, (models, rows, _) = ctx.ops, x.shape
        index = ops.empty((models, rows * len(self.sizes), 1))
        codes = x[:, :, self.numbers :]
        ops.map(np.add, codes, self.offsets.value, out=[index.reshape(codes.shape)])
        vectors = ops.take_rows(self.table.value, index).reshape(models, rows, -1)
        parts = [x[:, :, : self.numbers], vectors] if self.numbers else [vectors]
        return ops.concatenate(parts), index

    def backprop(self, df_output: Array, index: Any, ctx: Context) -> tuple[Array, Gradients]:
        ops, df_output = ctx.ops, ctx.ops.evaluate(df_output)
        models, rows, _ = df_output.shape
        if not ctx.training:  # as the first layer, it needs no gradient by its input otherwise
            df_input = ops.zeros((models, rows, self.numbers + len(self.sizes)))
            if self.numbers:
                numbers = np.s_[:, :, : self.numbers]
                ops.map(identity, df_output[numbers], out=[df_input[numbers]])
            return df_input, {}
        # Copied in a shape that both arrays can take without moving, however rows are padded.
        shape = models * rows, len(self.sizes), self.width
        df_vectors = ops.empty((models, index.shape[1], self.width))
        source = df_output[:, :, self.numbers :].reshape(shape)
        ops.map(identity, source, out=[df_vectors.reshape(shape)])
        return None, {self.table: ops.add_rows(df_vectors, index, self.table.value.shape[1])}

    def stack_signature(self) -> list[Any]:
        """Without the sizes, since a stack fills up the tables of members with fewer categories."""
        return [type(self), self.numbers, len(self.sizes), self.width, self.table.frozen]

"""Offsets and monotone terms, which bypass the hidden layers and are added to the output z."""

from typing import Any

import numpy as np

from hebelnet.activations import logistic, softplus
from hebelnet.backends import Array, ColumnIndex, sum_columns
from hebelnet.backends.sparse import split_columns
from hebelnet.layers.base import Context, Gradients, Layer, Sample
from hebelnet.layers.chain import Chain, merge, run_backward, run_forward
from hebelnet.layers.hidden import HiddenLayer
from hebelnet.layers.sample import LazySample

RATES = 0.1, 1.0  # of A and c. A column's many heights move together, and would overshoot
START = -2.0  # softplus of it is small, so that the monotone terms start nearly flat


def rise(a: Array, basis: Array) -> tuple[Array, Array, Array]:
    """The sum of softplus(a) * basis over a row, and its slopes by a and by the basis."""
    height = softplus(a + START)
    return sum_columns(height * basis), logistic(a + START) * basis, height


class LinkTerms(Layer, name=""):
    """What is added to the `outputs` of z: offset + sum over k of softplus(h A + c)_k * basis_k.

    h is the last hidden layer's output, and the offset and the `basis` columns come straight from
    preprocessing. Each basis column is monotone in the constrained inputs, which h never sees. So
    z is monotone in them too, whatever the weights, and all other inputs shape how steeply.

    In a chain it stands before the output layer, and passes h on.
    """

    lazy = True

    def __init__(self, has_offset: bool, basis: int, outputs: range) -> None:
        self.has_offset, self.basis, self.outputs = has_offset, basis, outputs
        self.heights = (
            HiddenLayer(basis, "linear", init="zeros", rate_multiplier=RATES) if basis else None
        )

    @property
    def columns(self) -> int:
        """Of the bypass, which ends each encoded row."""
        return self.has_offset + self.basis

    def build(self, n_in: int) -> int:
        if self.heights:
            self.heights.build(n_in)
        return n_in

    def feed_forward(self, x: Array, ctx: Context) -> tuple[Array, Any]:
        return x, None

    def backprop(self, df_output: Array, cache: Any, ctx: Context) -> tuple[Array, Gradients]:
        return df_output, {}

    def add_to(self, z: Any, h: Array, bypass: Array, ctx: Context) -> tuple[Array, Any]:
        ops, cache = ctx.ops, None
        terms = [bypass[:, :, :1] if self.has_offset else 0.0, 0.0]
        if self.heights:
            a, kept = run_forward(self.heights, h, ctx)
            terms[1], *slopes = ops.map(rise, a, bypass[:, :, self.has_offset :])
            cache = kept, *slopes
        return ops.map(_shifted, z, *terms, *self._where(z)), cache

    def backprop_terms(
        self, df_z: Array, cache: Any, ctx: Context
    ) -> tuple[list[Any], Any, Gradients]:
        """The gradients by h, if any; by the bypass, outside training; and by the parameters."""
        ops = ctx.ops
        gradients: Gradients = {}
        df_terms = ops.map(_through_shift, df_z, *self._where(df_z))
        df_h, df_bypass = [], [df_terms] * self.has_offset
        if self.heights:
            kept, by_a, by_basis = cache
            df_a = ops.map(np.multiply, df_terms, by_a)
            df_input, gradients = run_backward(self.heights, df_a, kept, ctx)
            df_h.append(df_input)
            df_bypass += [] if ctx.training else [ops.map(np.multiply, df_terms, by_basis)]
        return df_h, df_bypass, gradients

    def _where(self, z: Any) -> tuple[Any, float, float]:
        return ColumnIndex(z.shape[2]), float(self.outputs.start), float(self.outputs.stop)


class BypassChain(Chain, name=""):
    """A network whose last `columns` inputs go to its `LinkTerms`, and not to its first layer."""

    lazy = True

    def __init__(self, layers: list[Layer], columns: int) -> None:
        super().__init__(layers)
        self.columns = columns

    def part(self, layers: slice) -> Chain:
        return BypassChain(self.layers[layers], self.columns)

    def build(self, n_in: int) -> int:
        return super().build(n_in - self.columns)

    def initialize(self, rng: np.random.Generator, sample: Sample) -> None:
        super().initialize(rng, LazySample(sample, lambda x, _: split_columns(x, self.columns)[0]))

    def feed_forward(self, x: Array, ctx: Context) -> tuple[Array, list[Any]]:
        x, bypass = split_columns(x, self.columns)
        if not (terms := self._terms()):
            return super().feed_forward(x, ctx)
        h, caches = Chain(self.layers[:-2]).feed_forward(x, ctx)
        z, of_head = run_forward(self.layers[-1], h, ctx)
        z, of_terms = terms.add_to(z, h, bypass, ctx)
        return z, [*caches, of_terms, of_head]

    def backprop(self, df_output: Array, cache: Any, ctx: Context) -> tuple[Array, Gradients]:
        if not (terms := self._terms()):
            return super().backprop(df_output, cache, ctx)
        ops, df_z = ctx.ops, ctx.ops.evaluate(df_output)
        df_h, of_head = run_backward(self.layers[-1], df_z, cache[-1], ctx)
        more, df_bypass, of_terms = terms.backprop_terms(df_z, cache[-2], ctx)
        df_x, of_trunk = Chain(self.layers[:-2]).backprop(ops.add([df_h, *more]), cache[:-2], ctx)
        df_x = None if ctx.training else ops.concatenate([ops.evaluate(df_x), *df_bypass])
        return df_x, merge([of_head, of_terms, of_trunk], ops)

    def _terms(self) -> LinkTerms | None:
        """None for a part that does not reach from them to the output."""
        return next((layer for layer in self.layers[-2:-1] if isinstance(layer, LinkTerms)), None)


def _shifted(
    z: Array, offset: Array, rise: Array, column: Array, start: Array, stop: Array
) -> Array:
    return z + np.where((column >= start) & (column < stop), offset + rise, 0)


def _through_shift(df_z: Array, column: Array, start: Array, stop: Array) -> Array:
    return sum_columns(np.where((column >= start) & (column < stop), df_z, 0))

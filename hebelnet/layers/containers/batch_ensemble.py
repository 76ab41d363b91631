"""Many networks that share nearly all weights (Wen et al. 2020; Gorishniy et al. 2025)."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hebelnet.backends import Array, ColumnIndex, Product
from hebelnet.core.errors import require, require_count
from hebelnet.layers.base import Context, Gradients, Layer, Sample
from hebelnet.layers.chain import Chain, merge, run_backward, run_forward
from hebelnet.layers.heads.output import OutputLayer
from hebelnet.layers.normalization.input_scale import product_gradients
from hebelnet.layers.parameter import Parameter, blank
from hebelnet.layers.sample import LazySample


class BatchEnsemble(Layer):
    """An ensemble whose members share the `layers` f, and differ only in their gains g: member i
    computes g_n,i * f_n(... g_1,i * f_1(g_0,i * x)).

    The first gains start as random signs, which sets the members apart, and the others at 1.
    In training each row goes through one member, drawn at random. The loss is thus the mean of the
    members' losses, and a step costs about as much as for one network. Otherwise the output is the
    members' mean, so an output layer that follows averages their logits or their predictions.
    """

    lazy = True

    def __init__(self, layers: Sequence[Layer], members: int = 8) -> None:
        self.body = Chain(layers)
        hidden = not any(isinstance(layer, OutputLayer) for layer in layers)
        require(layers and hidden, "layers", layers, "one or more layers, none an output layer")
        require_count("members", members, least=2)
        self.members = members

    def build(self, n_in: int) -> int:
        widths = [n_in]
        for layer in self.body.layers:
            widths.append(Chain([layer]).build(widths[-1]))
        self.gains = [Parameter(blank(self.members, n), decay_multiplier=0.0) for n in widths]
        return widths[-1]

    def initialize(self, rng: np.random.Generator, sample: Sample) -> None:
        for gain in self.gains:
            gain.value = np.ones_like(gain.value)
        self.gains[0].value = signs = rng.choice([-1.0, 1.0], self.gains[0].value.shape)
        self.body.initialize(rng, LazySample(sample, lambda x, _: x * np.resize(signs, x.shape)))

    def feed_forward(self, x: Array, ctx: Context) -> tuple[Array, Any]:
        ops = ctx.ops
        if ctx.training:
            draws = ctx.uniform((*x.shape[:2], 1))
            chosen = ops.map(_one_hot, draws, ColumnIndex(self.members), float(self.members))
            y, caches = self._forward(x, [Product(chosen, g.value) for g in self.gains], ctx)
            return y, (chosen, caches)
        outputs = [self._forward(x, self._gains_of(i), ctx)[0] for i in range(self.members)]
        return ops.map(np.divide, ops.add(outputs), float(self.members)), x

    def backprop(self, df_output: Array, cache: Any, ctx: Context) -> tuple[Array, Gradients]:
        ops = ctx.ops
        if ctx.training:
            chosen, caches = cache
            df_x, df_gains, gradients = self._backward(df_output, caches, ctx)
            products = (Product(chosen.mT, df_gain) for df_gain in df_gains)
            return df_x, gradients | dict(zip(self.gains, products, strict=True))
        # Only the input's gradient is asked for. Each member runs again, to spare keeping caches.
        df_mean = ops.map(np.divide, df_output, float(self.members))
        runs = (self._forward(cache, self._gains_of(i), ctx)[1] for i in range(self.members))
        return ops.add([self._backward(df_mean, caches, ctx)[0] for caches in runs]), {}

    def _gains_of(self, member: int) -> list[Array]:
        return [gain.value[:, member : member + 1] for gain in self.gains]

    def _forward(self, x: Array, gains: Sequence[Any], ctx: Context) -> tuple[Array, list[Any]]:
        caches = []
        for layer, gain in zip([None, *self.body.layers], gains, strict=True):
            x, cache = run_forward(layer, x, ctx) if layer else (x, None)
            gain = ctx.ops.evaluate(gain)
            caches.append((layer, cache, x, gain))
            x = ctx.ops.map(np.multiply, x, gain, low_precision=True)
        return x, caches

    def _backward(self, df: Any, caches: Any, ctx: Context) -> tuple[Array, list[Array], Gradients]:
        df_gains: list[Array] = []
        parts = []
        for layer, cache, x, gain in reversed(caches):
            df, df_gain = ctx.ops.map(product_gradients, df, x, gain, low_precision=True)
            df_gains.insert(0, df_gain)
            if layer:
                df, gradients = run_backward(layer, df, cache, ctx)
                parts.append(gradients)
        return df, df_gains, merge(parts, ctx.ops)


def _one_hot(draw: Array, member: Array, members: Array) -> Array:
    return np.floor(draw * members) == member

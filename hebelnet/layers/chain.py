"""Layers one after another: the forward pass and the backward pass."""

import copy
import functools
import logging
import numbers
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hebelnet.backends import Array, Ops
from hebelnet.backends.cpu import NumpyOps
from hebelnet.backends.lazy import Shape
from hebelnet.backends.sparse import Sparse
from hebelnet.core.errors import InputError, require
from hebelnet.core.fingerprint import fingerprint
from hebelnet.core.registry import clone, is_built_in
from hebelnet.layers.base import Context, Gradients, Layer, Sample
from hebelnet.layers.parameter import Parameter, require_within_limit
from hebelnet.layers.sample import LazySample

log = logging.getLogger("hebelnet")


class Chain(Layer, name=""):
    """Layers in sequence, y = f_n(... f_1(x)): a whole network, or the inside of a container."""

    lazy = True

    def __init__(self, layers: Sequence[Layer]) -> None:
        ok = isinstance(layers, Sequence) and all(isinstance(layer, Layer) for layer in layers)
        require(ok, "layers", layers, "a list of layers")
        self.layers: list[Layer] = []
        for layer in layers:  # [layer] * 3 means three layers, each with its own weights
            repeated = any(layer is earlier for earlier in self.layers)
            self.layers.append(clone(layer, {}) if repeated else layer)

    def part(self, layers: slice) -> "Chain":
        """The first layers, to run forwards; or the last ones, to run backwards."""
        return Chain(self.layers[layers])

    def build(self, n_in: int) -> int:
        require_within_limit(n_in)
        for layer in self.layers:
            n_in = layer.build(n_in)
            if not isinstance(n_in, numbers.Integral):
                raise InputError(f"{type(layer).__name__}.build must return its output's width")
            require_within_limit(n_in)
            layer.settle_frozen()
        return n_in

    def initialize(self, rng: np.random.Generator, sample: Sample) -> None:
        for layer in self.layers:
            before = _unsaved(layer)
            layer.initialize(rng, sample)
            for name in (name for name, x in _unsaved(layer).items() if x != before.get(name)):
                log.warning("initialize sets %s, which is saved only if `fitted` names it", name)
            sample = LazySample(sample, functools.partial(run_on_host, layer))

    def feed_forward(self, x: Array, ctx: Context) -> tuple[Array, list[Any]]:
        caches = []
        for layer in self.layers:
            x, cache = run_forward(layer, x, ctx)
            caches.append(cache)
        return x, caches

    def backprop(self, df_output: Array, cache: Any, ctx: Context) -> tuple[Array, Gradients]:
        parts = []
        for layer, kept in zip(reversed(self.layers), reversed(cache), strict=True):
            df_output, gradients = run_backward(layer, df_output, kept, ctx)
            parts.append(gradients)
        return df_output, merge(parts, ctx.ops)

    def takes_sparse(self) -> bool | None:
        answers = (is_built_in(layer) and layer.takes_sparse() for layer in self.layers)
        return next((answer for answer in answers if answer is not None), False)

    def first_step_mixer(self, earlier: Layer | None) -> Layer | None:
        for layer in self.layers:
            earlier = layer.first_step_mixer(earlier)
        return earlier


def _unsaved(layer: Layer) -> dict[str, Hashable]:
    """The numbers, arrays and lists among a user's layer's attributes that no checkpoint holds."""
    return {
        f"{type(layer).__name__}.{key}": fingerprint(value)
        for key, value in ({} if is_built_in(layer) else vars(layer)).items()
        if isinstance(value, numbers.Number | np.ndarray | list | tuple) and key not in layer.fitted
    }


def run_forward(layer: Layer, x: Array, ctx: Context) -> tuple[Array, Any]:
    """Call `layer.feed_forward`, with ordinary arrays unless the layer is lazy."""
    if layer.lazy:
        return layer.feed_forward(x, ctx)
    x = ctx.ops.evaluate(x)
    with ctx.ops.eager():
        result = layer.feed_forward(x, ctx)
    if not (_is_pair(result) and len(getattr(result[0], "shape", ())) == 3):
        raise InputError(
            f"{type(layer).__name__}.feed_forward must return (output, cache), with an output of "
            "shape (models, rows, columns)"
        )
    return result


def run_backward(layer: Layer, df_output: Any, cache: Any, ctx: Context) -> tuple[Any, Gradients]:
    """Call `layer.backprop`, with ordinary arrays unless the layer is lazy."""
    if layer.lazy:
        return layer.backprop(df_output, cache, ctx)
    df_output = ctx.ops.evaluate(df_output)
    with ctx.ops.eager():
        result = layer.backprop(df_output, cache, ctx)
        if not (_is_pair(result) and isinstance(result[1], dict)):
            name = type(layer).__name__
            raise InputError(f"{name}.backprop must return (df_input, {{parameter: gradient}})")
        df_input, gradients = result
        # Now, in case one reads a parameter that is updated before it.
        return df_input, {p: ctx.ops.evaluate(g) for p, g in gradients.items()}


def merge(parts: Iterable[Gradients], ops: Ops) -> Gradients:
    """One gradient per parameter: a tied one gets the sum over its uses."""
    uses: dict[Parameter, list[Any]] = {}
    for gradients in parts:
        for parameter, gradient in gradients.items():
            uses.setdefault(parameter, []).append(gradient)
    return {parameter: ops.add(terms) for parameter, terms in uses.items()}


def stacked_shape(models: int, shape: Shape) -> Shape:
    """The shape that a parameter has while layers run."""
    return models, *(1,) * (2 - len(shape)), *shape


def with_values(layer: Layer, values: dict[Parameter, Array]) -> Any:
    """A copy of the layer whose parameters hold other arrays."""
    return copy.deepcopy(layer, {id(p): replace(p, value=value) for p, value in values.items()})


def _is_pair(result: object) -> bool:
    """Whether it is a tuple of two. A bare array would unpack too, along its models axis."""
    return isinstance(result, tuple) and len(result) == 2


def run_on_host(layer: Layer, x: Array, ctx: Context | None = None) -> Any:
    """The output (rows, n_out) for x (rows, n_in), outside training and without a stack."""
    ctx = ctx or Context(NumpyOps())
    ops = ctx.ops
    values = {
        p: ops.array(p.value).reshape(stacked_shape(1, p.value.shape))
        for p in layer.parameters().values()
    }
    output, _ = run_forward(with_values(layer, values), ops.batch(x), ctx)
    return x if isinstance(output, Sparse) else np.asarray(ops.evaluate(output)[0])

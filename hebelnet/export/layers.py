"""Each built-in layer's forward pass outside training, on values of shape (rows, columns)."""

import functools
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from hebelnet import activations, layers
from hebelnet.backends.derivatives import value_only
from hebelnet.core.errors import InputError
from hebelnet.export.graph import Value, joined, mean, node, side_by_side
from hebelnet.layers.chain import Chain
from hebelnet.layers.embeddings.categorical import Embedding
from hebelnet.layers.embeddings.lookup import Lookup
from hebelnet.layers.embeddings.periodic import wave
from hebelnet.layers.embeddings.piecewise_linear import ramp
from hebelnet.layers.link_terms import START, BypassChain, LinkTerms
from hebelnet.layers.recurrent.steps import Steps
from hebelnet.model.neural_net import NeuralNet

ACTIVATIONS: dict[str, Callable[[Value], Value]] = {
    "linear": lambda z: z,
    "relu": functools.partial(node, "Relu"),
    "leaky_relu": functools.partial(node, "LeakyRelu", alpha=0.01),
    "sigmoid": functools.partial(node, "Sigmoid"),
    "tanh": functools.partial(node, "Tanh"),
    "gelu": lambda z: activations.gelu(z)[0],
    "silu": lambda z: z * node("Sigmoid", z),
    "selu": functools.partial(node, "Selu"),
    "mish": lambda z: z * node("Tanh", node("Softplus", z)),
    "sin": functools.partial(node, "Sin"),
    "gelu_exact": lambda z: 0.5 * z * (1 + node("Erf", z * 0.5**0.5)),
}


def forward(layer: Any, x: Value) -> Value:
    result: Value = ONNX_FORMS[type(layer)](layer, x)
    return result


def require_exportable(model: NeuralNet) -> None:
    """Refuse layers with no ONNX form. The exact class counts: a subclass may compute anything."""
    for name in model.preprocessing.table.words if model.preprocessing.table else ():
        raise InputError(
            f"column {name!r} (text) cannot be exported, since ONNX cannot hash words; train "
            "with it under drop, or with the type category under columns"
        )
    for name, layer in model.walk():
        if type(layer) not in (*ONNX_FORMS, LinkTerms, Steps):
            raise InputError(
                f"layer {name} ({type(layer).__name__}) cannot be exported: only hebelnet's own "
                "layers, except lstm, have a form in ONNX"
            )
    if model.preprocessing.steps:
        raise InputError("a model that reads sequences cannot be exported")


def _activated(layer: Any, z: Value) -> Value:
    if isinstance(layer.activation, str):
        return ACTIVATIONS[layer.activation](z)
    try:
        y: Value = value_only(layer.activation.function, z)
    except InputError as error:
        raise InputError(
            f"the activation {layer.activation} cannot be exported: {error}"
        ) from error
    return y


def _affine(layer: Any, x: Value) -> Value:
    return node("Gemm", x, layer.weights.value, layer.bias.value)


def _hidden(layer: layers.HiddenLayer, x: Value) -> Value:
    return _activated(layer, _affine(layer, x))


def _parametric(layer: layers.ParametricLayer, x: Value) -> Any:
    z = _affine(layer, x)
    return z + (_activated(layer, z) - z) * layer.bend.value


def _maxout(layer: layers.MaxoutLayer, x: Value) -> Value:
    z, n = _affine(layer, x), layer.units
    return node("Max", *(z.columns(p * n, (p + 1) * n) for p in range(layer.pieces)))


def _batch_norm(layer: layers.BatchNorm, x: Value) -> Value:
    u = (x - layer.mean.value) / np.sqrt(layer.variance.value + layer.eps)
    return _activated(layer, u * layer.gain.value + layer.bias.value)


def _layer_norm(layer: layers.LayerNorm, x: Value) -> Value:
    y = node("LayerNormalization", x, layer.gain.value, layer.bias.value, epsilon=layer.eps)
    return _activated(layer, y)


def _chain(layer: Chain, x: Value) -> Value:
    return functools.reduce(lambda y, inner: forward(inner, y), layer.layers, x)


def _bypass_chain(network: BypassChain, x: Value) -> Any:
    """See `LinkTerms`."""
    *trunk, terms, head = cast(list[Any], network.layers)
    h, bypass = _chain(Chain(trunk), x.columns(0, -network.columns)), x.columns(-network.columns)
    parts = [bypass.columns(0, 1)] if terms.has_offset else []
    if terms.heights:
        heights = node("Softplus", forward(terms.heights, h) + START)
        parts.append(node("ReduceSum", heights * bypass.columns(int(terms.has_offset)), [1]))
    return forward(head, h) + joined("Sum", parts) * np.isin(range(head.n_out()), terms.outputs)


def _columns(layer: layers.Columns, x: Value) -> Value:
    parts = zip(layer.owners, layer.ranges, strict=True)
    ys = [forward(layer.stacks[i], x.columns(start, stop)) for i, (start, stop) in parts]
    return side_by_side(ys) if layer.combine == "concatenate" else joined(layer.combine.title(), ys)


def _batch_ensemble(layer: layers.BatchEnsemble, x: Value) -> Value:
    outputs = []
    for member in range(layer.members):
        y = x * layer.gains[0].value[member]
        for inner, gain in zip(layer.body.layers, layer.gains[1:], strict=True):
            y = forward(inner, y) * gain.value[member]
        outputs.append(y)
    return mean(outputs)


def _embedding(layer: Embedding, x: Value) -> Value:
    index = (x.columns(layer.numbers) + layer.offsets.value).astype(np.int64)
    table = layer.table.value.astype(np.float32, copy=False)  # Gather gives its table's type
    vectors = _flat(node("Gather", table, index), len(layer.sizes) * layer.width)
    return side_by_side([x.columns(0, layer.numbers), vectors]) if layer.numbers else vectors


def _lookup(layer: Lookup, x: Value) -> Value:
    parts = [x.columns(0, layer.others)] * (layer.others > 0)
    parts = [_embedding(layer.categories, parts[0])] if layer.categories else parts
    for i, table in enumerate(layer.ids, layer.others):
        index = x.columns(i, i + 1).astype(np.int64)
        parts.append(_flat(node("Gather", table.value.astype(np.float32), index), layer.width))
    return side_by_side(parts)


def _number_embedding(basis: Callable[..., Value], names: str, layer: Any, x: Value) -> Value:
    """An embedding whose `basis` takes the parameters `names`. h is (numbers, rows, size)."""
    if not layer.numbers:
        return x
    numbers = node("Transpose", x.columns(0, layer.numbers)).with_axis(2)
    h = basis(numbers, *(getattr(layer, name).value[:, None] for name in names.split()))
    vectors = h @ layer.weights.value.reshape(-1, layer.width, layer.size).mT
    by_row = node("Transpose", vectors, perm=[1, 0, 2])
    return side_by_side([x, _flat(by_row, layer.numbers * layer.width)])


def _flat(x: Value, width: int) -> Value:
    return node("Reshape", x, [-1, width])


ONNX_FORMS: dict[type, Callable[[Any, Value], Any]] = {
    BypassChain: _bypass_chain,
    Chain: _chain,
    Embedding: _embedding,
    Lookup: _lookup,
    layers.BatchEnsemble: _batch_ensemble,
    layers.BatchNorm: _batch_norm,
    layers.Columns: _columns,
    layers.Dropout: lambda layer, x: x,
    layers.GaussianNoise: lambda layer, x: x,
    layers.TextNoise: lambda layer, x: x,
    layers.HiddenLayer: _hidden,
    layers.InputScale: lambda layer, x: x * layer.gain.value,
    layers.KOfNLayer: _affine,
    layers.LayerNorm: _layer_norm,
    layers.LinearRegressionLayer: _affine,
    layers.LogisticLayer: _affine,
    layers.MaxoutLayer: _maxout,
    layers.MultitaskTopLayer: lambda layer, x: side_by_side([_affine(h, x) for h in layer.heads]),
    layers.ParametricLayer: _parametric,
    layers.PeriodicEmbedding: functools.partial(
        _number_embedding, lambda *args: wave(*args)[0], "frequency phase"
    ),
    layers.PiecewiseLinearEmbedding: functools.partial(_number_embedding, ramp, "middle slope"),
    layers.Residual: lambda layer, x: x + forward(layer.body, x),
    layers.SoftmaxLayer: _affine,
}

"""From layers to PyTorch's modules."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from hebelnet import layers
from hebelnet.core.errors import InputError, require, requiring_extra
from hebelnet.data import Preprocessing
from hebelnet.layers import Parameter
from hebelnet.model.ensemble import Ensemble
from hebelnet.model.neural_net import NeuralNet
from hebelnet.model.pytorch.activations import MODULES
from hebelnet.schedules import Schedule

Modules = Iterator[Any]


def to_torch(model: NeuralNet) -> Any:
    """An `nn.Sequential` in `eval` mode with a copy of the weights, for rows of floats.

    It gives the logits for classes, and for a regression the prediction, or with a log link its
    logarithm. Standard scaling becomes a first, frozen `Linear`.
    """
    with requiring_extra("torch", "to_torch"):
        import torch

    require(isinstance(model, NeuralNet), "model", model, "a NeuralNet")
    if isinstance(model, Ensemble):
        raise InputError("an ensemble is no sequence of layers; convert each of its members")
    model.require_built()
    modules = list(_scaling(model.preprocessing, torch))
    for i, layer in enumerate(model.layers):
        try:
            if type(layer) not in CONVERTERS:
                raise InputError("torch.nn has no such module")
            modules += CONVERTERS[type(layer)](layer, torch)
        except InputError as error:
            raise InputError(
                f"layer {i} ({type(layer).__name__}) has no counterpart: {error}"
            ) from error
    return torch.nn.Sequential(*modules).eval()


def _scaling(p: Preprocessing, torch: Any) -> Modules:
    scaler = p.scaler
    lacks = {
        "sequences": p.steps,
        "free text": p.table and p.table.words,
        "categories, ids or dates": p.table and set(p.table.types.values()) != {"number"},
        "the robust scaling's clip": scaler and scaler.clip,
        "flags of gaps, or second copies of heavy tails": scaler
        and scaler.width > len(scaler.gain),
        "whitening": p.whitener,
        "an offset or monotone constraints": p.bypass,
    }
    if found := [name for name, present in lacks.items() if present]:
        advice = "" if found[0] in ("sequences", "free text") else "; export it as ONNX"
        raise InputError(f"the preprocessing has {found[0]}, which torch.nn lacks{advice}")
    if scaler:
        center = scaler.center
        if scaler.is_far_from_zero:  # or float32 would lose the difference in the product
            yield _diagonal(np.ones_like(center), -center.astype(np.float32), torch)
            center = center - center.astype(np.float32)
        yield _diagonal(scaler.gain, -center * scaler.gain, torch)


def _dense(layer: Any, torch: Any, scale: Any = 1.0, offset: Any = 0.0) -> Modules:
    linear = torch.nn.Linear(*layer.weights.value.shape, device="meta")  # which draws no numbers
    linear.weight = _tensor(layer.weights, (layer.weights.value * scale).T, torch)
    linear.bias = _tensor(layer.bias, layer.bias.value * scale + offset, torch)
    yield linear


def _regression(layer: Any, torch: Any) -> Modules:
    (offset, scale), loss = layer.units(), layer.cell_loss
    if loss.outputs_per_target > 1 or loss.estimated_quantiles:
        raise InputError("its variances or sorted quantiles take more than a Linear")
    return _dense(layer, torch, *((1.0, np.log(scale)) if loss.log_link else (scale, offset)))


def _hidden(layer: Any, torch: Any) -> Modules:
    yield from _dense(layer, torch)
    yield from _activated(layer, torch)


def _parametric(layer: Any, torch: Any) -> Modules:
    if layer.activation != "relu":
        raise InputError("only with ReLU is it a PReLU")
    prelu = torch.nn.PReLU(layer.units)
    prelu.weight = _tensor(layer.bend, 1 - layer.bend.value, torch)
    return iter([*_dense(layer, torch), prelu, *_dropout(layer.dropout, torch)])


def _normalization(layer: Any, torch: Any) -> Modules:
    width = len(layer.gain.value)
    if isinstance(layer, layers.BatchNorm):
        module = torch.nn.BatchNorm1d(width, layer.eps, layer.momentum)
        module.running_mean, module.running_var = (
            _tensor(p, p.value, torch).data for p in (layer.mean, layer.variance)
        )
    else:
        module = torch.nn.LayerNorm(width, layer.eps)
    module.weight, module.bias = (_tensor(p, p.value, torch) for p in (layer.gain, layer.bias))
    return iter([module, *_activated(layer, torch)])


def _activated(layer: Any, torch: Any) -> Modules:
    if layer.activation in MODULES:
        kind, settings = MODULES[layer.activation]
        yield getattr(torch.nn, kind)(**settings)
    elif layer.activation != "linear":
        raise InputError(f"torch.nn has no module for the activation {layer.activation}")
    yield from _dropout(layer.dropout, torch)


def _dropout(rate: float | Schedule, torch: Any) -> Modules:
    """A schedule gives its highest rate."""
    if rate := max(rate.extremes()) if isinstance(rate, Schedule) else rate:
        yield torch.nn.Dropout(rate)


def _diagonal(gain: np.ndarray, bias: np.ndarray, torch: Any) -> Any:
    linear, frozen = (
        torch.nn.Linear(len(gain), len(gain), device="meta"),
        Parameter(gain, frozen=True),
    )
    linear.weight, linear.bias = _tensor(frozen, np.diag(gain), torch), _tensor(frozen, bias, torch)
    return linear


def _tensor(parameter: Parameter, value: np.ndarray, torch: Any) -> Any:
    copied = torch.from_numpy(np.array(value, np.float32, order="C"))
    return torch.nn.Parameter(copied, requires_grad=not parameter.frozen)


CONVERTERS: dict[type, Callable[[Any, Any], Modules]] = {
    layers.BatchNorm: _normalization,
    layers.Dropout: lambda layer, torch: _dropout(layer.rate, torch),
    layers.HiddenLayer: _hidden,
    layers.InputScale: lambda layer, torch: iter(
        [_diagonal(layer.gain.value, 0 * layer.gain.value, torch)]
    ),
    layers.LayerNorm: _normalization,
    layers.LinearRegressionLayer: _regression,
    layers.LogisticLayer: _dense,
    layers.ParametricLayer: _parametric,
    layers.SoftmaxLayer: _dense,
}

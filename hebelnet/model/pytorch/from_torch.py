"""From PyTorch's modules to layers."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hebelnet.core.errors import InputError, require, requiring_extra
from hebelnet.data import DataProvider
from hebelnet.layers import (
    BatchNorm,
    Dropout,
    HiddenLayer,
    Layer,
    LayerNorm,
    LinearRegressionLayer,
    LogisticLayer,
    OutputLayer,
    ParametricLayer,
    SoftmaxLayer,
)
from hebelnet.model.neural_net import NeuralNet
from hebelnet.model.pytorch.activations import name_of


@dataclass
class Draft:
    """A layer to be, which the activation and the dropout after it can still join.

    `values` has each parameter's, and whether it is frozen.
    """

    kind: type[Layer]
    arguments: dict[str, Any]
    values: dict[str, tuple[np.ndarray, bool]] = field(default_factory=dict)

    @property
    def is_open(self) -> bool:
        """Whether it has neither of those yet."""
        return self.arguments.get("activation") == "linear" and "dropout" not in self.arguments


def from_torch(sequential: Any, head: OutputLayer | None = None) -> NeuralNet:
    """A model with a copy of the weights of an `nn.Sequential`, and its outputs in `eval` mode.

    Its last `Linear` becomes the output layer: a softmax before a last `Softmax` or `LogSoftmax`, a
    logistic one before a `Sigmoid`, and else a regression. For logits, pass `head=SoftmaxLayer()`.
    """
    with requiring_extra("torch", "from_torch"):
        from torch import nn

    require(type(sequential) is nn.Sequential, "sequential", type(sequential), "an nn.Sequential")
    modules = list(_flattened(sequential, nn, ""))
    modules = modules[1:] if modules and _flattens_rows(modules[0][1], nn) else modules
    if modules and (implied := _implied_head(modules[-1][1], nn)):
        require(
            head is None or isinstance(head, implied),
            "head",
            head,
            f"a {implied.__name__}, as the last module says",
        )
        head, modules = head or implied(), modules[:-1]
    head = head or LinearRegressionLayer(standardize=False)
    require(isinstance(head, OutputLayer), "head", head, "an output layer, such as SoftmaxLayer()")
    require(not head.parameters(), "head", head, "a new layer; give it a trained one's classes")
    _require_untied(modules)
    if (inputs := next(filter(None, (_inputs(module) for _, module in modules)), None)) is None:
        raise InputError(
            "the sequential has no Linear or normalisation, which would tell its width"
        )

    drafts: list[Draft] = []
    width = inputs
    for place, module in modules:
        if _inputs(module) not in (None, width):
            raise InputError(f"module {place}, {module}, gets {width} inputs")
        try:
            _add(drafts, module, width, nn)
        except InputError as error:
            raise InputError(f"module {place}, {module}, has no counterpart: {error}") from error
        width = getattr(module, "out_features", width)
    last = (
        drafts.pop() if drafts[-1].kind is HiddenLayer and drafts[-1].is_open else _identity(width)
    )
    return _built([*(d.kind(**d.arguments) for d in drafts), head], [*drafts, last], inputs, width)


def _add(drafts: list[Draft], module: Any, width: int, nn: Any) -> None:
    kind, last = type(module), drafts[-1] if drafts else None
    if kind is nn.Linear:
        weights, frozen = _value(module.weight, 0)
        values = {
            "weights": (weights.T, frozen),
            "bias": _value(module.bias, np.zeros(len(weights))),
        }
        drafts.append(Draft(HiddenLayer, {"units": len(weights), "activation": "linear"}, values))
    elif kind in (nn.BatchNorm1d, nn.LayerNorm):
        drafts.append(_normalization(module, width, kind is nn.BatchNorm1d))
    elif (
        kind is nn.Dropout
        and last
        and "activation" in last.arguments
        and "dropout" not in last.arguments
    ):
        last.arguments["dropout"] = module.p
    elif kind is nn.Dropout:
        drafts.append(Draft(Dropout, {"rate": module.p}))
    elif name := name_of(module, nn):
        drafts += [] if last and last.is_open else [_identity(width)]
        drafts[-1].arguments["activation"] = name
    elif kind in (nn.PReLU, nn.LeakyReLU):
        drafts += [] if last and last.is_open and last.kind is HiddenLayer else [_identity(width)]
        slope, frozen = _value(
            getattr(module, "weight", None), getattr(module, "negative_slope", 0)
        )
        drafts[-1].kind, drafts[-1].arguments["activation"] = ParametricLayer, "relu"
        drafts[-1].values["bend"] = np.broadcast_to(1 - slope, width), frozen
    else:
        raise InputError(
            "linear layers, the usual activations, Dropout, BatchNorm1d and LayerNorm do"
        )


def _normalization(module: Any, width: int, over_batch: bool) -> Draft:
    arguments = {"activation": "linear", "eps": module.eps}
    values = {
        "gain": _value(module.weight, np.ones(width)),
        "bias": _value(module.bias, np.zeros(width)),
    }
    if not over_batch:
        if len(module.normalized_shape) > 1:
            raise InputError("rows have one axis here")
        return Draft(LayerNorm, arguments, values)
    if module.running_mean is None or module.momentum is None:
        raise InputError("it needs running statistics, and a momentum")
    values |= {"mean": _value(module.running_mean, 0), "variance": _value(module.running_var, 1)}
    return Draft(BatchNorm, arguments | {"momentum": module.momentum}, values)


def _identity(width: int) -> Draft:
    """To carry an activation that follows no linear layer, or to be the head after one."""
    values = {"weights": (np.eye(width), True), "bias": (np.zeros(width), True)}
    return Draft(HiddenLayer, {"units": width, "activation": "linear"}, values)


def _built(layers: list[Layer], drafts: list[Draft], inputs: int, outputs: int) -> NeuralNet:
    model = NeuralNet(layers)
    if outputs == 1 and isinstance(model.head, SoftmaxLayer):
        raise InputError("a softmax needs two outputs or more; for one logit, use LogisticLayer()")
    if (y := model.head.example_targets(2, outputs)) is None:
        raise InputError(
            f"{model.head!r} must learn from targets, which from_torch lacks; give it its "
            "classes and their weights, or convert with another head and then call with_head"
        )
    model.build(DataProvider(np.zeros((2, inputs)), y.reshape(2, -1)))
    if model.head.n_out() != outputs:
        raise InputError(f"head has {model.head.n_out()} outputs, but the last module {outputs}")
    for layer, draft in zip(model.layers, drafts, strict=True):
        for name, (value, frozen) in draft.values.items():
            parameter = layer.parameters()[name]
            parameter.value = np.array(value, np.float32, order="C")
            parameter.frozen |= frozen
    model.preprocessing.distribution = None  # which is that of the made-up rows
    model.steps_trained = 1  # so that copies start from these weights
    return model


def _flattened(module: Any, nn: Any, place: str) -> Iterator[tuple[str, Any]]:
    """The exact class counts, here and below: a subclass may compute anything."""
    # PyTorch has no public way to list a module's hooks.
    if any(vars(module).get(key) for key in ("_forward_hooks", "_forward_pre_hooks")):
        raise InputError(
            f"{f'module {place}' if place else 'the sequential'} has a hook, which has no "
            "counterpart; remove it, and any spectral_norm, weight_norm or prune"
        )
    if type(module) is nn.Sequential:
        for i, inner in enumerate(module):
            yield from _flattened(inner, nn, f"{place}.{i}".lstrip("."))
    elif type(module) is not nn.Identity:
        yield place, module


def _flattens_rows(module: Any, nn: Any) -> bool:
    """Preprocessing does that too."""
    return type(module) is nn.Flatten and (module.start_dim, module.end_dim) == (1, -1)


def _implied_head(module: Any, nn: Any) -> Any:
    if type(module) in (nn.Softmax, nn.LogSoftmax) and module.dim in (None, 1, -1):
        return SoftmaxLayer
    return LogisticLayer if type(module) is nn.Sigmoid else None


def _inputs(module: Any) -> int | None:
    widths = [getattr(module, key, None) for key in ("in_features", "num_features")]
    widths += getattr(module, "normalized_shape", ())[-1:]
    return next((int(width) for width in widths if width), None)


def _require_untied(modules: list[tuple[str, Any]]) -> None:
    owners: dict[int, str] = {}
    for place, module in modules:
        for parameter in module.parameters():
            if (first := owners.setdefault(id(parameter), place)) != place:
                raise InputError(
                    f"modules {first} and {place} share weights, which a copy would untie"
                )


def _value(tensor: Any, absent: Any) -> tuple[np.ndarray, bool]:
    if tensor is None:
        return np.asarray(absent), True
    return tensor.detach().cpu().float().numpy(), not tensor.requires_grad

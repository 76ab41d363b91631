"""Checking the layers' backward passes against finite differences."""

import copy
from typing import Any

import numpy as np

from hebelnet.backends.cpu import NumpyOps
from hebelnet.core.errors import InputError, require
from hebelnet.data import DataProvider, Provider
from hebelnet.data.subset import weighted_rows
from hebelnet.layers.base import Context, buffers_of
from hebelnet.layers.chain import stacked_shape, with_values
from hebelnet.layers.heads.output import run_loss
from hebelnet.layers.parameter import Parameter
from hebelnet.model.ensemble import Ensemble
from hebelnet.model.neural_net import NeuralNet
from hebelnet.schedules import Clock, Schedule, values_at

ROWS, ENTRIES = 64, 12
STEPS = 1e-5, 1e-6, 1e-7
AGREEMENT = 1e-6  # a relative error that needs no second look
ROUNDING = 16 * np.finfo(float).eps  # of a loss of about 1


def check_gradients(model: NeuralNet, x: Any, y: Any = None) -> dict[str, float]:
    """The largest relative error of backpropagation, by name, for each parameter that is trained.

    It is measured against central differences of the training loss on up to 64 of the rows, in
    float64 on the CPU, with fixed dropout masks. Correct layers stay below 1e-5. The check runs on
    a copy of the model, which it builds if need be.
    """
    require(isinstance(model, NeuralNet), "model", model, "a NeuralNet or an Ensemble")
    if isinstance(x, Provider) and y is not None:
        raise InputError("a provider brings its own targets; pass it alone")
    data = x if isinstance(x, Provider) else DataProvider(x, y)
    if isinstance(model, Ensemble):
        each = enumerate(check_gradients(member, data) for member in model.members)
        return {
            model.prefix(i) + name: error for i, errors in each for name, error in errors.items()
        }
    model, rng = copy.deepcopy(model), np.random.default_rng(0)
    model.build(data)
    with np.errstate(all="ignore"):
        objective = _Objective(model, data, rng)
        errors = {p: _largest_error(objective, p, rng) for p in objective.gradients}
    return {name: errors[p] for name, p in objective.parameters.items() if p in errors}


class _Objective:
    """One batch's training loss as a function of the parameters, and backprop's `gradients`."""

    def __init__(self, model: NeuralNet, data: Provider, rng: np.random.Generator) -> None:
        x, targets, weights, _ = model.encoded(weighted_rows(data)).sample(0)
        rows = np.flatnonzero(weights.any(axis=1))[:ROWS]
        if not len(rows):
            raise InputError("no row has both a target and a weight above 0")
        totals = weights[rows].sum(axis=0)
        loss_weights = weights[rows] / np.where(totals > 0, totals, 1) * model.head.task_weights
        self.x, self.targets, self.loss_weights = (
            NumpyOps(np.float64).batch(a.astype(float) if isinstance(a, np.ndarray) else a)
            for a in (x[rows], targets[rows], loss_weights)
        )
        named = model.parameters()
        self.network = with_values(model.network(), {p: _start(p, rng) for p in named.values()})
        self.parameters: dict[str, Parameter] = dict(
            zip(named, self.network.parameters().values(), strict=True)
        )
        for _, layer in self.network.walk():
            for key in layer.settings:
                if isinstance(setting := getattr(layer, key), Schedule):
                    setattr(layer, key, float(values_at(setting, Clock(np.zeros(1, int), 1, 1))[0]))
        buffers = (p for _, layer in self.network.walk() for p in buffers_of(layer))
        self.buffers = {p: p.value.copy() for p in buffers}

        self.loss, df_z, cache, ctx = self._forward()
        if not np.isfinite(self.loss):
            raise InputError(f"cannot check the gradients, since the loss is {self.loss}")
        found = self.network.backprop(df_z, cache, ctx)[1]
        self.gradients: dict[Parameter, np.ndarray] = {}
        for name, p in self.parameters.items():
            if not p.frozen:
                gradient = ctx.ops.evaluate(found[p]) if p in found else np.zeros_like(p.value)
                if np.shape(gradient) != p.value.shape:
                    shapes = f"{np.shape(gradient)}, not its parameter's {p.value.shape}"
                    raise InputError(f"the gradient of {name} has the shape {shapes}")
                self.gradients[p] = np.array(gradient, float).ravel()

    def slope(
        self, p: Parameter, at: np.ndarray, direction: Any, step: float
    ) -> tuple[float, float]:
        """The central difference along a direction in some entries, and how far it may be off.

        That is rounding, and the gap to a one-sided difference, which covers a kink such as ReLU's.
        """
        start, losses = p.value.flat[at], []
        for sign in 1, -1:
            p.value.flat[at] = start + sign * step * direction
            losses.append(self._forward()[0])
        p.value.flat[at] = start
        gap = abs(sum(losses) - 2 * self.loss) + ROUNDING * (1 + abs(self.loss))
        return (losses[0] - losses[1]) / (2 * step), gap / (2 * step)

    def _forward(self) -> tuple[float, Any, Any, Context]:
        for p, value in self.buffers.items():
            p.value = value.copy()
        rows = self.targets.shape[1]
        ctx = Context(NumpyOps(np.float64), True, np.full((1, rows, 1), 1 / rows))
        z, cache = self.network.feed_forward(self.x, ctx)
        losses, df_z = run_loss(self.network.layers[-1], z, self.targets, self.loss_weights, ctx)
        return float((losses * self.loss_weights).sum()), df_z, cache, ctx


def _start(p: Parameter, rng: np.random.Generator) -> np.ndarray:
    """A value near the parameter's, since zero weights or unit gains would hide mistakes."""
    value = np.array(p.value, float, order="C").reshape(stacked_shape(1, p.value.shape))
    if p.frozen:
        return value
    size = np.where(value == 0, value.shape[-2] ** -0.5, abs(value))
    return np.asarray(value + 0.2 * size * rng.uniform(-1, 1, value.shape))


def _largest_error(objective: _Objective, p: Parameter, rng: np.random.Generator) -> float:
    """Over a few entries at random, and the one that a search through all of them points to."""
    if not np.isfinite(objective.gradients[p]).all():
        return np.inf
    entries = rng.choice(p.value.size, min(p.value.size, ENTRIES), replace=False).tolist()
    if p.value.size > ENTRIES:
        entries.append(_suspect(objective, p, rng))
    return max((_error(objective, p, i) for i in entries), default=0.0)


def _suspect(objective: _Objective, p: Parameter, rng: np.random.Generator) -> int:
    """Bisection: go on in the half whose entries disagree more, along a random direction."""
    entries, direction = np.arange(p.value.size), rng.standard_normal(p.value.size)

    def disagreement(at: np.ndarray) -> float:
        slope, doubt = objective.slope(p, at, direction[at], STEPS[-1])
        return float(abs(slope - objective.gradients[p][at] @ direction[at]) - doubt)

    while len(entries) > 1:
        halves = np.array_split(entries, 2)
        scores = list(map(disagreement, halves))
        entries = halves[np.argmax(scores)]
        if max(scores) <= 0:
            break
    return int(entries[0])


def _error(objective: _Objective, p: Parameter, i: int) -> float:
    """One entry's relative error, less what the differences themselves may be off by."""
    claimed, errors = float(objective.gradients[p][i]), []
    for step in STEPS:
        slope, doubt = objective.slope(p, np.array([i]), 1, step * max(1, abs(p.value.flat[i])))
        miss, size = abs(slope - claimed), max(abs(slope), abs(claimed))
        if miss <= AGREEMENT * size:
            return miss / size if size else 0.0
        errors.append(max(miss - doubt, 0) / size if np.isfinite(slope) else np.inf)
    return float(min(errors))

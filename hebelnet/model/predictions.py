"""A model's predictions as named columns, a block of rows at a time."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from hebelnet.core.errors import InputError, require
from hebelnet.data import Provider
from hebelnet.data.provider import is_table
from hebelnet.layers.heads.base import Head
from hebelnet.layers.heads.output import OutputLayer
from hebelnet.model.blend import Blend
from hebelnet.model.ensemble import Ensemble
from hebelnet.model.explain.intervals import interval_inputs
from hebelnet.model.explain.perturbing import Perturber
from hebelnet.model.explain.shapley import Explanation
from hebelnet.model.inference import pooling
from hebelnet.model.inference.predictor import checked
from hebelnet.model.neural_net import NeuralNet

Columns = Iterator[tuple[str, np.ndarray]]


def prediction_blocks(
    model: NeuralNet,
    data: Provider,
    ids: Sequence[str],
    layer: int | None,
    device: str,
    explain: bool = False,
    coverage: float | None = None,
    typed: bool = False,
) -> Iterator[dict[str, np.ndarray]]:
    """The input's columns `ids`, the predictions, and the activations of `layers[layer]`.

    With a `coverage` their intervals follow, and with `explain` each column's share in them.
    The `ids` are texts, or if `typed` Arrow's arrays.
    """
    has_spread = isinstance(model, Ensemble) and not isinstance(model, Blend)
    if layer is not None:
        require(not has_spread, "--layer", layer, "left out for an ensemble")
        depth = model.depth_of("--layer", layer)
    predictor = model.live_predictor(data, device)
    explainer = explain and model.explainer(
        Perturber(model.live_predictor(data, device, compiled=True))
    )
    for rows, encoded in predictor.blocks(data):
        copied = list(_copied(rows.x, ids, typed))
        added = list(_shares(explainer.explain(rows))) if explainer else []
        raw = [] if coverage is None else interval_inputs(model.preprocessing, [rows])
        for start in range(0, len(rows.weights), predictor.block):
            part = slice(start, start + predictor.block)
            inputs = [x[part] for x in encoded]
            outputs, spread = predictor.outputs(inputs), None
            if has_spread:
                with np.errstate(all="ignore"):  # the rows that overflow are named below
                    spread = pooling.spread([member.head for member in predictor.members], outputs)
            z = checked(predictor.pooled(outputs), rows.start + start)
            columns = [(name, values[part]) for name, values in copied]
            columns += output_columns(model.head, z, model.target_names, spread)
            if coverage is not None:
                columns += _bounds(model, [x[part] for x in raw], z, coverage)
            columns += [(name, values[part]) for name, values in added]
            if layer is not None:
                activations = predictor.outputs(inputs, depth=depth)[0]
                columns += [(f"activation_{i}", a) for i, a in enumerate(activations.T)]
            names = [name for name, _ in columns]
            if len(set(names)) < len(names):
                twice = next(name for name in names if names.count(name) > 1)
                raise InputError(f"the predictions would have two columns called {twice!r}")
            yield dict(columns)


def _copied(x: Any, ids: Sequence[str], typed: bool) -> Columns:
    """As the file has them, so that 007 keeps its zeros."""
    require(
        is_table(x) or not ids, "--id", ids, "left out for an array, which has no columns' names"
    )
    for name in x.source.require(ids, " for --id") if ids else ():
        yield name, x.values(name) if typed else np.asarray(x.verbatim(name))


def _bounds(model: NeuralNet, inputs: list[np.ndarray], z: np.ndarray, coverage: float) -> Columns:
    tasks = {task.name: task for task in model.head.task_parts(model.target_names)}
    for name, bounds in model.bounds(inputs, z, coverage).items():
        endings = _endings(tasks[name].target_names, bounds.shape[2], f"_{name}" * bool(name))
        for kind, values in zip(("lower", "upper"), bounds, strict=True):
            yield from zip((kind + end for end in endings), values.T, strict=True)


def _shares(e: Explanation) -> Columns:
    values = e.values.reshape(*e.values.shape[:2], len(e.outputs)).astype(np.float32)
    for k, (output, base) in enumerate(zip(e.outputs, np.ravel(e.base), strict=True)):
        end = f"_{output}" * (len(e.outputs) > 1)
        yield f"base{end}", np.full(len(values), base, np.float32)
        yield from ((f"contribution_{c}{end}", values[:, j, k]) for j, c in enumerate(e.columns))


def _endings(targets: Sequence[str], width: int, task: str) -> list[str]:
    """With several columns, each is named by its target, or else by its number."""
    if width == 1:
        return [task]
    return (
        [f"_{t}" for t in targets]
        if len(targets) == width
        else [f"{task}_{i}" for i in range(width)]
    )


def output_columns(
    output: OutputLayer, z: np.ndarray, targets: Sequence[str], spread: Any = None
) -> Columns:
    """Task by task: predictions, probabilities or variances, and the `spread` of an ensemble."""
    for name, head, target_names, columns, _ in output.task_parts(targets):
        of_task = spread[name] if name and spread else spread
        yield from _head(head, z[:, columns], target_names, f"_{name}" * bool(name), of_task)


def _head(head: Head, z: np.ndarray, targets: Sequence[str], task: str, spread: Any) -> Columns:
    predicted = np.asarray(head.predict(z)).reshape(len(z), -1)
    width = predicted.shape[1]
    suffixes = _endings(
        [f"{task[1:]}_" * bool(task) + name for name in head.output_names()] or targets, width, task
    )
    results, labels = [("prediction", suffixes, predicted)], suffixes
    with suppress(InputError):  # not every head has probabilities, or a variance
        chances = head.probabilities(z).reshape(len(z), -1)
        classes = head.class_labels() or list(range(chances.shape[1]))
        classes = [int(c) if isinstance(c, float) and c.is_integer() else c for c in classes]
        by_target = width == chances.shape[1] > 1
        labels = suffixes if by_target else [f"{task}_{label}" for label in classes]
        results.append(("probability", labels, chances))
    with suppress(InputError):
        results.append(("variance", suffixes, head.variance(z).reshape(len(z), -1)))
    if spread is not None:  # of each probability, or else of each prediction
        results.append(("spread", labels, spread.reshape(len(z), -1)))
    for kind, endings, values in results:
        yield from ((kind + end, column) for end, column in zip(endings, values.T, strict=True))

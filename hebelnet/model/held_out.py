"""What a trained model learns from held-out rows: its threshold and its intervals."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np

from hebelnet.core.notices import quiet
from hebelnet.data import Provider
from hebelnet.data.subset import Subset, sampled
from hebelnet.layers.heads.classifying import ClassifyingHead
from hebelnet.model.explain.intervals import Intervals, fit_intervals, regression_tasks
from hebelnet.model.inference.evaluation import Scored
from hebelnet.model.neural_net import NeuralNet, members_of

MOST_ROWS = 20_000  # for intervals
MOST_TARGETS = 64  # a model with more, such as an autoencoder, gets no intervals


def needs_tuning(model: NeuralNet) -> bool:
    return any(getattr(layer, "needs_tuning", False) is True for _, layer in model.head.walk())


def gets_intervals(model: NeuralNet) -> bool:
    tasks = regression_tasks(model.head, model.target_names)
    return 0 < sum(task.head.n_out() for task in tasks) <= MOST_TARGETS


def learn_from_validation(
    model: NeuralNet, validation: Provider, trained: Provider, device: str, intervals: bool
) -> None:
    with quiet(logging.WARNING):  # training has said what is odd in these rows
        if needs_tuning(model):
            _tune(model, model.scored(validation, device))
        if intervals and gets_intervals(model):
            held_out, shaping = (
                model.scored(sampled(rows, MOST_ROWS), device) for rows in (validation, trained)
            )
            model.intervals = _intervals(model, held_out, shaping)


def learn_from_out_of_fold(model: NeuralNet, scored: Scored) -> None:
    """`scored` is in the terms of the model's own output layer and preprocessing."""
    _tune(model, scored)
    model.intervals = _out_of_fold_intervals(model, scored) if gets_intervals(model) else None


def _out_of_fold_intervals(model: NeuralNet, scored: Scored) -> Intervals:
    if len(scored.z) > MOST_ROWS:
        chosen = np.random.default_rng(0).permutation(len(scored.z)) < MOST_ROWS
        data = replace(scored.data, provider=Subset(scored.data.provider, chosen))
        scored = Scored(data, *(part[chosen] for part in scored[1:]))
    return _intervals(model, scored, scored)


def learned(model: NeuralNet) -> Any:
    """All that this module gives a model, as `adopt` takes it."""
    heads = [task.head for task in model.head.task_parts(())]
    return model.intervals, [getattr(head, "tuned_threshold", None) for head in heads]


def adopt(model: NeuralNet, intervals: Any, thresholds: list[float | None]) -> None:
    model.intervals = intervals
    for member in members_of(model):
        for task, threshold in zip(member.head.task_parts(()), thresholds, strict=True):
            if isinstance(task.head, ClassifyingHead):
                task.head.tuned_threshold = threshold


def _tune(model: NeuralNet, scored: Scored) -> None:
    for _, head, _, outputs, targets in model.head.task_parts(()):
        if head.needs_tuning:
            head.tune(scored.z[:, outputs], scored.targets[:, targets], scored.row_weights)
    adopt(model, *learned(model))  # so that all members agree


def _intervals(model: NeuralNet, held_out: Scored, shaping: Scored) -> Intervals:
    intervals = fit_intervals(held_out, shaping, model.steps_trained)
    with quiet(logging.WARNING):  # or the next prediction would report these rows' gaps
        model.preprocessing.report()
    return intervals

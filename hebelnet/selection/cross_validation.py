"""K-fold cross-validation."""

import copy
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from hebelnet.core.errors import is_number, require_count
from hebelnet.data import Provider
from hebelnet.data.split import Split
from hebelnet.layers.heads.output import OutputLayer
from hebelnet.model import held_out
from hebelnet.model.ensemble import Ensemble
from hebelnet.model.neural_net import NeuralNet, members_of
from hebelnet.optimizers import Optimizer
from hebelnet.selection.cluster import workers_at
from hebelnet.selection.fits import Candidate, Outcome, Workers, fit_all
from hebelnet.selection.folds import Folds
from hebelnet.selection.out_of_fold import common_outputs, with_targets
from hebelnet.training.logging.history import mean_history

log = logging.getLogger("hebelnet")


class CrossValidation:
    """The result of `cross_validate`.

    `scores`, `models` and `histories` have an entry for each fold, and `folds` for each row. In
    a split by time the earliest rows have the fold -1, and NaN or None for a prediction.
    `mean` and `std` hold each metric's mean and sample standard deviation over the folds.
    """

    _learned: Any = None  # in the first release's pickles

    def __init__(self, folds: Folds, outcomes: Sequence[Outcome]) -> None:
        self.folds = np.asarray(folds.fold_of_row)
        self.scores = [outcome.scores for outcome in outcomes if outcome.scores]
        self.models = [outcome.model for outcome in outcomes if outcome.model]
        self.histories = [
            mean_history(fit.histories) if isinstance(fit.model, Ensemble) else fit.histories[0]
            for fit in outcomes
        ]
        self._outputs = [outcome.outputs for outcome in outcomes]
        self.mean, self.std = summary(self.scores)
        whole = self._joined()  # now, so that the result need not hold on to the rows
        if held_out.gets_intervals(whole) or held_out.needs_tuning(whole):
            z = common_outputs(self.models, self._outputs, folds, whole.head)
            held_out.learn_from_out_of_fold(whole, with_targets(whole, folds, z))
        self._learned = held_out.learned(whole)

    @property
    def predictions(self) -> Any:
        """For each row, what the model that did not train on it predicts."""
        return self.out_of_fold(lambda output, z: output.predict(z))

    @property
    def probabilities(self) -> Any:
        return self.out_of_fold(lambda output, z: output.probabilities(z))

    @property
    def ensemble(self) -> Ensemble:
        """All the folds' models as one, with its intervals and threshold from all their rows."""
        whole = self._joined()
        if self._learned:
            held_out.adopt(whole, *self._learned)
        return whole

    def _joined(self) -> Ensemble:
        """Of copies if a threshold is to be tuned, since each fold's model keeps its own."""
        members = [member for model in self.models for member in members_of(model)]
        return Ensemble(copy.deepcopy(members) if held_out.needs_tuning(members[0]) else members)

    def out_of_fold(self, decode: Callable[[OutputLayer, Any], Any]) -> Any:
        """`decode(head, z)` of each fold's held-out outputs z, in the order of the rows."""
        parts = [decode(m.head, z) for m, z in zip(self.models, self._outputs, strict=True)]
        return in_row_order(parts, self.folds)


def cross_validate(
    model: NeuralNet,
    data: Provider,
    optimizer: Optimizer,
    epochs: int = 10,
    *,
    folds: int = 5,
    split: Split = "stratified",
    validation: float | Provider | None = 0.1,
    cluster: str | None = None,
    time: str | int | None = None,
    **options: Any,
) -> CrossValidation:
    """Train a copy of the model for each fold, as one stack. The model itself is not changed.

    The model's seed draws the folds, as `split` says; a provider's groups stay whole. Each copy
    fits its own preprocessing, and picks its best epoch on `validation`: a fraction of its own
    training rows, or a provider. `cluster` is a Ray address; `options` are those of `train`.
    With `time`, a column of dates or numbers, each fold trains only on rows before its own.
    """
    require_count("folds", folds, least=2)
    fold_splits = Folds.of(data, folds, validation, split, getattr(model, "seed", 0), time)
    candidate = Candidate(model, optimizer, options | {"epochs": epochs}, fold_splits, data)
    if members_of(model)[0].is_built:
        log.warning("the folds start from fresh weights, not from those that the model has")
    with workers_at(cluster, options.get("device", "auto")) as workers:
        return cross_validated(candidate, fold_splits, workers)


def cross_validated(candidate: Candidate, fold_splits: Folds, workers: Workers) -> CrossValidation:
    ((_, outcomes),) = fit_all({0: candidate}, workers)
    for fold, outcome in enumerate(outcomes):
        if outcome.error:
            raise type(outcome.error)(f"in fold {fold}: {outcome.error}")
    return CrossValidation(fold_splits, outcomes)


def summary(scores: Sequence[Mapping[str, Any]]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Each metric's mean and deviation over the folds in which it is defined."""
    mean, std = {}, {}
    for name, first in scores[0].items():
        if name != "rows" and (first is None or is_number(first)):
            values = [fold[name] for fold in scores if fold[name] is not None]
            mean[name] = float(np.mean(values)) if values else None
            std[name] = float(np.std(values, ddof=1)) if len(values) > 1 else None
    return mean, std


def in_row_order(parts: Sequence[Any], folds: np.ndarray) -> Any:
    """One array, or a dict of them, from one for each fold."""
    if isinstance(parts[0], dict):
        return {key: in_row_order([part[key] for part in parts], folds) for key in parts[0]}
    values = np.concatenate(parts)
    if unscored := int((folds < 0).sum()):
        blank = np.nan if values.dtype.kind == "f" else None
        values = np.concatenate([np.full((unscored, *values.shape[1:]), blank), values])
    return values[np.argsort(np.argsort(folds, kind="stable"))]

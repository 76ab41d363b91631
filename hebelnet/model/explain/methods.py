"""The methods of a model that tell why it predicts what it does, and how far to trust that."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from hebelnet.core.errors import InputError
from hebelnet.core.remedies import remedy
from hebelnet.data import Preprocessing, Provider
from hebelnet.data.memory import provider_of
from hebelnet.data.provider import each_block
from hebelnet.data.subset import sampled
from hebelnet.layers.heads.output import OutputLayer
from hebelnet.model.explain import effects
from hebelnet.model.explain.drift import drift
from hebelnet.model.explain.intervals import (
    Intervals,
    interval_bounds,
    interval_inputs,
    regression_tasks,
)
from hebelnet.model.explain.perturbing import Perturber
from hebelnet.model.explain.raw_rows import Column
from hebelnet.model.explain.shapley import Explainer, Explanation
from hebelnet.model.inference.predictor import Predictor, checked

IMPORTANCE_ROWS, DEPENDENCE_ROWS, EXPLAINED_ROWS = 10_000, 2_000, 1_024


class Explaining(ABC):
    """A part of `NeuralNet`. Columns are the user's own: a category or a date is one."""

    preprocessing: Preprocessing
    target_names: list[str]
    steps_trained: int
    intervals: Intervals | None = None

    @property
    @abstractmethod
    def head(self) -> OutputLayer: ...

    @abstractmethod
    def weights_in_use(self) -> int: ...

    @abstractmethod
    def require_built(self) -> None: ...

    @abstractmethod
    def live_predictor(self, x: Any, device: str | None, compiled: bool = False) -> Predictor: ...

    def importances(
        self, x: Any, y: Any = None, *, weights: Any = None, device: str | None = None
    ) -> dict[Column, float]:
        """For each column, the loss that shuffling it adds, largest first, on up to 10,000 rows."""
        data = sampled(_some_rows(provider_of(x, y, weights)), IMPORTANCE_ROWS)
        with self.perturbed(data, device) as model:
            return effects.importances(model, data)

    def partial_dependence(
        self, x: Any, column: Column, *, device: str | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Up to 20 values of a column, and the mean prediction if all rows had that value.

        For classes that is the probability: the second's of two, or else a column for each.
        """
        data = sampled(_some_rows(provider_of(x)), DEPENDENCE_ROWS)
        with self.perturbed(data, device) as model:
            return effects.partial_dependence(model, data, column)

    def explain(self, x: Any, *, device: str | None = None) -> Explanation:
        """Each column's share in each row's prediction, or for classes in its probability."""
        with self.perturbed(data := _some_rows(provider_of(x)), device) as model:
            explainer = self.explainer(model)
            parts = [explainer.explain(rows) for rows in each_block(data, EXPLAINED_ROWS)]
        return replace(parts[0], values=np.concatenate([part.values for part in parts]))

    def predict_interval(
        self, x: Any, coverage: float = 0.9, *, device: str | None = None
    ) -> tuple[Any, Any]:
        """Lower and upper bounds, between which that share of new rows' targets lie.

        Both have a column for each of several targets, and are dicts for several tasks.
        """
        predictor, parts = self.live_predictor(data := provider_of(x), device), []
        for rows, inputs in predictor.blocks(data):
            z = checked(predictor.pooled(predictor.outputs(inputs)), rows.start)
            parts.append(self.bounds(interval_inputs(self.preprocessing, [rows]), z, coverage))
        found = {task: np.concatenate([part[task] for part in parts], axis=1) for task in parts[0]}
        found = {task: b[:, :, 0] if b.shape[2] == 1 else b for task, b in found.items()}
        low, high = found.get("", [{task: b[end] for task, b in found.items()} for end in (0, 1)])
        return low, high

    def drift(self, x: Any) -> dict[Column, float]:
        """Each column's distance from the training rows, from 0 to 1, largest first."""
        self.require_built()
        return drift(self.preprocessing, _some_rows(provider_of(x)))

    def bounds(
        self, inputs: list[np.ndarray], z: np.ndarray, coverage: float
    ) -> dict[str, np.ndarray]:
        if not regression_tasks(self.head, self.target_names):
            raise InputError(
                "intervals are for a LinearRegressionLayer; classes have their probabilities"
            )
        if self.intervals is None or self.intervals["steps"] != self.steps_trained:
            cause = (
                "has been trained further since it last saw"
                if self.intervals
                else "holds no errors of"
            )
            advice = remedy("no intervals", "train it again, with validation rows or folds")
            raise InputError(
                f"the model {cause} held-out rows, from which intervals come; {advice}. An earlier "
                "release kept none, nor does a model of over 64 targets"
            )
        return interval_bounds(self.intervals, self.head, self.target_names, inputs, z, coverage)

    def explainer(self, model: Perturber) -> Explainer:
        return Explainer(model, self.weights_in_use())

    @contextmanager
    def perturbed(self, data: Provider, device: str | None) -> Iterator[Perturber]:
        yield Perturber(self.live_predictor(data, device, compiled=True))
        self.preprocessing.report()


def _some_rows(data: Provider) -> Provider:
    if not len(data):
        raise InputError("there are no rows")
    return data

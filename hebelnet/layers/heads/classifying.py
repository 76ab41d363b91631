"""What the softmax and logistic layers share."""

import logging
import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Literal, Unpack

import numpy as np

from hebelnet import metrics
from hebelnet.activations import logistic
from hebelnet.backends import Array
from hebelnet.core.errors import is_number, require, require_flag, require_range
from hebelnet.layers.dense import WeightOptions
from hebelnet.layers.heads.labels import ClassWeights, Label, Labels
from hebelnet.layers.heads.output import OutputLayer

MOST_SCALINGS, TOLERANCE = 50, 1e-4
Threshold = float | Literal["f1"] | None
log = logging.getLogger("hebelnet")


class ClassifyingHead(OutputLayer, Labels, name=""):
    """An output layer whose targets are labels, or their probabilities."""

    settings = ("label_smoothing",)
    per_model = (*OutputLayer.per_model, "class_weights", "refit_bias", "threshold")
    refit_bias = False  # these three for what the first release stored
    threshold: Threshold = None
    tuned_threshold: float | None = None

    def __init__(
        self,
        *,
        label_smoothing: float = 0.0,
        classes: Sequence[Label] | None = None,
        class_weights: ClassWeights = None,
        refit_bias: bool = False,
        threshold: Threshold = None,
        **options: Unpack[WeightOptions],
    ) -> None:
        OutputLayer.__init__(self, **options)
        Labels.__init__(self, classes, class_weights)
        require_range("label_smoothing", label_smoothing, below=1)
        require_flag("refit_bias", refit_bias)
        self.label_smoothing, self.refit_bias = float(label_smoothing), refit_bias
        check_threshold(threshold)
        self.threshold = threshold

    @property
    def cutoff(self) -> float | None:
        """The probability above which the positive class is predicted, if one is set or tuned."""
        return self.tuned_threshold if self.threshold == "f1" else self.threshold

    @property
    def needs_tuning(self) -> bool:
        return self.threshold == "f1"

    def tune(self, z: np.ndarray, targets: np.ndarray, w: np.ndarray) -> None:
        """With several labels, one threshold serves all."""
        p, t = logistic(self.log_odds(z.astype(float))), targets[:, -self.log_odds(z).shape[1] :]
        self.tuned_threshold = metrics.best_f1_threshold(p, t > 0.5, w[:, None] * ~np.isnan(t))
        if self.tuned_threshold is None:
            log.warning("no held-out row is positive, so the threshold stays at 0.5")

    @abstractmethod
    def log_odds(self, z: Array) -> Array:
        """Of the second of two classes, with a column for each label."""

    @abstractmethod
    def decisions(self, z: Array) -> Array:
        """The predicted classes' numbers."""

    def is_positive(self, z: Array) -> Array:
        cutoff = min(max(0.5 if self.cutoff is None else self.cutoff, 1e-300), 1 - 1e-16)
        return self.log_odds(z) > math.log(cutoff / (1 - cutoff))

    def predict(self, z: Array) -> Array:
        return self.labels_of(self.decisions(z))

    def require_classes(self) -> None:
        super().require_classes()
        ok = self.threshold is None or len(self.classes) == 2
        require(
            ok,
            "threshold",
            self.threshold,
            f"left out for {len(self.classes)} classes; it is for two",
        )

    @property
    def refits_bias(self) -> bool:
        return self.refit_bias

    def stack_signature(self) -> list[Any]:
        return [*super().stack_signature(), self.classes]

    def output_signature(self) -> list[Any]:
        return [*super().output_signature(), self.classes]

    def task_kinds(self, columns: int = 1) -> tuple[str, ...]:
        return ("classification",)

    def class_labels(self) -> list[Label]:
        return self.classes

    def expect_classes(self, classes: Sequence[Label]) -> None:
        self.classes, self.counts = list(classes), [0.0] * len(classes)


def check_threshold(threshold: object) -> None:
    ok = 0 < threshold < 1 if is_number(threshold) else threshold is None or str(threshold) == "f1"
    require(ok, "threshold", threshold, "a probability between 0 and 1, or f1")


def matching_shift(
    z: np.ndarray, wanted: np.ndarray, predicted: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """The shift of the logits that makes `predicted(z)` what is `wanted`, by iterative scaling.

    A class that has no row, or all of them, is not pushed off to infinity.
    """
    shift = np.zeros(z.shape[1])
    for _ in range(MOST_SCALINGS):
        with np.errstate(all="ignore"):
            step = np.nan_to_num(np.log(wanted / predicted(z + shift)), posinf=0, neginf=0)
        shift += step
        if abs(step).max() < TOLERANCE:
            break
    return shift

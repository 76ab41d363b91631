"""The output layer for one class out of several."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from hebelnet import metrics
from hebelnet.backends import Array, ColumnIndex, Ops
from hebelnet.core.errors import InputError
from hebelnet.layers.base import Context
from hebelnet.layers.heads import device_targets
from hebelnet.layers.heads.averaging import MemberWeights, log_mean_exp
from hebelnet.layers.heads.base import Measures
from hebelnet.layers.heads.classifying import ClassifyingHead, matching_shift
from hebelnet.layers.heads.device_targets import SUM_TOLERANCE, DeviceEncoder, as_row
from hebelnet.layers.heads.targets import Targets, as_matrix, as_numbers
from hebelnet.losses.cross_entropy import cross_entropy, log_softmax

MAX_CONFUSION_CLASSES = 1000


class SoftmaxLayer(ClassifyingHead):
    """The output layer for one class out of several: p = softmax(x W + b), by cross-entropy.

    Targets are labels of any kind, or rows of probabilities (one-hot or soft). `classes` fixes
    the labels and their order, which otherwise are those of the training rows, sorted. In training,
    `label_smoothing` moves that part of each target evenly onto all classes.
    """

    lazy = True
    fitted = ("classes", "counts", "tuned_threshold")
    one_hot_only: ClassVar[bool] = False

    def loss(
        self, z: Any, targets: Array, loss_weights: Array, ctx: Context
    ) -> tuple[Array, Array]:
        n = len(self.classes)
        column = ColumnIndex(n) if targets.shape[2] == 1 else None
        smoothing = self.label_smoothing if ctx.training else 0.0
        args = z, targets, column, float(n), smoothing, loss_weights
        losses, df_z = ctx.ops.map(cross_entropy, *args, low_precision=True)
        return losses, df_z

    def probabilities(self, z: Array) -> Array:
        return np.exp(log_softmax(z))

    def log_odds(self, z: Array) -> Array:
        return z[:, 1:] - z[:, :1]

    def decisions(self, z: Array) -> Array:
        return z.argmax(axis=1) if self.cutoff is None else self.is_positive(z)[:, 0].astype(int)

    def rising_outputs(self, offset: bool) -> range:
        return super().rising_outputs(offset) if offset or len(self.classes) > 2 else range(1, 2)

    def observe(self, y: Targets) -> None:
        matrix = as_matrix(y)
        if matrix.shape[1] == 1:
            self.count_labels(matrix)
        else:
            self.count_probabilities(_distributions(matrix))

    def n_out(self) -> int:
        self.require_classes()
        return len(self.classes)

    def encode(self, y: Targets) -> tuple[np.ndarray, np.ndarray]:
        matrix, weights = as_matrix(y), self.weight_of_each_class()
        if matrix.shape[1] == 1:
            codes = self.codes(matrix)
            return codes, weights[np.fmax(codes, 0).astype(int)] * ~np.isnan(codes)
        if matrix.shape[1] != len(self.classes):
            raise InputError(f"{matrix.shape[1]} target columns for {len(self.classes)} classes")
        p = _distributions(matrix)
        return p, np.nan_to_num(p) @ weights[:, None]

    def make_device_encoder(self, columns: int, ops: Ops) -> DeviceEncoder | None:
        n, weights = len(self.classes), as_row(self.weight_of_each_class(), ops)
        if columns == n:
            return lambda y: ops.map(device_targets.distributions, y, weights, self.one_hot_only)
        if columns != 1 or not device_targets.fit_float32(self.classes):
            return None
        classes, codes = as_row(self.classes, ops), as_row(range(n), ops)
        return lambda y: ops.map(device_targets.class_labels, y, classes, codes, weights)

    def example_targets(self, rows: int, outputs: int | None) -> np.ndarray | None:
        if self.class_weights == "balanced":
            return None
        if self.classes_given:
            return np.asarray(self.labels_of(np.arange(rows) % len(self.classes)))
        if outputs is None:
            return None
        # One-hot, since there may be fewer rows than classes.
        return np.equal.outer(np.arange(rows) % outputs, np.arange(outputs)).astype(float)

    def target_type(self, columns: int, task: str | None) -> str | None:
        """Several columns hold probabilities."""
        return "label" if columns == 1 else None

    def pool_outputs(self, heads: Sequence[Self], z: Array, weights: MemberWeights) -> Array:
        return log_mean_exp(log_softmax(z), weights)

    def bias_correction(self, z: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> Any:
        t = np.nan_to_num(targets)
        true = t if t.shape[1] > 1 else t == np.arange(z.shape[1])
        return matching_shift(
            z, weights[:, 0] @ true, lambda z: weights[:, 0] @ self.probabilities(z)
        )

    def measures(self, z: np.ndarray, targets: np.ndarray, w: np.ndarray, top_k: int) -> Measures:
        n, soft = len(self.classes), targets.shape[1] > 1
        w, t = w * ~np.isnan(targets[:, 0]), np.nan_to_num(targets)
        true, predicted = t.argmax(axis=1) if soft else t[:, 0].astype(int), self.decisions(z)
        scored = [1] if n == 2 else range(n)

        def log_losses() -> np.ndarray:
            return self.row_losses(z, targets)[:, 0]

        def rank_of_truth() -> np.ndarray:
            z_true = np.take_along_axis(z, true[:, None], axis=1)
            return np.asarray(
                ((z > z_true) | (z == z_true) & (np.arange(n) < true[:, None])).sum(axis=1)
            )

        def ranking(measure: Callable[..., float | None]) -> float | None:
            p = self.probabilities(z)
            return metrics.average(measure(p[:, c], true == c, w) for c in scored)

        entropy = metrics.entropy_terms(t).sum(axis=1) if soft else 0
        measures: Measures = {"error": lambda: metrics.mean(predicted != true, w)}
        if n > top_k:
            measures["top_k_error"] = lambda: metrics.mean(rank_of_truth() >= top_k, w)
        measures |= {
            "log_loss": lambda: metrics.mean(log_losses(), w),
            "kl_error": lambda: metrics.mean(log_losses() - entropy, w),
            "auc": lambda: ranking(metrics.auc),
            "f1": lambda: metrics.average(metrics.f1(predicted == c, true == c, w) for c in scored),
            "average_precision": lambda: ranking(metrics.average_precision),
        }
        if n <= MAX_CONFUSION_CLASSES:
            measures["classes"] = lambda: self.classes
            measures["confusion"] = lambda: metrics.confusion(predicted, true, w, n)
        return measures


def _distributions(matrix: np.ndarray) -> np.ndarray:
    """Rows of probabilities, all NaN where one is missing."""
    p = as_numbers(matrix, "softmax targets of several columns")
    sums = p.sum(axis=1, keepdims=True)
    if (bad := (abs(sums[:, 0] - 1) > SUM_TOLERANCE) | (p < 0).any(axis=1)).any():
        raise InputError(
            "softmax targets of several columns must be probabilities that sum to 1, but one row "
            f"is {p[bad][0].tolist()}; for several labels at once, use a logistic layer"
        )
    return np.asarray(p / sums)

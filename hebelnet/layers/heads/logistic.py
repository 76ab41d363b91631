"""The output layer for yes-or-no questions: one, or several at once."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from hebelnet import metrics
from hebelnet.activations import logistic, softplus
from hebelnet.backends import Array, Ops
from hebelnet.core.errors import InputError, listing
from hebelnet.layers.base import Context
from hebelnet.layers.heads import device_targets
from hebelnet.layers.heads.averaging import MemberWeights, log_mean_exp
from hebelnet.layers.heads.base import Measures
from hebelnet.layers.heads.classifying import ClassifyingHead, matching_shift
from hebelnet.layers.heads.device_targets import DeviceEncoder, Encoded
from hebelnet.layers.heads.targets import Targets, as_matrix, require_columns
from hebelnet.losses.cross_entropy import binary_cross_entropy
from hebelnet.losses.masking import known_cells


class LogisticLayer(ClassifyingHead):
    """The output layer for yes or no: p = sigmoid(x W + b) for each target column.

    The loss is the cross-entropy. Targets are two labels of any kind, the same in all columns, or
    probabilities. Of the two `classes`, which by default are sorted, the second is positive.
    """

    lazy = True
    fitted = ("classes", "counts", "columns", "tuned_threshold")
    columns = 0

    def loss(
        self, z: Any, targets: Array, loss_weights: Array, ctx: Context
    ) -> tuple[Array, Array]:
        smoothing = self.label_smoothing if ctx.training else 0.0
        losses, df_z = ctx.ops.map(
            binary_cross_entropy, z, targets, smoothing, loss_weights, low_precision=True
        )
        return losses, df_z

    def probabilities(self, z: Array) -> Array:
        """For one column, (rows, 2) like a softmax; else each label's chance of being positive."""
        return logistic(np.concatenate([-z, z], axis=1) if self.columns == 1 else z)

    def log_odds(self, z: Array) -> Array:
        return z

    def decisions(self, z: Array) -> Array:
        positive = self.is_positive(z).astype(int)
        return positive[:, 0] if self.columns == 1 else positive

    def rising_outputs(self, offset: bool) -> range:
        return super().rising_outputs(offset) if offset or self.columns > 1 else range(1)

    def observe(self, y: Targets) -> None:
        matrix = as_matrix(y)
        self.columns = matrix.shape[1]
        if self._are_soft(matrix):
            self.count_probabilities(np.stack([1 - matrix.ravel(), matrix.ravel()], axis=1))
        else:
            self.count_labels(matrix)

    def n_out(self) -> int:
        self.require_classes()
        if len(self.classes) > 2:
            raise InputError(
                f"a logistic layer tells two labels apart, but there are {listing(self.classes)}; "
                "for more classes, use a softmax layer"
            )
        if self.class_weights and self.columns > 1:
            raise InputError(
                "class_weights needs a single target column; to weight the classes of several, "
                "give each its own head in a multitask layer"
            )
        return self.columns

    def encode(self, y: Targets) -> tuple[np.ndarray, np.ndarray]:
        matrix = as_matrix(y)
        require_columns(matrix, self.n_out())
        t = matrix.astype(float) if self._are_soft(matrix) else self.codes(matrix)
        negative, positive = self.weight_of_each_class()
        weights = negative + (positive - negative) * np.nan_to_num(t[:, :1])
        return t, weights * ~np.isnan(t).all(axis=1, keepdims=True)

    def make_device_encoder(self, columns: int, ops: Ops) -> DeviceEncoder | None:
        if columns != self.columns or not device_targets.fit_float32(self.classes):
            return None
        labels, weights = [float(c) for c in self.classes], self.weight_of_each_class().tolist()

        def encode(y: Array) -> Encoded:
            totals = [None, None]
            if labels != [0, 1]:
                evidence = ops.map(device_targets.soft_evidence, y, *labels)
                totals = [ops.sum_rows(flags) for flags in evidence]
            encoded: Encoded = ops.map(device_targets.two_labels, y, *totals, *labels, *weights)
            return encoded

        return encode

    def example_targets(self, rows: int, outputs: int | None) -> np.ndarray | None:
        if outputs is None or self.class_weights == "balanced":
            return None
        return np.full((rows, outputs), 0.5)

    def task_kinds(self, columns: int = 1) -> tuple[str, ...]:
        return ("multilabel",) if columns > 1 else ("classification", "multilabel")

    def pool_outputs(self, heads: Sequence[Self], z: Array, weights: MemberWeights) -> Array:
        return log_mean_exp(-softplus(-z), weights) - log_mean_exp(-softplus(z), weights)

    def bias_correction(self, z: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> Any:
        t, known = known_cells(targets)
        cells = weights * known

        def odds(p: np.ndarray) -> np.ndarray:
            with np.errstate(all="ignore"):
                return np.asarray((cells * p).sum(axis=0) / (cells * (1 - p)).sum(axis=0))

        return matching_shift(z, odds(t), lambda z: odds(logistic(z)))

    def measures(self, z: np.ndarray, targets: np.ndarray, w: np.ndarray, top_k: int) -> Measures:
        t, known = known_cells(targets)
        cells, rows = w[:, None] * known, w * known.any(axis=1)
        true, predicted = t > 0.5, self.is_positive(z)

        def kl_error() -> float | None:
            entropy = (metrics.entropy_terms(t) + metrics.entropy_terms(1 - t)).sum(axis=1)
            return metrics.mean(self.row_losses(z, targets)[:, 0] - entropy, rows)

        return {
            "error": lambda: metrics.mean(predicted != true, cells),
            "log_loss": lambda: metrics.mean(self.row_losses(z, targets)[:, 0], rows),
            "kl_error": kl_error,
            "auc": lambda: metrics.average(map(metrics.auc, z.T, true.T, cells.T)),
            "f1": lambda: metrics.average(map(metrics.f1, predicted.T, true.T, cells.T)),
            "average_precision": lambda: metrics.average(
                map(metrics.average_precision, z.T, true.T, cells.T)
            ),
            "classes": lambda: self.classes,
            "confusion": lambda: metrics.confusion(predicted, true, cells, 2),
        }

    def _are_soft(self, matrix: np.ndarray) -> bool:
        """Whether these targets are probabilities and not labels."""
        if matrix.dtype.kind != "f" or ((matrix < 0) | (matrix > 1)).any():
            return False
        if self.classes and all(isinstance(c, str) and c not in ("0", "1") for c in self.classes):
            return True  # even a block with nothing but 0 and 1, as no class is spelt so
        labels = [0, 1, *(label for label in self.classes if not isinstance(label, str))]
        return bool((~np.isin(matrix, np.array(labels, matrix.dtype)) & ~np.isnan(matrix)).any())

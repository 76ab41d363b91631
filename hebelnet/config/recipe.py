"""The network and its training for a config that has no `model:`. See docs/tables.md.

It follows RealMLP (Holzmüller et al. 2024), with TabM's embedding of numbers (Gorishniy et al.
2025). It depends only on the task and the numbers of rows, columns and classes.
"""

import math
from dataclasses import dataclass
from typing import Any, Self

from hebelnet.config.convert import plain
from hebelnet.config.data_keys import Splits
from hebelnet.data.provider import Provider, is_table, read_rows
from hebelnet.data.tasks import Task
from hebelnet.layers import (
    InputScale,
    Layer,
    LinearRegressionLayer,
    LogisticLayer,
    MultitaskTopLayer,
    ParametricLayer,
    PiecewiseLinearEmbedding,
    SoftmaxLayer,
)
from hebelnet.layers.activations import ActivationName
from hebelnet.layers.labels import distinct
from hebelnet.layers.output import Head, as_matrix
from hebelnet.optimizers import AdamW, Cosine

UNITS = 192, 192, 192
PEAK_RATE = 0.01
STEPS = 2_500  # about as many as a run takes, within the bounds on its epochs
FEWEST_EPOCHS, MOST_EPOCHS = 10, 50
FEWEST_BINS, MOST_BINS = 16, 128
ALL_BINS = 2_048  # over all columns; with more, the embedding would take most of the time


def batch_size(rows: int) -> int:
    """A power of two: smaller for a small table, which would otherwise get few steps."""
    return 64 if rows < 1_500 else 128 if rows < 4_000 else 256


@dataclass(frozen=True)
class Recipe:
    task: Task
    rows: int
    columns: int
    batch_size: int

    @classmethod
    def of(cls, task: Task, data: Provider) -> Self:
        x = read_rows(data, 0, 1).x
        columns = len(getattr(x, "columns", x)) if is_table(x) else math.prod(x.shape[1:])
        return cls(task, len(data), columns, data.batch_size)

    def trunk(self, l2: float = 0.0) -> list[Layer]:
        """All but the output layer."""
        activation: ActivationName = "relu" if self.task == "regression" else "selu"
        layers: list[Layer] = [InputScale(rate_multiplier=32, decay_multiplier=0.2)]
        layers += [ParametricLayer(n, activation, Cosine(0.2), init="data", l2=l2) for n in UNITS]
        if self.columns > ALL_BINS // FEWEST_BINS:
            return layers
        bins = max(FEWEST_BINS, min(MOST_BINS, ALL_BINS // max(self.columns, 1), self.rows // 8))
        return [PiecewiseLinearEmbedding(bins, decay_multiplier=5), *layers]

    def optimizer(self, peak: float = PEAK_RATE, decay: bool = True) -> AdamW:
        """The fewer the rows, the stronger the weight decay."""
        weight_decay = float(f"{min(2.5, 150 / self.rows**0.7):.2g}") if decay else 0.0
        return AdamW(Cosine(peak, warmup=0.05), betas=(0.9, 0.95), weight_decay=weight_decay)

    @property
    def epochs(self) -> int:
        wanted = round(STEPS / math.ceil(self.rows / self.batch_size))
        return min(max(wanted, FEWEST_EPOCHS), MOST_EPOCHS)


def head(task: Task, **options: Any) -> Head:
    """The output layer for one task."""
    if task == "regression":
        return LinearRegressionLayer(init="zeros", **options)
    kind = LogisticLayer if task == "multilabel" else SoftmaxLayer
    return kind(init="zeros", **options)


def smoothing(classes: int) -> dict[str, float]:
    """A softmax layer's option. With two classes it gains little and spoils probabilities."""
    return {"label_smoothing": 0.1} if classes > 2 else {}


def recipe(splits: Splits | None) -> dict[str, Any]:
    """The sections `model`, `optimizer` and `training`; a config's own keys override them.

    Without `splits`, a stand-in against which those keys are checked before any data is read.
    """
    own = Recipe.of(splits.task, splits.train) if splits else Recipe("classification", 1, 1, 1)
    output: Layer
    if splits and splits.task == "multitask":
        output = MultitaskTopLayer([head(task) for task in splits.tasks.values()])
    elif splits and splits.task == "classification":
        output = head(own.task, **smoothing(_some_classes(splits.train)))
    else:
        output = head(own.task)
    return {
        "model": {"layers": plain([*own.trunk(), output])},
        "optimizer": plain(own.optimizer()),
        "training": {"epochs": own.epochs},
    }


def _some_classes(data: Provider) -> int:
    """Their number, but it stops counting once there are more than two."""
    labels: set[Any] = set()
    for block in data.blocks(1 << 16):
        y = as_matrix(data.read_targets(*block))
        labels |= set(range(y.shape[1]) if y.shape[1] > 1 else distinct(y)[0]) - {None}
        if len(labels) > 2:
            break
    return len(labels)

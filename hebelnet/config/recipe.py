"""The network and its training for a config that has no `model:`. See docs/tables.md.

It follows RealMLP (Holzmüller et al. 2024), with TabM's embedding of numbers (Gorishniy et al.
2025). Nothing in it depends on more than the task and the numbers of rows and columns.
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
from hebelnet.layers.output import Head
from hebelnet.optimizers import AdamW, Cosine

UNITS = 192, 192, 192
PEAK_RATE = 0.01
STEPS = 2_500  # about as many as a run takes, within the bounds on its epochs
FEWEST_EPOCHS, MOST_EPOCHS = 10, 40
MOST_EMBEDDED = 128  # columns; with more, the embedding would take most of the time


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
        embedding = PiecewiseLinearEmbedding(64, rate_multiplier=1.6, decay_multiplier=5)
        activation: ActivationName = "relu" if self.task == "regression" else "selu"
        hidden = [
            ParametricLayer(units, activation, Cosine(0.2), init="data", l2=l2) for units in UNITS
        ]
        scale = InputScale(20, 0.2)
        return [*[embedding] * (self.columns <= MOST_EMBEDDED), scale, *hidden]

    def optimizer(self, peak: float = PEAK_RATE, decay: bool = True) -> AdamW:
        weight_decay = round(23 / math.sqrt(max(self.rows, 400)), 3) if decay else 0.0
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


def recipe(splits: Splits | None) -> dict[str, Any]:
    """The sections `model`, `optimizer` and `training`; a config's own keys override them.

    Without `splits`, a stand-in against which those keys are checked before any data is read.
    """
    own = Recipe.of(splits.task, splits.train) if splits else Recipe("classification", 1, 1, 1)
    output: Layer
    if splits and splits.task == "multitask":
        output = MultitaskTopLayer([head(task) for task in splits.tasks.values()])
    else:
        output = head(own.task)
    return {
        "model": {"layers": plain([*own.trunk(), output])},
        "optimizer": plain(own.optimizer()),
        "training": {"epochs": own.epochs},
    }

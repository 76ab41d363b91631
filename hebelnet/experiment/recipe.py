"""The network and its training for a config that has no `model:`. See docs/tables.md.

It follows RealMLP (Holzmüller et al. 2024), with TabM's embedding of numbers (Gorishniy et al.
2025). It depends only on the task, the loss and the numbers of rows, columns and classes.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from hebelnet.activations import ActivationName
from hebelnet.data.preprocessing.sparse import is_wide
from hebelnet.data.provider import Provider, blocks_of, is_table, read_rows
from hebelnet.data.tasks import Task
from hebelnet.layers import (
    Dropout,
    GaussianNoise,
    HiddenLayer,
    InputScale,
    Layer,
    LinearRegressionLayer,
    LogisticLayer,
    ParametricLayer,
    PeriodicEmbedding,
    PiecewiseLinearEmbedding,
    SoftmaxLayer,
    TextNoise,
)
from hebelnet.layers.heads.labels import distinct
from hebelnet.layers.heads.output import OutputLayer
from hebelnet.layers.heads.targets import as_matrix
from hebelnet.losses.regression import LOG_LINK_LOSSES
from hebelnet.optimizers import AdamW, Cosine

UNITS, MULTICLASS_UNITS = (192,) * 3, (256,) * 3
SPARSE_UNITS = 32  # for each of very many columns
TEXT_NOISE, SPARSE_NOISE = 0.6, 0.2  # see `TextNoise`
SPARSE_EPS = 1e-3  # or Adam would give a column that occurs once as long steps as a common one
PEAK_RATE = 0.01
STEPS = 2_500  # about as many as a run takes, within the bounds on its epochs
FEWEST_EPOCHS, MOST_EPOCHS = 10, 50
AVERAGED_PART = 0.1  # of the run's steps, over which the moving average of the weights reaches
MOST_SCALE_DECAY = 0.5
MANY_ROWS = 4_000
FEWEST_BINS, MOST_BINS = 16, 128
ALL_BINS = 2_048  # over all columns; with more, the embedding would take most of the time


def batch_size(rows: int) -> int:
    """The default batch size: smaller for a small table, which would otherwise get few steps."""
    return 64 if rows < 1_500 else 128 if rows < MANY_ROWS else 256


@dataclass(frozen=True)
class Variant:
    """How one of a portfolio's nets departs from the recipe. `decay` and `length` are factors."""

    periodic: float | None = None  # the `sigma` of waves in place of the piecewise-linear embedding
    units: tuple[int, ...] | None = None
    most_bins: int = MOST_BINS
    activation: ActivationName | None = None
    input_dropout: float = 0.0
    dropout: float | None = None
    rate: float = PEAK_RATE
    decay: float = 1.0
    length: float = 1.0


@dataclass(frozen=True)
class Recipe:
    """The default layers, optimizer and epochs for a table of a given size and task."""

    task: Task
    rows: int
    columns: int
    batch_size: int
    classes: int = 0  # of a classification; any number above 2 will do for more
    log_link: bool = False
    variant: Variant = Variant()
    is_sparse: bool = False  # and too wide to be made dense
    texts: tuple[str, ...] = ()  # the columns of free text

    @classmethod
    def of(cls, task: Task, data: Provider, loss: object = None, texts: Sequence[str] = ()) -> Self:
        x = read_rows(data, 0, 1).x
        columns = len(getattr(x, "columns", x)) if is_table(x) else math.prod(x.shape[1:])
        classes = _count_classes(data) if task == "classification" else 0
        log_link = str(loss) in LOG_LINK_LOSSES
        return cls(
            task,
            len(data),
            columns,
            data.batch_size,
            classes,
            log_link,
            Variant(),
            is_wide(x),
            tuple(texts),
        )

    def trunk(self, l2: float = 0.0) -> list[Layer]:
        """The layers below the output layer."""
        variant = self.variant
        dropped = max(variant.input_dropout, 0.2 * (self.task == "multilabel"))
        layers: list[Layer] = [Dropout(dropped)] if dropped else []
        # At so high a rate, a small table's strong decay would wipe the scales out.
        share = round(min(1.0, MOST_SCALE_DECAY / self.weight_decay), 2)
        units, dropout = (MULTICLASS_UNITS, 0.1) if self.is_multiclass else (UNITS, 0.2)
        if self.is_sparse:
            layers += [
                HiddenLayer(SPARSE_UNITS, "linear", init="zeros", l2=l2),
                GaussianNoise(SPARSE_NOISE),
            ]
        layers += [TextNoise(self.text_noise)] * bool(self.texts)
        layers.append(InputScale(rate_multiplier=32, decay_multiplier=share))
        dropout = dropout if variant.dropout is None else variant.dropout
        layers += [
            ParametricLayer(n, self.activation, Cosine(dropout), init="data", l2=l2)
            for n in variant.units or units
        ]
        if self.columns > ALL_BINS // FEWEST_BINS:
            return layers
        if variant.periodic:
            return [PeriodicEmbedding(sigma=variant.periodic), *layers]
        bins = max(FEWEST_BINS, min(ALL_BINS // max(self.columns, 1), self.rows // 8))
        return [PiecewiseLinearEmbedding(min(bins, variant.most_bins)), *layers]

    def optimizer(self, peak: float | None = None, decay: bool = True) -> AdamW:
        """AdamW with a cosine schedule."""
        weight_decay = self.weight_decay if decay else 0.0
        return AdamW(
            Cosine(peak or self.variant.rate, warmup=0.05),
            betas=(0.9, 0.95),
            eps=SPARSE_EPS if self.is_sparse else 1e-8,
            weight_decay=weight_decay,
        )

    @property
    def weight_decay(self) -> float:
        """The fewer the rows, the stronger."""
        strength = 375 if self.task == "multilabel" else 150
        factor = self.variant.decay * (4 if self.log_link else 1)  # counts tell little in each row
        factor *= 0.1 if self.is_sparse else 1  # which would fall on the commonest columns
        return float(f"{factor * min(2.5, strength / self.rows**0.7):.2g}")

    @property
    def text_noise(self) -> float:
        """Less for a short run, whose words' vectors could not grow out of it."""
        steps = self.epochs * math.ceil(self.rows / self.batch_size)
        return round(TEXT_NOISE * min(1, 2 * steps / STEPS), 2)

    @property
    def activation(self) -> ActivationName:
        """ReLU or SELU. With SELU, the short run on a small table underfits its classes."""
        is_small = self.task == "classification" and self.rows < MANY_ROWS
        usual: ActivationName = "relu" if is_small or self.task == "regression" else "selu"
        return self.variant.activation or usual

    @property
    def epochs(self) -> int:
        wanted = round(STEPS / math.ceil(self.rows / self.batch_size))
        epochs = min(max(wanted, FEWEST_EPOCHS), MOST_EPOCHS)
        return round(1.6 * epochs) if self.is_multiclass else epochs

    @property
    def work(self) -> float:
        """Rows times epochs times roughly the number of weights."""
        units = MULTICLASS_UNITS if self.is_multiclass else UNITS
        widths = 4 * self.columns, *units, self.classes
        return float(self.rows * self.epochs * sum(a * b for a, b in itertools.pairwise(widths)))

    @property
    def is_multiclass(self) -> bool:
        """Whether there are many rows of over two classes, which repay a larger, longer run."""
        return self.classes > 2 and self.rows >= MANY_ROWS

    def average(self, epochs: int) -> float:
        """The decay of the moving average of the weights, in a run of so many epochs."""
        steps = AVERAGED_PART * epochs * math.ceil(self.rows / self.batch_size)
        return round(1 - float(f"{1 / max(steps, 1):.2g}"), 12)


def head(task: Task, refit_bias: bool = True, **options: Any) -> OutputLayer:
    """The output layer for one task."""
    if task == "regression":
        # Behind exp, steps of the usual size overshoot.
        rate = 0.25 if str(options.get("loss")) in LOG_LINK_LOSSES else 1.0
        return LinearRegressionLayer(init="zeros", rate_multiplier=rate, **options)
    kind = LogisticLayer if task == "multilabel" else SoftmaxLayer
    return kind(init="zeros", refit_bias=refit_bias, **options)


def _count_classes(data: Provider) -> int:
    """The number of classes, counted only until there are more than two."""
    labels: set[Any] = set()
    for block in blocks_of(data, 1 << 16):
        y = as_matrix(data.read_targets(*block))
        labels |= set(range(y.shape[1]) if y.shape[1] > 1 else distinct(y)[0]) - {None}
        if len(labels) > 2:
            break
    return len(labels)

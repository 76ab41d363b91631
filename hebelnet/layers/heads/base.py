"""What the rest of hebelnet asks of an output layer, so that it never asks for the layer's kind."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from hebelnet import metrics
from hebelnet.backends import Array, Ops
from hebelnet.backends.cpu import NumpyOps
from hebelnet.core.errors import InputError, SettingError
from hebelnet.core.registry import is_built_in
from hebelnet.layers.base import Context, Gradients
from hebelnet.layers.dense import Dense
from hebelnet.layers.heads.averaging import MemberWeights, member_mean
from hebelnet.layers.heads.device_targets import DeviceEncoder
from hebelnet.layers.heads.labels import Label
from hebelnet.layers.heads.targets import Targets
from hebelnet.layers.parameter import Parameter
from hebelnet.metrics import metric_of

Measures = dict[str, Callable[[], Any]]


class TaskPart(NamedTuple):
    """One task of an output layer, with its columns of z and of the encoded targets."""

    name: str  # empty unless the layer is one for several tasks
    head: "Head"
    target_names: Sequence[str]
    outputs: slice = slice(None)
    targets: slice = slice(None)


class Head(Dense, name=""):
    """The inner interface of `OutputLayer`, which is its one subclass.

    The output z is logits, never probabilities: loss and gradient come from z in one step. The
    loss is the sum over tasks of the task's weight times the weighted mean of its rows' losses.
    """

    task_weights: Sequence[float] = (1.0,)

    @property
    def least_value(self) -> float:
        """That a target can have."""
        return -np.inf

    # The passes

    def build(self, n_in: int) -> int:
        self.build_weights(n_in, n_out := self.n_out())
        return n_out

    @abstractmethod
    def n_out(self) -> int:
        """The width of z, once the targets have been observed."""

    def feed_forward(self, x: Array, ctx: Context) -> tuple[Array, Any]:
        return self.affine(x), x  # still lazy, so that the loss is computed in the same kernel

    def backprop(self, df_output: Array, cache: Any, ctx: Context) -> tuple[Array, Gradients]:
        return self.affine_gradients(df_output, cache)

    @abstractmethod
    def loss(
        self, z: Any, targets: Array, loss_weights: Array, ctx: Context
    ) -> tuple[Array, Array]:
        """Each row's losses (models, rows, tasks), and df/dz for f = sum(loss_weights * losses)."""

    # Targets

    @abstractmethod
    def observe(self, y: Targets) -> None:
        """Learn from some training targets. Called for each block of them, before `build`."""

    @abstractmethod
    def encode(self, y: Targets) -> tuple[np.ndarray, np.ndarray]:
        """Targets as numbers (rows, any), NaN where missing, and weights (rows, tasks)."""

    def hidden_matrices(self) -> list[Parameter]:
        return []

    def device_encoder(self, columns: int, ops: Ops) -> DeviceEncoder | None:
        """`encode` for float32 targets (1, rows, columns) on a device; None if it cannot be done.

        Call this outside any recording. The function it returns uses only ops, and gives the
        targets, their weights, and (1, rows, 1): 1 for each row that `encode` would refuse.
        """
        overridden = not is_built_in(type(self).encode)
        return None if overridden else self.make_device_encoder(columns, ops)

    def device_decoder(self, ops: Ops) -> Callable[[Any], Array] | None:
        """`predict` for a lazy z on a device, in float32; None if that cannot be done.

        Call this outside any recording. The function it returns uses only ops.
        """
        return None

    @abstractmethod
    def make_device_encoder(self, columns: int, ops: Ops) -> DeviceEncoder | None:
        """The `device_encoder` that matches this class's own `encode`."""

    @abstractmethod
    def example_targets(self, rows: int, outputs: int | None) -> np.ndarray | None:
        """Stand-in targets to build from, for a caller who brings a loss and has no targets.

        `outputs` is the width of z, if the caller knows it. None if the layer would need that,
        or real targets.
        """

    # What it predicts

    @abstractmethod
    def predict(self, z: Array) -> Any:
        """Predictions in the user's own labels or units, from z of shape (rows, outputs)."""

    @abstractmethod
    def probabilities(self, z: Array) -> Any:
        """What `predict_proba` gives. An `InputError` says that there are none."""

    def task_parts(self, target_names: Sequence[str]) -> list[TaskPart]:
        return [TaskPart("", self, target_names)]

    def task_kinds(self, columns: int = 1) -> tuple[str, ...]:
        """The values of a config's `data.task` that fit. The first is for that many columns."""
        return "regression", "classification", "multilabel", "multitask"

    def target_type(self, columns: int, task: str | None) -> str | None:
        """Whether to read target columns as a "label" or a "number"; None lets their cells tell."""
        return None

    def class_labels(self) -> list[Label]:
        """The classes that it knows so far; none if it does not classify."""
        return []

    def expect_classes(self, classes: Sequence[Label]) -> None:
        """Before any targets are observed, take in classes that the training rows may lack."""

    def encoded_width(self, columns: int) -> int:
        """How many columns `encode` makes of so many target columns."""
        return columns

    def output_names(self) -> Sequence[str]:
        """Names for the columns of `predict`, where those are not the targets."""
        return []

    def rising_outputs(self, offset: bool) -> range:
        """The columns of z that raise the prediction: for an `offset`, or else for `monotone`."""
        if offset:
            raise SettingError(
                "offset needs a single regression layer with a log link: poisson, tweedie or gamma",
                "offset",
            )
        raise SettingError(
            "monotone needs a single built-in output layer for one target, which is a number or "
            "has two classes",
            "monotone",
        )

    def point_estimates(self, z: Array) -> Array:
        """For a regression, its predictions as (rows, targets); else None."""

    def usual_deviation(self, estimates: np.ndarray) -> Any:
        """Up to a factor, how far the loss expects targets to lie from these estimates."""
        return 1.0

    def true_values(self, targets: np.ndarray) -> np.ndarray:
        """What `point_estimates` aims at, from the encoded targets."""
        return targets

    @property
    def needs_tuning(self) -> bool:
        """Whether training must end with `tune`."""
        return False

    def tune(self, z: np.ndarray, targets: np.ndarray, w: np.ndarray) -> None:
        """Settle how z is decoded, from the outputs for held-out rows."""

    @property
    def refits_bias(self) -> bool:
        """Whether `train` ends by adding `bias_correction` to the bias."""
        return False

    def bias_correction(self, z: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> Any:
        """What to add to each row of z, so that the mean prediction is the mean target."""
        return np.zeros(z.shape[1])

    def variance(self, z: Array) -> Any:
        raise InputError("only a regression layer with loss='gaussian' predicts a variance")

    def output_scale(self) -> np.ndarray | float:
        """How far the user's own units move when each column of z moves by 1."""
        return 1.0

    # Ensembles

    def output_signature(self) -> list[Any]:
        """What the columns of z stand for. The members of an ensemble must agree on it."""
        return [type(self), self.bias.value.shape]

    def pool_outputs(self, heads: Sequence[Self], z: Array, weights: MemberWeights) -> Array:
        """The z, in this layer's terms, of the mean of the `heads`, whose outputs z are stacked."""
        return member_mean(z, weights)

    def output_spread(self, heads: Sequence[Self], outputs: Sequence[Array]) -> Any:
        """The deviation over the `heads` of each probability, or else of each prediction."""
        pairs = list(zip(heads, outputs, strict=True))
        try:
            results = [head.probabilities(z) for head, z in pairs]
        except InputError:
            results = [head.predict(z) for head, z in pairs]
        return np.stack(results).std(axis=0)

    # Metrics

    def measures(self, z: np.ndarray, targets: np.ndarray, w: np.ndarray, top_k: int) -> Measures:
        """By name, a function that computes each metric. `w` holds the rows' own weights."""
        return {}

    def row_losses(self, z: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """`loss` outside training, on the host: (rows, tasks)."""
        ones, ctx = np.ones((1, 1, len(self.task_weights))), Context(NumpyOps(np.float64))
        with np.errstate(all="ignore"):
            return np.asarray(self.loss(z[None], targets[None], ones, ctx)[0][0])

    def mean_loss(self, z: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> float:
        tasks = zip(self.task_weights, self.row_losses(z, targets).T, weights.T, strict=True)
        return sum(part * (metrics.mean(losses, w) or 0.0) for part, losses, w in tasks)

    def score(
        self,
        z: np.ndarray,
        targets: np.ndarray,
        weights: np.ndarray,
        row_weights: np.ndarray,
        only: Collection[str] | None = None,
        top_k: int = 5,
    ) -> dict[str, Any]:
        """All metrics, or `only` some; "error" also selects each task's "<task>.error"."""
        z = z.astype(float)
        measures: Measures = {"loss": lambda: self.mean_loss(z, targets, weights)}
        measures |= self.measures(z, targets, row_weights, top_k)
        with np.errstate(all="ignore"):
            return {
                name: measure()
                for name, measure in measures.items()
                if only is None or name in only or metric_of(name) in only
            }

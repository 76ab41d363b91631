"""The output layer for numbers."""

from collections.abc import Callable, Sequence
from typing import Any, Self, Unpack, get_args

import numpy as np

from hebelnet import metrics
from hebelnet.backends import Array, Ops
from hebelnet.backends.derivatives import require_differentiable
from hebelnet.core.errors import (
    InputError,
    SettingError,
    is_number,
    require,
    require_flag,
    require_positive,
    suggestion,
)
from hebelnet.core.registry import is_built_in
from hebelnet.layers.base import Context
from hebelnet.layers.dense import WeightOptions
from hebelnet.layers.heads.averaging import MemberWeights, member_mean
from hebelnet.layers.heads.base import Measures
from hebelnet.layers.heads.device_targets import LARGEST, DeviceEncoder, as_row, scaled_numbers
from hebelnet.layers.heads.output import OutputLayer
from hebelnet.layers.heads.targets import Targets, as_matrix, as_numbers, is_vector, require_columns
from hebelnet.losses import Loss
from hebelnet.losses.base import in_use
from hebelnet.losses.masking import known_cells, over_known_cells
from hebelnet.losses.regression import LossName, named_loss

FARTHEST_OFFSET = (
    1024  # in standard deviations; float32 then still resolves a ten-thousandth of one
)


class LinearRegressionLayer(OutputLayer, name="regression"):
    """The output layer for numbers: y = mean + scale * (x W + b), one for each target column.

    With `standardize`, mean and scale are those of the training targets, and the loss is in the
    scaled units; so is Huber's `delta`. Poisson, Tweedie and gamma have a log link: they predict
    y = mean * exp(x W + b). Gaussian has a second output for each target, its variance. A list as
    `quantile` gives a column for each, sorted so that they never cross.
    """

    lazy = True
    fitted = ("count", "mean", "squares", "flat")
    refit_bias: bool | None = None  # for the first release's pickles

    def __init__(
        self,
        loss: LossName | Loss = "squared",
        *,
        delta: float = 1.0,
        quantile: float | Sequence[float] = 0.5,
        power: float = 1.5,
        standardize: bool = True,
        refit_bias: bool | None = None,
        **options: Unpack[WeightOptions],
    ) -> None:
        super().__init__(**options)
        require_positive("delta", delta)
        _check_quantiles(quantile)
        expected = "between 1 and 2; for those two, the losses are poisson and gamma"
        require(is_number(power) and 1 < power < 2, "power", power, expected)
        require_flag("standardize", standardize)
        self.cell_loss = _checked_loss(
            loss, delta if loss == "huber" else power if loss == "tweedie" else quantile
        )
        if not is_built_in(self.cell_loss) and self.given("loss") is loss:
            self.replace_argument("loss", self.cell_loss)  # so that clones need no look-up by name
        require(delta == 1 or loss == "huber", "delta", delta, "left out unless loss is huber")
        require(
            power == 1.5 or loss == "tweedie", "power", power, "left out unless loss is tweedie"
        )
        unused = (np.ndim(quantile) or quantile != 0.5) and loss != "quantile"
        require(not unused, "quantile", quantile, "left out unless loss is quantile")
        if refit_bias is not None:
            require_flag("refit_bias", refit_bias)
            ok = self.cell_loss.log_link or not refit_bias
            require(ok, "refit_bias", refit_bias, "left out unless the loss has a log link")
        self.standardize, self.refit_bias = standardize, refit_bias
        self.count = self.mean = self.squares = np.zeros(1)
        self.flat = True

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        if "loss_name" in state:  # as the first release had it
            state["cell_loss"] = named_loss(state.pop("loss_name"), state.pop("loss_shape"))
        for key, value in state.items():
            object.__setattr__(self, key, value)

    def loss(
        self, z: Any, targets: Array, loss_weights: Array, ctx: Context
    ) -> tuple[Array, Array]:
        ops, loss = ctx.ops, self.cell_loss
        args = over_known_cells, loss.value_and_slopes, targets, loss_weights
        if loss.outputs_per_target == 1:
            losses, df_z = ops.map(*args, z, *loss.formula_constants, low_precision=True)
            return losses, df_z
        z, n = ops.evaluate(z), len(self.mean)
        losses, *slopes = ops.map(*args, z[:, :, :n], z[:, :, n:], *loss.formula_constants)
        return losses, ops.concatenate(slopes)

    def observe(self, y: Targets) -> None:
        """Merges this block's count, mean and sum of squares into the totals (Chan et al. 1979)."""
        t, known = known_cells(self._numbers(y))
        self.flat = is_vector(y) and not self.cell_loss.estimated_quantiles
        count = known.sum(axis=0)
        mean = t.sum(axis=0) / np.maximum(count, 1)
        part, shift = count / np.maximum(self.count + count, 1), mean - self.mean
        squares = ((t - mean) ** 2 * known).sum(axis=0) + shift**2 * self.count * part
        self.squares, self.mean = self.squares + squares, self.mean + shift * part
        self.count = self.count + count

    def n_out(self) -> int:
        if not self.count.all():
            column = f" (column {self.count.argmin()})" * (len(self.count) > 1)
            raise InputError(f"a regression target{column} has no value in any training row")
        return len(self.mean) * self.cell_loss.outputs_per_target

    def units(self) -> tuple[np.ndarray, np.ndarray]:
        """The offset and scale that take the network's numbers to the user's."""
        if not self.standardize:
            return np.zeros_like(self.mean), np.ones_like(self.mean)
        if self.cell_loss.log_link:
            return np.zeros_like(self.mean), np.where(self.mean > 0, self.mean, 1)
        spread = np.sqrt(self.squares / self.count)
        return self.mean, np.where(spread > 1e-12 * abs(self.mean), spread, 1)

    def encode(self, y: Targets) -> tuple[np.ndarray, np.ndarray]:
        require_columns(t := self._numbers(y), len(self.mean))
        offset, scale = self.units()
        return (t - offset) / scale, 1.0 - np.isnan(t).all(axis=1, keepdims=True)

    def make_device_encoder(self, columns: int, ops: Ops) -> DeviceEncoder | None:
        offset, scale = self.units()
        in_range = (abs(offset) < LARGEST) & (scale < LARGEST) & (scale > 4 / LARGEST)
        if columns != len(offset) or self.cell_loss.estimated_quantiles or not in_range.all():
            return None
        high = offset.astype(np.float32)
        units = [as_row(part, ops) for part in (high, offset - high, scale)]
        least = 0.0 if self.cell_loss.log_link else -LARGEST
        return lambda y: ops.map(scaled_numbers, y, *units, least)

    def device_decoder(self, ops: Ops) -> Callable[[Any], Array] | None:
        offset, scale = self.units()
        fits = (abs(offset) <= FARTHEST_OFFSET * scale) & (scale < 1e30) & (scale > 1e-30)
        if (
            self.cell_loss.outputs_per_target > 1
            or self.cell_loss.estimated_quantiles
            or not fits.all()
        ):
            return None
        units = as_row(offset, ops), as_row(scale, ops)
        return lambda z: ops.map(_in_units, z, *units, self.cell_loss.log_link)

    def example_targets(self, rows: int, outputs: int | None) -> np.ndarray | None:
        """Those that leave the offset at 0 and the scale at 1."""
        columns = outputs and max(1, outputs // self.cell_loss.outputs_per_target)
        y = super().example_targets(rows, 1 if self.cell_loss.estimated_quantiles else columns)
        return None if y is None else y + self.cell_loss.log_link

    def task_kinds(self, columns: int = 1) -> tuple[str, ...]:
        return ("regression",)

    def target_type(self, columns: int, task: str | None) -> str | None:
        return "number"

    def predict(self, z: Array) -> Array:
        y = self._estimates(z)
        return y[:, 0] if self.flat else y

    def variance(self, z: Array) -> Array:
        v = self.cell_loss.predicted_variance(z[:, len(self.mean) :])
        v = v * np.asarray(self.units()[1] ** 2, like=z)
        return v[:, 0] if self.flat else v

    @property
    def refits_bias(self) -> bool:
        """Behind exp, the noise of the last steps would move the predicted total by a tenth."""
        return self.cell_loss.log_link and self.refit_bias is not False

    def bias_correction(self, z: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> Any:
        t, known = known_cells(targets)
        cells, n = weights * known, len(self.mean)
        with np.errstate(all="ignore"):
            if self.cell_loss.log_link:
                shift = np.log((cells * t).sum(axis=0) / (cells * np.exp(z)).sum(axis=0))
            else:
                shift = (cells * (t - z[:, :n])).sum(axis=0) / cells.sum(axis=0)
        return np.pad(np.nan_to_num(shift, posinf=0, neginf=0), (0, z.shape[1] - n))

    def output_scale(self) -> np.ndarray:
        scale = np.ones(self.n_out())
        if not self.cell_loss.log_link:
            scale[: len(self.mean)] = self.units()[1]
        return scale

    def output_signature(self) -> list[Any]:
        loss = self.cell_loss
        return [
            *super().output_signature(),
            loss.log_link,
            loss.outputs_per_target,
            loss.estimated_quantiles,
        ]

    def pool_outputs(self, heads: Sequence[Self], z: Array, weights: MemberWeights) -> Array:
        """Each head has its own units. Variances pool to that of the models' mixture."""
        loss, pairs = self.cell_loss, list(zip(heads, z, strict=True))
        offset, scale = (np.asarray(unit, like=z) for unit in self.units())
        shape = z.shape[1], len(self.mean)
        estimates = np.stack([head.predict(part).reshape(shape) for head, part in pairs])
        centre = member_mean(estimates, weights)
        mean = (centre - offset) / scale
        pooled = np.log(np.maximum(mean, 1e-300)) if loss.log_link else mean
        if loss.outputs_per_target == 1:
            return pooled
        variances = np.stack([head.variance(part).reshape(shape) for head, part in pairs])
        total = member_mean(variances + (estimates - centre) ** 2, weights) / scale**2
        return np.concatenate([pooled, loss.raw_variance(total)], axis=1)

    def measures(self, z: np.ndarray, targets: np.ndarray, w: np.ndarray, top_k: int) -> Measures:
        predicted, true = self.point_estimates(z), self.true_values(targets)
        errors, cells = predicted - true, w[:, None] * ~np.isnan(true)
        measures: Measures = {
            "rmse": lambda: metrics.rmse(errors, cells),
            "mae": lambda: metrics.mean(abs(errors), cells),
            "r2": lambda: metrics.average(map(metrics.r2, predicted.T, true.T, cells.T)),
        }
        if self.cell_loss.log_link:
            measures["deviance"] = lambda: metrics.mean(
                2
                * self.cell_loss.value(np.log(np.maximum(predicted, 1e-300)), np.nan_to_num(true)),
                cells,
            )
        if true.shape[1] > 1:
            measures["rmse_by_target"] = lambda: list(map(metrics.rmse, errors.T, cells.T))
        return measures

    def point_estimates(self, z: Array) -> Array:
        """(rows, targets), in the user's units. Of several quantiles, that nearest the median."""
        if qs := self.cell_loss.estimated_quantiles:
            return self._estimates(z)[:, [np.argmin(abs(np.subtract(qs, 0.5)))]]
        return self._estimates(z)

    def usual_deviation(self, estimates: np.ndarray) -> Any:
        return np.maximum(estimates, 1e-100) ** (self.cell_loss.variance_power / 2)

    def true_values(self, targets: np.ndarray) -> np.ndarray:
        """Encoded targets as (rows, targets) in the user's units."""
        offset, scale = self.units()
        return np.asarray(offset + scale * targets)[
            :, : 1 if self.cell_loss.estimated_quantiles else None
        ]

    @property
    def least_value(self) -> float:
        return 0.0 if self.cell_loss.log_link else -np.inf

    def encoded_width(self, columns: int) -> int:
        return len(self.cell_loss.estimated_quantiles) or columns

    def output_names(self) -> Sequence[str]:
        return [f"{q:g}" for q in self.cell_loss.estimated_quantiles]

    def rising_outputs(self, offset: bool) -> range:
        if offset and not self.cell_loss.log_link:
            raise SettingError(
                "offset needs a loss with a log link: poisson, tweedie or gamma", "offset"
            )
        is_one = len(self.mean) == 1 or self.cell_loss.estimated_quantiles
        return range(len(self.mean)) if offset or is_one else super().rising_outputs(offset)

    def _numbers(self, y: Targets) -> np.ndarray:
        self.cell_loss.check_targets(t := as_numbers(as_matrix(y), "regression targets"))
        if qs := self.cell_loss.estimated_quantiles:
            require(
                t.shape[1] == 1, "quantile", list(qs), "one number when there are several targets"
            )
        return np.repeat(t, len(qs), axis=1) if qs else t

    def _estimates(self, z: Array) -> Array:
        offset, scale = (np.asarray(unit, like=z) for unit in self.units())
        z = z[:, : len(self.mean)].astype(float)
        z = np.sort(z, axis=1) if self.cell_loss.estimated_quantiles else z
        return offset + scale * (np.exp(np.minimum(z, 700)) if self.cell_loss.log_link else z)


def _in_units(z: Array, offset: Array, scale: Array, log_link: bool) -> Array:
    return offset + scale * (np.exp(z) if log_link else z) + (z - z)  # NaN where z is infinite


def _check_quantiles(given: Any) -> None:
    qs = list(given) if isinstance(given, list | tuple | np.ndarray) else [given]
    ok = qs and all(is_number(q) and 0 < q < 1 for q in qs) and qs == sorted(set(qs))
    require(ok, "quantile", given, "between 0 and 1, or a rising list of such numbers")


def _checked_loss(given: Any, constant: Any) -> Loss:
    """A user's loss, or the one of that name, which is made without arguments if it is a user's."""
    if isinstance(given, str) and given in get_args(LossName):
        return named_loss(given, constant)
    loss = Loss.known_types().get(given, str)() if isinstance(given, str) else given
    if not isinstance(loss, Loss):
        known = [*get_args(LossName), *Loss.known_types()]
        hint = suggestion(str(given), known) or (
            "; for one of your own, pass an instance of a subclass of hebelnet.losses.Loss, or "
            "import the module that defines it (--plugin)"
        )
        raise SettingError(f"loss must be one of {', '.join(known)}, not {given!r}{hint}", "loss")
    require_differentiable("loss", f"{type(loss).__name__}.value", loss.value, 3, 3)
    return in_use(loss)

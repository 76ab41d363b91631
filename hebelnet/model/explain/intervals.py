"""Conformal prediction intervals, scaled by the local size of the errors (Lei et al. 2018).

Each held-out row's error is divided by the size that noise.py expects for that row. A new row's
interval is its prediction plus its own size times two quantiles of those ratios.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from hebelnet.core.errors import InputError, is_number, require
from hebelnet.data import Preprocessing
from hebelnet.data.provider import each_block
from hebelnet.layers.heads.base import Head, TaskPart
from hebelnet.model.explain.noise import fit_noise, noise_scale
from hebelnet.model.explain.raw_rows import RawRows
from hebelnet.model.inference.evaluation import Scored

KEPT_RATIOS = 2_000
OFTEN = 0.25
MOST_INPUTS = 512  # of a wider row, only the prediction tells the errors' size
Intervals = dict[str, Any]
"""`steps` of training when they were fitted, and for each target its `noise` and `ratios`."""


class Errors(NamedTuple):
    """Of one target, in the rows that have it, divided by the loss's `usual_deviation`."""

    features: np.ndarray
    errors: np.ndarray
    weights: np.ndarray
    often_least: bool  # as most policies have no claim; each interval then begins there


def regression_tasks(head: Head, target_names: Any) -> list[TaskPart]:
    tasks = head.task_parts(target_names)
    return [t for t in tasks if t.head.point_estimates(np.zeros((0, t.head.n_out()))) is not None]


def fit_intervals(held_out: Scored, shaping: Scored, steps: int) -> Intervals:
    """The errors of `shaping` tell where the noise is larger, and those `held_out` how large."""
    targets, own = [], list(_errors(held_out))
    for rows, seen in zip(own, own if shaping is held_out else _errors(shaping), strict=True):
        noise = fit_noise(seen.features, seen.errors) if len(seen.errors) else []
        ratios = rows.errors / noise_scale(noise, rows.features)
        if count := min(len(ratios), KEPT_RATIOS):
            levels = (np.arange(count) + 0.5) / count
            ratios = np.quantile(ratios, levels, weights=rows.weights, method="inverted_cdf")
        targets.append({"noise": noise, "ratios": ratios, "from_least": rows.often_least})
    return {"steps": steps, "targets": targets}


def interval_bounds(
    intervals: Intervals,
    head: Head,
    names: Any,
    inputs: list[np.ndarray],
    z: np.ndarray,
    coverage: float,
) -> dict[str, np.ndarray]:
    """For each regression task, by its name, the lower and upper bounds: (2, rows, targets)."""
    require(
        is_number(coverage) and 0 < coverage < 1,
        "coverage",
        coverage,
        "between 0 and 1, such as 0.9",
    )
    fitted, bounds = iter(intervals["targets"]), {}
    for task in regression_tasks(head, names):
        ends = []
        for estimate, features in _features(task, z, inputs):
            target = next(fitted)
            scale = noise_scale(target["noise"], features) * task.head.usual_deviation(estimate)
            ends.append(
                estimate
                + np.outer(_quantiles(target["ratios"], coverage, target["from_least"]), scale)
            )
        bounds[task.name] = np.maximum(np.stack(ends, axis=2), task.head.least_value)
    return bounds


def _quantiles(ratios: np.ndarray, coverage: float, one_sided: bool) -> np.ndarray:
    """Of n ratios, a new one is below the k-th with the chance k / (n + 1)."""
    tail = (1 - coverage) / (1 if one_sided else 2)
    if not (k := math.floor((len(ratios) + 1) * tail + 1e-9)):
        needed = math.ceil(1 / tail - 1 - 1e-9)
        raise InputError(
            f"a coverage of {coverage} takes {needed:,} held-out rows, but the model keeps the "
            f"errors of {len(ratios):,}; ask for less"
        )
    return np.array([-np.inf if one_sided else ratios[k - 1], ratios[-k]])


def _errors(scored: Scored) -> Iterator[Errors]:
    data = scored.data
    inputs = interval_inputs(data.preprocessing, each_block(data.provider))
    for task in regression_tasks(data.output, data.target_names):
        truths = task.head.true_values(scored.targets[:, task.targets]).T
        for true, (estimate, features) in zip(
            truths, _features(task, scored.z, inputs), strict=True
        ):
            known = ~np.isnan(true) & (scored.row_weights > 0)
            errors = (true - estimate) / task.head.usual_deviation(estimate)
            often = bool((true[known] <= task.head.least_value).sum() > OFTEN * known.sum())
            yield Errors(features[known], errors[known], scored.row_weights[known], often)


def interval_inputs(preprocessing: Preprocessing, blocks: Any) -> list[np.ndarray]:
    """The raw numbers and codes, from which the size of a row's error is told."""
    is_narrow = preprocessing.width <= MOST_INPUTS
    return list(RawRows.read(preprocessing, blocks)[:2]) if is_narrow else []


def _features(
    task: TaskPart, z: np.ndarray, inputs: list[np.ndarray]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each target its estimates; and those, any predicted variances and the raw inputs."""
    said = [estimates := task.head.point_estimates(z[:, task.outputs])]
    with suppress(InputError):
        said.append(task.head.variance(z[:, task.outputs]).reshape(estimates.shape))
    for i, estimate in enumerate(estimates.T):
        yield estimate, np.column_stack([*(each[:, i] for each in said), *inputs])

"""Settings that change during a run. A schedule is a pure function of the step."""

import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import numpy as np

from hebelnet.core.edits import Reassignable, note_edit
from hebelnet.core.errors import (
    require,
    require_choice,
    require_list,
    require_positive,
    require_range,
)
from hebelnet.core.registry import is_built_in

Per = Literal["step", "epoch"]
log = logging.getLogger("hebelnet")


class Clock(NamedTuple):
    """Some steps of a run, counted from 0, and how long the run is."""

    steps: np.ndarray
    steps_per_epoch: int
    epochs: int


class Schedule(Reassignable, ABC, name=""):
    """`per` is the unit of time t, which counts from 0: the value changes each step or epoch."""

    registry_family = "schedule"
    per: Per = "step"

    def __init__(self, per: Per = "step") -> None:
        require_choice("per", per, ("step", "epoch"))
        self.per = per

    def __setattr__(self, key: str, value: Any) -> None:
        is_edit = key in vars(self) and not key.startswith("_")
        super().__setattr__(key, value)
        if key == "per" and value not in ("step", "epoch"):  # a user's constructor may not check
            log.warning("per must be 'step' or 'epoch'; %r counts steps", value)
        if is_edit:
            note_edit()

    @abstractmethod
    def at(self, t: np.ndarray, total: int) -> np.ndarray:
        """The values at the times t of a run that lasts `total` units."""

    def extremes(self) -> Sequence[float]:
        """Values that the schedule stays between, so that a bad one is refused at once."""
        return ()


def values_at(setting: float | Schedule, clock: Clock) -> np.ndarray:
    if not isinstance(setting, Schedule):
        return np.full(len(clock.steps), float(setting))
    if setting.per == "epoch":
        t, total = clock.steps // clock.steps_per_epoch, clock.epochs
    else:
        t, total = clock.steps, clock.steps_per_epoch * clock.epochs
    if not is_built_in(setting):  # a Trainer may run past the end, where a user's is not defined
        t = np.minimum(t, total - 1)
    return np.full(len(t), setting.at(t, total), float)


def require_setting(key: str, setting: float | Schedule, below: float = math.inf) -> None:
    """A number, or a schedule, that is at least 0 and stays below `below`."""
    if not isinstance(setting, Schedule):
        require_range(key, setting, below=below)
        return
    ok = all(value >= 0 and (value < below or below == math.inf) for value in setting.extremes())
    bound = f" and below {below:g}" * (below < math.inf)
    require(ok, key, setting, f"a schedule that stays at least 0{bound}")


class Constant(Schedule):
    """The same as the plain number."""

    def __init__(self, value: float) -> None:
        require_range("value", value)
        self.value = value

    def at(self, t: np.ndarray, total: int) -> np.ndarray:
        return np.full(t.shape, float(self.value))

    def extremes(self) -> Sequence[float]:
        return [self.value]


class Exponential(Schedule):
    """start * decay^t."""

    def __init__(self, start: float, decay: float, per: Per = "epoch") -> None:
        super().__init__(per)
        require_range("start", start)
        require_positive("decay", decay)
        self.start, self.decay = start, decay

    def at(self, t: np.ndarray, total: int) -> np.ndarray:
        return np.asarray(self.start * float(self.decay) ** t)

    def extremes(self) -> Sequence[float]:
        return [self.start, math.inf if self.decay > 1 else 0]


class Linear(Schedule):
    """From `start` at t = 0 to `end` at t = `duration`, by default the run's last; then flat."""

    def __init__(
        self, start: float, end: float, duration: float | None = None, per: Per = "step"
    ) -> None:
        super().__init__(per)
        require_range("start", start)
        require_range("end", end)
        if duration is not None:
            require_positive("duration", duration)
        self.start, self.end, self.duration = start, end, duration

    def at(self, t: np.ndarray, total: int) -> np.ndarray:
        times = [0, self.duration or max(total - 1, 1)]
        return np.asarray(np.interp(t, times, [self.start, self.end]))

    def extremes(self) -> Sequence[float]:
        return [self.start, self.end]


class PiecewiseLinear(Schedule):
    """Straight lines through `points`, which are (t, value) pairs; flat before and after."""

    def __init__(self, points: Sequence[tuple[float, float]], per: Per = "step") -> None:
        super().__init__(per)
        expected = "(time, value) pairs with rising times"
        require_list("points", points, expected)
        for point in points:
            require_list("points", point, expected, length=2)
            for number in point:
                require_range("points", number)
        require(all(a[0] < b[0] for a, b in pairwise(points)), "points", points, expected)
        self.points = [(time, value) for time, value in points]

    def at(self, t: np.ndarray, total: int) -> np.ndarray:
        return np.asarray(np.interp(t, [time for time, _ in self.points], self.extremes()))

    def extremes(self) -> Sequence[float]:
        return [value for _, value in self.points]


class Cosine(Schedule):
    """A straight rise to `peak` in the part `warmup` of the run, then half a cosine to `end`."""

    def __init__(
        self, peak: float, warmup: float = 0.0, end: float = 0.0, per: Per = "step"
    ) -> None:
        super().__init__(per)
        require_range("peak", peak)
        require_range("warmup", warmup, below=1)
        require_range("end", end)
        self.peak, self.warmup, self.end = peak, warmup, end

    def at(self, t: np.ndarray, total: int) -> np.ndarray:
        rise = min(math.ceil(round(self.warmup * total, 6)), total - 1)  # 0.07 * 100 is above 7
        fall = (1 + np.cos(np.pi * (np.minimum(t, total) - rise) / (total - rise))) / 2
        rising = self.peak * (t + 1) / (rise + 1)  # from above 0, so that no step is wasted
        return np.asarray(np.where(t < rise, rising, self.end + (self.peak - self.end) * fall))

    def extremes(self) -> Sequence[float]:
        return [self.peak, self.end]

"""Bringing columns of numbers to one size, and filling their gaps."""

from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np

from hebelnet.backends import Array
from hebelnet.data.preprocessing.matrices import surely_within
from hebelnet.data.preprocessing.statistics import ColumnStatistics
from hebelnet.data.provider import FLOAT32_MAX

CLIP = 3.0
FAR = 1e9  # in spreads; keeps a wild value from overflowing
LARGEST_OFFSET = 32  # in spreads; beyond it, rounding x to float32 would show in the predictions
SQUASHED = 20  # a spread of so many times the bulk's leaves the usual values no room
SATURATED = 30  # in spreads; the smooth clip leaves no room to a tail that reaches so far
TAIL, TAIL_LIMIT = 10.0, 100.0  # the most that a tail's end, and any value, is in a second copy


@dataclass
class Scaler:
    """Scales columns of numbers: z = (x - center) * gain, with the median for a missing x.

    With `clip`, z / sqrt(1 + (z / 3)^2) follows (Holzmüller et al. 2024). Then comes a 0-or-1
    column for each of the `flagged`, which had gaps in training.

    No one scale suits a column with a heavy tail or with rare large values. So a second copy of
    each of the `copied` comes last, scaled by `copies`: without the smooth clip if the
    first has it, so that the tail is kept, and else with it, so that the usual values are.
    """

    median: np.ndarray
    center: np.ndarray
    gain: np.ndarray
    flagged: np.ndarray
    clip: bool
    copied: np.ndarray | None = None
    copies: "Scaler | None" = None
    bound: float | None = None  # a hard clip

    @property
    def is_far_from_zero(self) -> bool:
        own = bool((abs(self.center * self.gain) > LARGEST_OFFSET).any())
        return own or bool(self.copies and self.copies.is_far_from_zero)

    @classmethod
    def fitted(cls, scale: str, s: ColumnStatistics) -> Self:
        if scale == "max_abs":
            largest = np.nan_to_num(np.maximum(s.most, -s.least), neginf=0)
            return replace(
                cls.dividing_by(largest), median=s.median, flagged=np.flatnonzero(s.missing)
            )
        span, count = np.nan_to_num(s.most - s.least), np.maximum(s.rows - s.missing, 1)
        if scale == "standard":
            shift = s.sum / count
            center, spread = s.median + shift, np.sqrt(abs(s.squares / count - shift**2))
            copy_spread = s.bulk * (spread > SQUASHED * s.bulk)
        else:
            usual = (s.quartile_range > 0) | ((s.bulk > 0) & (span / 2 > SQUASHED * s.bulk))
            center, spread = s.median, np.where(usual, s.bulk, span / 2)
            copy_spread = np.maximum(s.deviation, s.tail / TAIL) * (s.tail > SATURATED * spread)
        # Training learns nothing about a constant column, so it must count for nothing later.
        gain = np.divide(
            1, spread, out=np.zeros_like(spread), where=~s.constant() & (spread > 1e-30)
        )
        if scale in ("none", "pixels"):
            gain = np.full_like(gain, 1 if scale == "none" else 1 / 255)
            return cls(s.median, np.zeros_like(gain), gain, np.flatnonzero(s.missing), False)
        self = cls(s.median, center, gain, np.flatnonzero(s.missing), scale == "robust")
        if len(copied := np.flatnonzero((copy_spread > 1e-30) & (gain > 0))):
            median, bound = s.median[copied], TAIL_LIMIT if self.clip else None
            self.copied, gain = copied, 1 / copy_spread[copied]
            self.copies = cls(median, median, gain, copied[:0], not self.clip, bound=bound)
        return self

    @classmethod
    def dividing_by(cls, largest: np.ndarray) -> Self:
        """One that keeps zeros, and so sparse rows. A column that was all 0 stays so."""
        zeros = np.zeros_like(largest)
        gain = np.divide(1, largest, out=zeros.copy(), where=largest > 1e-30)
        return cls(zeros, zeros, gain, np.zeros(0, int), False)

    def state(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if value is not None}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        self = cls(**state)
        self.copies = cls(**state["copies"]) if "copies" in state else None
        return self

    @property
    def width(self) -> int:
        return len(self.gain) + len(self.flagged) + (0 if self.copied is None else len(self.copied))

    def columns_of(self, places: list[int]) -> list[int]:
        """Where the values of these raw columns stand in the result, with their second copies."""
        copied = [] if self.copied is None else self.copied.tolist()
        first = self.width - len(copied)
        return places + [first + i for i, place in enumerate(copied) if place in places]

    @property
    def limit(self) -> float:
        """The largest size of z before the smooth clip."""
        return self.bound or (FAR if self.clip or self.center.any() else FLOAT32_MAX)

    def apply(self, x: Array) -> Array:
        parts = [self._scaled(x)]
        if len(self.flagged):
            parts.append(np.isnan(x[:, self.flagged]).astype(np.float32))
        if copies := self.copies:
            parts.append(copies._scaled(x[:, self.copied]))
        return np.concatenate(parts, axis=1) if len(parts) > 1 else parts[0]

    def backprop(self, df_output: np.ndarray, x: np.ndarray) -> np.ndarray:
        df = df_output[:, : len(self.gain)] * self._slope(x)
        if copies := self.copies:
            df_copies = df_output[:, self.width - len(copies.gain) : self.width]
            df[:, self.copied] += df_copies * copies._slope(x[:, self.copied])
        return np.asarray(df)

    def _scaled(self, x: Array) -> Array:
        z = self._linear(x)
        if self.clip:
            z /= np.sqrt(1 + z * z / CLIP**2)
        return z

    def _slope(self, x: np.ndarray) -> np.ndarray:
        z = self._linear(x)
        slope = (1 + (z / CLIP) ** 2) ** -1.5 if self.clip else abs(z) < self.limit
        return np.asarray(slope * self.gain * ~np.isnan(x))

    def _linear(self, x: Array) -> Array:
        center, gain = _like(self.center, x), _like(self.gain, x)
        with np.errstate(over="ignore"):
            z = x - center
            z *= gain
            if not surely_within(z, self.bound or FAR):
                if np.count_nonzero(missing := np.isnan(x)):
                    np.copyto(z, (_like(self.median, x) - center) * gain, where=missing)
                limit = self.limit
                np.minimum(np.maximum(z, -limit, out=z), limit, out=z)
        return z.astype(np.float32, copy=False)


def _like(values: np.ndarray, x: Array) -> Array:
    """In x's type, and on its device."""
    values = values.astype(x.dtype, copy=False)
    return values if isinstance(x, np.ndarray) else np.asarray(values, like=x)

"""Sequences: arrays (rows, steps, features), in which a step of nothing but NaN is padding."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from hebelnet.backends import Array
from hebelnet.backends.arrays import as_array, as_host_array
from hebelnet.core.errors import InputError, require_count
from hebelnet.data.preprocessing.matrices import as_floats
from hebelnet.data.preprocessing.scaling import Scaler
from hebelnet.data.preprocessing.settings import LEARNED_SCALES
from hebelnet.data.preprocessing.statistics import ColumnStatistics
from hebelnet.data.preprocessing.warning_counts import EMPTY, UNPADDED, Counts
from hebelnet.data.provider import Provider, Rows, each_block, is_table, read_rows, sample_of


def checked_lengths(lengths: Any, shape: tuple[int, ...]) -> np.ndarray:
    """For an x of that shape."""
    n = as_host_array(lengths)
    if len(shape) != 3:
        raise InputError(f"lengths need an x of shape (rows, steps, features), not {shape}")
    if n.shape not in ((shape[0],), (shape[0], 1)) or n.dtype.kind not in "iuf":
        raise InputError(
            f"lengths must be a number for each of the {shape[0]:,} rows, not an array of "
            f"{n.dtype} with shape {n.shape}"
        )
    n = n.ravel()
    for row in np.flatnonzero(~((n >= 0) & (n <= shape[1]) & (n == np.floor(n))))[:1]:
        raise InputError(
            f"lengths must be whole numbers from 0 to the {shape[1]} steps of x, but row {row} "
            f"has {n[row]}"
        )
    return n


def padded(x: Array, lengths: np.ndarray) -> Array:
    """Floats, with NaN after each row's length."""
    if x.dtype.kind not in "biuf":
        raise InputError(f"x must hold real numbers, not {x.dtype}")
    x = as_array(x).astype(np.result_type(x.dtype, np.float32), copy=False)
    present = np.asarray(np.arange(x.shape[1]) < lengths[:, None], like=x)
    return np.where(present[:, :, None], x, x.dtype.type(np.nan))


@dataclass
class Sequences:
    """Encodes sequences as rows: each step's features in turn, the mask, and any reset signal.

    A feature is scaled alike at all steps, and padding has no part in that. It is encoded as 0.
    """

    steps: int
    features: int
    reset: int | None  # the feature that is the reset signal, and so no input
    scale: str
    had_padding: bool  # in training

    @classmethod
    def of(cls, data: Provider, reset: int | None, scale: str) -> Self:
        _, steps, features = _require_sequences(read_rows(data, 0, 1).x).shape
        if reset is not None:
            require_count("reset_feature", reset, least=-features, below=features)
        if not steps or features <= (reset is not None):
            raise InputError("x has no steps, or no features to read")
        blocks = (_require_sequences(rows.x) for rows, _ in sample_of(data, steps * features))
        had_padding = not all(_present(x).all() for x in blocks)
        return cls(steps, features, None if reset is None else reset % features, scale, had_padding)

    def scaler(self, data: Provider) -> Scaler | None:
        def real_steps(rows: Rows, some: Any = slice(None)) -> np.ndarray:
            values, present, _ = self._parts(rows.x, rows.start)
            return np.asarray(as_host_array(values)[some][as_host_array(present)[some]])

        if self.scale not in LEARNED_SCALES:
            return None
        sample = np.vstack(
            [real_steps(*block) for block in sample_of(data, self.steps * self.features)]
        )
        if not len(sample):
            raise InputError("the training rows hold nothing but padding")
        statistics = ColumnStatistics(sample)
        for rows in each_block(data):
            statistics.add(real_steps(rows))
        return Scaler.fitted(self.scale, statistics)

    def encode(self, x: Any, start: int, scaler: Scaler | None, counts: Counts) -> Array:
        values, present, reset = self._parts(x, start)
        if self.had_padding and (steps := as_array(x).shape[1]) > 0 and present[:, :steps].all():
            counts[UNPADDED, "x"] = int((values[:, :steps][:, -1] == 0).all(axis=1).sum())
        if scaler:
            counts[EMPTY, "x"] = int(np.count_nonzero(np.isnan(values)))
            scaled = scaler.apply(values.reshape(-1, values.shape[2]))
            values = scaled.reshape(*present.shape, scaler.width) * present[:, :, None]
        flat = values.reshape(len(values), self.steps * values.shape[2])
        parts = [flat, present] if reset is None else [flat, present, reset]
        return np.concatenate([part.astype(flat.dtype, copy=False) for part in parts], 1)

    def backprop(self, df_encoded: np.ndarray, x: Any, scaler: Scaler | None) -> np.ndarray:
        """By the raw x. It is 0 for padding, and none is taken by the reset signal."""
        x = as_host_array(x)
        values, present, _ = self._parts(x, 0)
        width = scaler.width if scaler else values.shape[2]
        df = df_encoded[:, : self.steps * width].reshape(-1, width)
        df = scaler.backprop(df, values.reshape(-1, values.shape[2])) if scaler else df
        df = df.reshape(values.shape) * present[:, :, None]
        df = df if self.reset is None else np.insert(df, self.reset, 0, axis=2)
        df = np.pad(df, [(0, 0), (0, max(0, x.shape[1] - self.steps)), (0, 0)])[:, : x.shape[1]]
        return np.asarray(df / (255 if self.scale == "pixels" and x.dtype.kind != "f" else 1))

    def _parts(self, x: Any, start: int) -> tuple[Array, Array, Array]:
        """The inputs, with 0 for padding; which steps are real; and the reset signal or None."""
        x = _require_sequences(x)
        if x.shape[2] != self.features:
            raise InputError(f"x has {x.shape[2]} features, but the model takes {self.features}")
        present = _present(x)
        if (late := present[:, self.steps :].any(axis=1)).any():
            raise InputError(
                f"row {start + int(late.argmax())} is longer than the model's {self.steps} steps; "
                "pad the training rows to the longest sequence that it is to read"
            )
        x, present, reset = x[:, : self.steps], present[:, : self.steps], None
        if not present.all():
            x = np.where(present[:, :, None], x, x.dtype.type(0))
        if short := self.steps - x.shape[1]:
            x, present = (
                np.pad(x, [(0, 0), (0, short), (0, 0)]),
                np.pad(present, [(0, 0), (0, short)]),
            )
        values = as_floats(x, self.steps * self.features, self.scale, start).reshape(x.shape)
        if self.reset is not None:
            reset = x[:, :, self.reset]
            for row, step in np.argwhere(~((reset >= 0) & (reset <= 1)))[:1].tolist():
                raise InputError(
                    f"the reset signal must be from 0 to 1, but x[{start + row}, {step}, "
                    f"{self.reset}] is {reset[row, step]}"
                )
            values = np.concatenate([values[:, :, : self.reset], values[:, :, self.reset + 1 :]], 2)
        return values, present, reset


def _present(x: Array) -> Array:
    """Which steps are real."""
    return ~(x != x).all(axis=2)


def _require_sequences(x: Any) -> Array:
    found = "a table" if is_table(x) else f"one with ndim {(x := as_array(x)).ndim}"
    if is_table(x) or x.ndim != 3:
        raise InputError(f"sequences are an array of shape (rows, steps, features), not {found}")
    return x

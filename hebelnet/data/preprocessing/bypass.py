"""The columns that bypass the hidden layers: an offset, and those with monotone constraints.

layers/link_terms.py adds them to the network's output.
"""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal, Self, get_args

import numpy as np

from hebelnet.backends.arrays import as_host_array
from hebelnet.core.errors import InputError, SettingError, require, require_choice
from hebelnet.core.remedies import remedy
from hebelnet.data.provider import Provider, dense_block, each_block, read_rows
from hebelnet.layers.embeddings.piecewise_linear import bin_edges

if TYPE_CHECKING:
    from hebelnet.data.preprocessing.table.columns import Columns

Direction = Literal["increasing", "decreasing"]
RAMPS = 16
MOST_INTERACTING = 6  # of the constrained columns; each pair takes two more basis columns
LEAST_EXPOSURE = 1e-13  # of the mean, in place of 0


@dataclass
class Bypass:
    """Encodes log(offset / its mean), and then a basis that is monotone in the constrained columns.

    Each of those has ramps from 0 to 1 between its quantiles, which fall if it is to decrease. With
    u and v the means of two columns' ramps, u v and 1 - (1 - u) (1 - v) let them interact.
    `offset` and `monotone` are places among the raw numbers.
    """

    offset: int | None
    offset_name: str | None
    mean_offset: float
    monotone: np.ndarray
    median: np.ndarray
    middle: np.ndarray  # (columns, ramps)
    slope: np.ndarray

    @classmethod
    def fitted(
        cls,
        sample: np.ndarray,
        offset: str | None,
        monotone: Mapping[str, Direction],
        place_of: Callable[[str, str], int],
    ) -> Self:
        """`sample` is raw numbers, and `place_of(key, name)` finds a column among them."""
        places = np.array([place_of("monotone", name) for name in monotone], int)
        at = None if offset is None else place_of("offset", offset)
        if len({at, *places.tolist()}) <= len(places):
            raise SettingError("monotone names a column twice, or the offset", "monotone")
        median, (middle, slope) = np.zeros(len(places)), np.zeros((2, len(places), RAMPS))
        for i, (values, direction) in enumerate(
            zip(sample.T[places], monotone.values(), strict=True)
        ):
            if len(known := values[~np.isnan(values)]):
                edges, median[i] = bin_edges(known, RAMPS), np.median(known)
                widths = np.diff(edges)
                middle[i, : len(widths)] = edges[:-1] + widths / 2
                slope[i, : len(widths)] = (1 if direction == "increasing" else -1) / widths
        exposures = np.ones(0) if at is None else sample[:, at][sample[:, at] > 0]
        mean = float(exposures.mean()) if len(exposures) else 1.0
        return cls(at, offset, mean, places, median, middle, slope)

    @property
    def places(self) -> list[int]:
        return [*([] if self.offset is None else [self.offset]), *self.monotone.tolist()]

    @property
    def pairs(self) -> list[tuple[int, int]]:
        return list(itertools.combinations(range(min(len(self.monotone), MOST_INTERACTING)), 2))

    @property
    def basis(self) -> int:
        return self.middle.size + 2 * len(self.pairs)

    @property
    def width(self) -> int:
        return self.basis + (self.offset is not None)

    @property
    def shares(self) -> np.ndarray:
        """Each ramp's part in its column's mean. A column of few values has fewer ramps."""
        used = self.slope != 0
        return np.asarray(used / np.maximum(used.sum(axis=1, keepdims=True), 1))

    def check(self, numbers: np.ndarray, start: int) -> None:
        if self.offset is not None and (bad := ~(numbers[:, self.offset] >= 0)).any():
            value = numbers[bad.argmax(), self.offset]
            raise InputError(
                f"the offset {self.offset_name!r} must be 0 or more, but in row "
                f"{start + bad.argmax()} (counting from 0) it is "
                f"{'missing' if np.isnan(value) else value}"
            )

    def encode(self, numbers: np.ndarray) -> np.ndarray:
        x = numbers[:, self.monotone].astype(float)
        x = np.where(np.isnan(x), self.median, x)[:, :, None]
        with np.errstate(over="ignore"):
            ramps = np.clip((x - self.middle) * self.slope, -0.5, 0.5)  # centred, to start near 0
        u = 0.5 + (ramps * self.shares).sum(axis=2)
        parts = [ramps.reshape(len(x), self.middle.size)]
        for i, j in self.pairs:
            parts += [u[:, i] * u[:, j] - 0.25, 0.25 - (1 - u[:, i]) * (1 - u[:, j])]
        if self.offset is not None:
            exposure = numbers[:, self.offset].astype(float) / self.mean_offset
            parts.insert(0, np.log(np.maximum(exposure, LEAST_EXPOSURE)))
        return np.column_stack(parts).astype(np.float32)

    def backprop(self, df_encoded: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        """A gradient by the encoded columns as one by the raw numbers."""
        df, x = np.zeros(numbers.shape), numbers[:, self.monotone][:, :, None]
        if self.offset is not None:
            exposure = np.maximum(numbers[:, self.offset], LEAST_EXPOSURE * self.mean_offset)
            df[:, self.offset], df_encoded = df_encoded[:, 0] / exposure, df_encoded[:, 1:]
        linear = (np.where(np.isnan(x), self.median[:, None], x) - self.middle) * self.slope
        u = 0.5 + (np.clip(linear, -0.5, 0.5) * self.shares).sum(axis=2)
        df_ramps = df_encoded[:, : self.middle.size].reshape(linear.shape).astype(float)
        df_pairs = df_encoded[:, self.middle.size :].reshape(len(x), len(self.pairs), 2)
        for (i, j), (both, either) in zip(self.pairs, df_pairs.transpose(1, 2, 0), strict=True):
            for own, other in (i, j), (j, i):
                df_ramps[:, own] += np.outer(
                    both * u[:, other] + either * (1 - u[:, other]), self.shares[own]
                )
        df[:, self.monotone] = (df_ramps * self.slope * (abs(linear) < 0.5) * ~np.isnan(x)).sum(
            axis=2
        )
        return df


def require_bypass_settings(offset: Any, monotone: Any) -> None:
    """What can be checked before there are rows."""
    is_column = isinstance(offset, str | Integral | None)
    require(is_column, "offset", offset, "a column's name or number")
    is_mapping = isinstance(monotone, Mapping | None)
    require(is_mapping, "monotone", monotone, "a direction for each column")
    for direction in (monotone or {}).values():
        require_choice("monotone", direction, get_args(Direction))


def fit_bypass(
    data: Provider,
    sample: np.ndarray,
    offset: str | None,
    monotone: Mapping[str, Direction],
    table: "Columns | None",
    read: Callable[[Any, int], tuple[Any, ...]],
) -> Bypass | None:
    """`table` is None for an array, and `read` gives the raw numbers of some rows."""

    def place_of(key: str, name: str) -> int:
        if table is None:
            ok = name.isdecimal() and int(name) < sample.shape[1]
            require(ok, key, name, f"a number below {sample.shape[1]}, as x has no names")
            return int(name)
        (found,) = table.table(first).source.named_by(key, [name])
        expected = "an input with values: not dropped, a target, the weights or the group"
        require(found in table.types, key, name, expected)
        advice = remedy("numbers", "give it the type number under columns")
        expected = f"an input column of numbers (for truth values or ordered codes, {advice})"
        require(table.types[found] == "number", key, name, expected)
        return table.places[found]

    first = read_rows(data, 0, 1).x
    if table:  # a column that these rows leave empty has no effect, and so meets any constraint
        cells = table.table(first)
        unread = set(cells.columns) - table.types.keys()
        monotone = {
            name: way for name, way in monotone.items() if cells.source.find(name) not in unread
        }
    if offset is None and not monotone:
        return None
    bypass = Bypass.fitted(sample, offset, monotone, place_of)
    for rows in each_block(data, dense_block(sample.shape[1])) if bypass.offset is not None else ():
        bypass.check(numbers := as_host_array(read(rows.x, rows.start)[0]), rows.start)
        for y in (y[numbers[:, bypass.offset] == 0] for y in rows.y.values()):
            if y.dtype.kind in "biuf" and (y > 0).any():
                raise InputError(
                    f"a training row has the target {y[y > 0][0]}, but its offset {offset!r} is 0, "
                    "which predicts 0; mend the row or give it weight 0"
                )
    return bypass

"""A job's arguments: for each, a type from kernels/arrays.cuh and the bytes that fill it."""

import struct
from typing import NamedTuple

import numpy as np

from hebelnet.backends.lazy import Shape

ITEM_BYTES = {"float": 4, "int": 4, "bf16": 2}


class View(NamedTuple):
    """Where an array is. Strides are in elements, and 0 along an axis of length 1."""

    address: int
    shape: Shape
    strides: Shape
    ctype: str
    owner: object  # the whole allocation, kept alive by the view
    twin: int = 0  # the address of the same element in a bf16 copy, if there is one

    def transposed(self) -> "View":
        (models, rows, columns), (model, row, column) = self.shape, self.strides
        return self._replace(shape=(models, columns, rows), strides=(model, column, row))

    def narrow(self) -> "View":
        """The twin, if there is one."""
        return self._replace(address=self.twin, ctype="bf16", twin=0) if self.twin else self

    def has_aligned_rows(self, elements: int) -> bool:
        """Whether each row is contiguous and starts at a multiple of so many elements."""
        model, row, column = self.strides
        starts = self.address // ITEM_BYTES[self.ctype], model, row
        return (column == 1 or self.shape[2] == 1) and not any(n % elements for n in starts)

    def overlaps(self, other: "View") -> bool:
        """May say yes wrongly, though not for the slices of rows or columns that layers take."""
        if self.owner is not other.owner:
            return False
        if self.ctype != other.ctype or min(*self.strides, *other.strides) < 0:
            return True
        gap = (other.address - self.address) // ITEM_BYTES[self.ctype]
        if gap > self._reach() or -gap > other._reach():
            return False
        pitch = self.strides[1]
        if pitch and all(v.strides[1] == pitch and v._has_pitch(pitch) for v in (self, other)):
            return not self.shape[2] <= gap % pitch <= pitch - other.shape[2]
        return True

    def _has_pitch(self, pitch: int) -> bool:
        return self.strides[0] % pitch == 0 and self.strides[2] <= 1

    def _reach(self) -> int:
        return sum((n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True))


class Argument(NamedTuple):
    ctype: str
    data: bytes
    views: tuple[View, ...] = ()


def array(view: View) -> Argument:
    data = struct.pack("Qqii", view.address, *view.strides)
    return Argument(f"Array<{view.ctype}, {_access(view)}>", data, (view,))


def output(view: View) -> Argument:
    plain = array(view)
    if not view.twin:
        return plain
    return Argument(f"Twinned<{_access(view)}>", plain.data + struct.pack("Q", view.twin), (view,))


def number(value: float) -> Argument:
    return Argument("Number", np.array([value, 0], np.float32).tobytes())


def noise(key: View, stream: int, width: int) -> Argument:
    return Argument("Noise", array(key).data + struct.pack("II", stream, width), (key,))


def column_index() -> Argument:
    return Argument("ColumnIndex", bytes(8))


def gathered(source: View, index: View) -> Argument:
    rows, numbers = array(source), array(index)
    ctype = f"Gathered<{rows.ctype}, {numbers.ctype}>"
    return Argument(ctype, rows.data + numbers.data, (source, index))


def _access(view: View) -> str:
    if view.strides[2] == 0:
        return "PER_ROW" if view.strides[1] else "PER_MODEL"
    return "ALIGNED" if view.has_aligned_rows(4) else "STRIDED"

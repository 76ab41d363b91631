"""Arrays that are described but not computed.

`Ops.map` takes them like any array and computes them inside its own kernel, so they never reach
memory. One that nobody consumes costs nothing.
"""

from dataclasses import dataclass
from typing import Any, TypeAlias

Array: TypeAlias = Any
"""A NumPy or CuPy array, as a rule of shape (models, rows, columns); in a formula, one element."""

Shape: TypeAlias = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Product:
    """a @ b + bias, for each model. `a` may be sparse; see sparse.py."""

    a: Array
    b: Array
    bias: Array = None

    @property
    def shape(self) -> Shape:
        return max(self.a.shape[0], self.b.shape[0]), self.a.shape[1], self.b.shape[2]


@dataclass(frozen=True, eq=False)
class RowSum:
    """The rows of a, or of a * b, added up into one."""

    a: Array
    b: Array = None

    @property
    def shape(self) -> Shape:
        models = max(self.a.shape[0], 1 if self.b is None else self.b.shape[0])
        return models, 1, self.a.shape[2]


@dataclass(frozen=True, eq=False)
class Noise:
    """Uniform numbers in [0, 1): a hash of each model's `key`, the `stream` and the element."""

    key: Array
    stream: int
    shape: Shape


@dataclass(frozen=True, eq=False)
class ColumnIndex:
    """The row 0, 1, ..., width - 1."""

    width: int

    @property
    def shape(self) -> Shape:
        return 1, 1, self.width


Lazy: TypeAlias = Product | RowSum | Noise | ColumnIndex

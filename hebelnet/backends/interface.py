"""The operations that each back end provides."""

import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

import numpy as np

from hebelnet.backends.formulas import identity, total
from hebelnet.backends.lazy import Array, Product, RowSum, Shape
from hebelnet.backends.op_list import allocation
from hebelnet.backends.sparse import Sparse, SparseRows, Transposed

Formula = Callable[..., Any]
T = TypeVar("T")


class Ops(ABC):
    """A device, as layers and the train step see it.

    Arrays have three axes, (models, rows, columns), and axes of length 1 broadcast.
    """

    device: str
    engine: str
    reason = ""  # for that engine, once `repeat` has chosen one
    dtype: type[np.floating[Any]]
    flops: float  # per second, to an order of magnitude: it sizes the stretches between reports
    loaders = 1  # how many threads it takes to keep the device in rows
    quick_start = False
    """Whether to prefer kernels that serve any size, and so are likely to be compiled already."""

    def __init__(self) -> None:
        self.names: dict[int, str] = {}

    # For layers

    @abstractmethod
    def map(
        self,
        formula: Formula,
        *args: Any,
        out: Sequence[Array] = (),
        low_precision: bool = False,
        narrow: bool = False,
    ) -> Any:
        """Apply a formula (see formulas.py) to each element; one kernel on a GPU.

        Arguments are arrays, lazy arrays or floats. Anything else, such as None or a function, is
        handed to the formula as it is. A formula that returns a tuple gives a tuple of arrays.
        `out` takes the results in place of new arrays, and may name arguments. `low_precision` lets
        the results that have full rows be kept in the precision of products, while work is
        deferred. `narrow` is another name for it.
        """

    @abstractmethod
    def evaluate(self, x: Any) -> Array:
        """An ordinary array of `dtype` from any lazy or low-precision one."""

    @abstractmethod
    def take_rows(self, source: Array, index: Array, operand: bool = False) -> Array:
        """out[m, i] = source[m, index[m, i, 0]]. For `operand`, see `zeros`."""

    @abstractmethod
    def add_rows(self, values: Array, index: Array, rows: int) -> Array:
        """The gradient of `take_rows`: out[m, index[m, i, 0]] += values[m, i], from zeros."""

    @abstractmethod
    def pack(self, x: Sparse, present: Array, room: int) -> Sparse:
        """A packed copy with `room` for so many entries. Rows that are not `present` get none."""

    @abstractmethod
    def transpose(self, x: Sparse) -> tuple[Array, Sparse]:
        """For packed x, the rows of its transpose that are not all zeros, and their numbers.

        There are as many as x has room for entries. Those to spare are empty, and numbered -1.
        """

    @abstractmethod
    def map_rows(self, index: Array, formula: Formula, *args: Any, out: Sequence[Array]) -> None:
        """`map` on those rows of `out` that an `index` from `transpose` names, and on no others.

        One argument is a product of those transposed rows. Others may be arrays of `out`.
        """

    @abstractmethod
    def empty(self, shape: Shape) -> Array: ...

    @abstractmethod
    def zeros(self, shape: Shape, operand: bool = False) -> Array:
        """`operand` announces that products will read the array. Write to it only through ops."""

    def dot(self, a: Array, b: Array) -> Array:
        """The matrix product a @ b."""
        return self.evaluate(Product(a, b))

    def sum_rows(self, x: Array) -> Array:
        """The rows of x added up, with shape (models, 1, columns)."""
        return self.evaluate(RowSum(x))

    def add(self, terms: Sequence[Any]) -> Any:
        """The sum of arrays, lazy or not."""
        while len(terms) > 1:  # a few at a time, since a kernel takes only so many arguments
            terms = [self.map(total, *terms[i : i + 8]) for i in range(0, len(terms), 8)]
        return terms[0]

    def concatenate(self, parts: Sequence[Any]) -> Array:
        """Arrays, lazy or not, side by side."""
        models = max(part.shape[0] for part in parts)
        out = self.empty((models, parts[0].shape[1], sum(part.shape[2] for part in parts)))
        start = 0
        for part in parts:
            self.map(identity, part, out=[out[:, :, start : start + part.shape[2]]])
            start += part.shape[2]
        return out

    def scattered(self, x: Transposed, b: Array) -> Array:
        """The product x @ b with all its rows."""
        (index, rows), out = self.transpose(x.sparse), self.zeros(Product(x, b).shape)
        self.map_rows(index, identity, Product(rows, b), out=[out])
        return out

    # Moving data

    def batch(self, x: Any) -> Any:
        """Rows, dense or sparse, as one model's on this device."""
        if not isinstance(x, SparseRows):
            return self.array(x)[None]
        entries = x.matrix.indices, x.matrix.data
        columns, values = (
            self.array(np.append(a, a.dtype.type(0)))[None, :, None] for a in entries
        )
        dense = None if x.dense is None else self.batch(x.dense)
        return Sparse(self.batch(x.spans()), columns, values, x.matrix.shape[1], dense)

    @abstractmethod
    def array(self, values: Array) -> Array:
        """A contiguous array on this device, with no copy if `values` is one. Ints stay ints."""

    @abstractmethod
    def assign(self, out: Array, values: Array) -> None:
        """out[...] = values, from either device."""

    @abstractmethod
    def copy_rows(self, *pairs: tuple[Array, Array]) -> None:
        """For each (out, values), out[i] = values[i % len(values)], at once and without waiting.

        `out` is (rows, columns), and so are the values, or (rows,) for one column. They may be of
        any type, and come from either device and from any library; see `Ops.ordered`.
        """

    def located(self, x: Array) -> Any:
        """A stand-in for x in `copy_rows` and `to_caller`, which then need not look x up."""
        return x

    def send(self, out: Array, values: Array) -> None:
        """`assign` to contiguous rows, from any thread, while other work goes on."""
        self.assign(out, values)

    def await_sent(self) -> None:  # noqa: B027
        """Return once all that this thread has sent has arrived."""

    @abstractmethod
    def to_host(self, x: Array) -> np.ndarray:
        """A NumPy copy, once all work so far is done."""

    @abstractmethod
    def to_caller(self, x: Array, like: Any) -> Any:
        """A copy of (rows, columns): like `like` if that is on this device, and else in NumPy."""

    def holds(self, x: Any) -> bool:
        """Whether x is an array of any library on this device, and that is a GPU."""
        return False

    @abstractmethod
    def batch_rows(self, plan: Array, batch_size: int) -> tuple[Array, Array]:
        """The rows of some steps' batches, and 1 or 0 for whether each is really there.

        `plan` is (models, steps, 4): a shuffle key or 0, the data's first row, its number of rows,
        and the batch's position in it. Both results are (models, steps * batch_size, 1). A short
        batch is filled up with rows from the start.
        """

    @abstractmethod
    def free_bytes(self) -> int: ...

    def named(self, name: str, x: Array) -> Array:
        """x, which now goes by that name when an op list is printed."""
        if (key := allocation(x)) not in self.names:
            weakref.finalize(x if x.base is None else x.base, self.names.pop, key, None)
        self.names[key] = name
        return x

    # Running work

    @abstractmethod
    def active(self) -> AbstractContextManager[object]:
        """All use of these ops and of their arrays happens in this context, or in `ordered`.

        It begins once the caller's earlier work is done, and ends once its own is.
        """

    def ordered(self, like: Any = None) -> AbstractContextManager[object]:
        """`active` without waiting. For `like` on a GPU, it joins that library's current stream."""
        return self.active()

    def deferred(self) -> AbstractContextManager[object]:
        """In this context work may be put off and merged, so only ops may touch the arrays."""
        return nullcontext()

    def eager(self) -> AbstractContextManager[object]:
        """In this context, even inside `deferred`, any array code may run."""
        return nullcontext()

    def run(self, work: Callable[[], T]) -> T:
        """Do `work`, deferred. Of the arrays that it makes, only those it returns stay valid."""
        return work()

    def repeat(self, step: Callable[..., None], tables: Sequence[Array], steps: int) -> None:
        """`run` a step with each of so many equal parts of the tables' rows in turn.

        The calls must do the same but for those rows. They only read the tables, which are apart.
        """
        for i in range(steps):
            self.run(lambda i=i: step(*step_rows(tables, steps, i)))  # type: ignore[misc]

    def record(self, work: Callable[[], T], exact_sizes: bool = False) -> Callable[[], T]:
        """A fast way to `run` work again and again on the same arrays. Recording does not do it.

        New arrays that it returns hold until any recording runs again. With `exact_sizes`, a GPU
        compiles kernels for just these sizes, which are faster.
        """
        return work

    def row_function(
        self, work: Callable[[Array], Array], shape: Shape
    ) -> Callable[[Any], Any] | None:
        """`work` as one kernel on a caller's own rows, if it is one for an input of that shape.

        The function takes any number of rows, and gives what `to_caller` would; or None if it
        cannot read them as they are.
        """
        return None

    def is_compiling(self) -> bool:
        """Whether some recordings wait for kernels that are being compiled in the background."""
        return False

    def finish_recordings(self) -> None:  # noqa: B027
        """Wait for those kernels, or else the recordings' first runs will."""

    def for_prediction(self) -> "Ops":
        """Ops on the same arrays that multiply in full precision, and are quick to start."""
        return self


def step_rows(tables: Sequence[Array], steps: int, i: int) -> list[Array]:
    return [t[:, i * t.shape[1] // steps : (i + 1) * t.shape[1] // steps] for t in tables]

"""`Ops` that write an op list. The fast CPU back end and the GPU's are both made this way."""

import functools
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple, TypeVar

import numpy as np

from hebelnet.backends import passes
from hebelnet.backends.formulas import identity
from hebelnet.backends.interface import Formula, Ops
from hebelnet.backends.lazy import Array, Lazy, Product, RowSum, Shape
from hebelnet.backends.op_list import Intermediate, Op, allocation, show
from hebelnet.backends.sparse import Sparse, Transposed, sparse_layout
from hebelnet.backends.trace import Trace, broadcast, trace

T = TypeVar("T")


class Placeholder(NamedTuple):
    """Stands for an argument of a formula that is numbers: all that its trace depends on."""

    shape: Shape
    bias: Shape | None = None


class Tracer(Ops):
    """Each call appends to the `queue`. That runs at once, or when `deferred` or `run` ends."""

    def __init__(self) -> None:
        super().__init__()
        self.queue: list[Op] = []
        self.local: dict[int, Array] = {}  # the arrays that were made since the queue was last run
        self.deferring = False
        # Not shared between runs, since a formula may read settings that have changed by then.
        self.traced = functools.lru_cache(256, typed=True)(_traced)

    @abstractmethod
    def execute(self, ops: list[Op], local: Collection[int] = ()) -> None:
        """Apply the device's own passes to the list, and run it. For `local`, see passes.py."""

    @abstractmethod
    def allocate(self, shape: Shape, low_precision: bool = False, operand: bool = False) -> Array:
        """An array of floats, in the layout that suits the device."""

    @abstractmethod
    def contiguous(self, shape: Shape, dtype: Any) -> Array: ...

    def map(
        self,
        formula: Formula,
        *args: Any,
        out: Sequence[Array] = (),
        low_precision: bool = False,
        narrow: bool = False,
    ) -> Any:
        traced, inputs, returns_tuple = self._read(formula, args, out)
        rounded = (low_precision or narrow) and self.deferring
        columns = broadcast([*traced.inputs, *(x.shape for x in out)])[2]
        outputs = tuple(out) or tuple(
            self._local(self.allocate(shape, rounded and shape[2] == columns > 1))
            for shape in map(traced.shape, traced.results)
        )
        self._append(Op("map", (), outputs, traced, inputs, in_place=bool(out)))
        return outputs if returns_tuple and len(out) != 1 else outputs[0]

    def map_rows(self, index: Array, formula: Formula, *args: Any, out: Sequence[Array]) -> None:
        traced, inputs, _ = self._read(formula, args, out, index)
        self._append(Op("map", (), tuple(out), traced, inputs, in_place=True, rows=index))

    def evaluate(self, x: Any) -> Array:
        return self.map(identity, x) if isinstance(x, Lazy) else x

    def take_rows(self, source: Array, index: Array, operand: bool = False) -> Array:
        shape = max(len(source), len(index)), index.shape[1], source.shape[2]
        out = (
            self.allocate(shape, operand=True) if operand else self.contiguous(shape, source.dtype)
        )
        self._append(Op("gather", (source, index), (self._local(out),)))
        return out

    def add_rows(self, values: Array, index: Array, rows: int) -> Array:
        out = self.empty((len(values), rows, values.shape[2]))
        self._append(Op("scatter", (values, index), (out,)))
        return out

    def pack(self, x: Sparse, present: Array, room: int) -> Sparse:
        arrays = self._sparse_arrays(max(x.shape[0], len(present)), x.shape[1], room)
        self._append(Op("pack", (*x.arrays, present), arrays))
        return Sparse(*arrays, x.width, x.dense)

    def transpose(self, x: Sparse) -> tuple[Array, Sparse]:
        models, room = x.shape[0], x.columns.shape[1]
        arrays = self._sparse_arrays(models, room, room)
        index, keys = (self._local(self.contiguous((models, room, n), np.int32)) for n in (1, 2))
        self._append(Op("transpose", x.arrays, (index, *arrays, keys)))  # a GPU sorts in `keys`
        return index, Sparse(*arrays, x.shape[1])

    def batch_rows(self, plan: Array, batch_size: int) -> tuple[Array, Array]:
        shape = len(plan), plan.shape[1] * batch_size, 1
        outputs = self.contiguous(shape, np.int32), self.contiguous(shape, np.float32)
        self._append(Op("batch_rows", (plan,), outputs))
        return outputs

    def empty(self, shape: Shape) -> Array:
        return self._local(self.allocate(shape))

    def zeros(self, shape: Shape, operand: bool = False) -> Array:
        return self.map(identity, 0.0, out=[self._local(self.allocate(shape, operand=operand))])

    def deferred(self) -> AbstractContextManager[object]:
        return self._mode(deferring=True)

    def eager(self) -> AbstractContextManager[object]:
        return self._mode(deferring=False)

    def run(self, work: Callable[[], T]) -> T:
        with self.deferred():
            result = work()
            ops, local = self.close(result)
            if ops:
                self.execute(ops, local)
        return result

    def close(self, result: Any = None) -> tuple[list[Op], set[int]]:
        """Take the queue as a whole list: of the arrays it made, only `result` is read later."""
        ops, local = self.queue, set(self.local) - set(map(allocation, _arrays_in(result)))
        local |= {id(op.outputs[0]) for op in ops if isinstance(op.outputs[0], Intermediate)}
        self.queue, self.local = [], {}
        show("as traced:", [ops], self.names)
        return passes.eliminate_dead_code(passes.recompute_relu_slopes(ops, local), local), local

    def flush(self) -> None:
        """Run the queue. Any array in it may be read afterwards."""
        ops, self.queue, self.local = self.queue, [], {}
        if ops:
            self.execute(ops)

    @contextmanager
    def _mode(self, deferring: bool) -> Iterator[None]:
        self.flush()
        before, self.deferring = self.deferring, deferring
        try:
            yield
            self.flush()
        finally:
            self.deferring, self.queue, self.local = before, [], {}

    def _append(self, op: Op) -> None:
        self.queue.append(op)
        if not self.deferring:
            self.flush()

    def _local(self, x: Array) -> Array:
        if self.deferring:
            self.local[allocation(x)] = x
        return x

    def _sparse_arrays(self, models: int, rows: int, room: int) -> tuple[Array, Array, Array]:
        return tuple(self._local(self.contiguous(*x)) for x in sparse_layout(models, rows, room))

    def _read(
        self, formula: Formula, args: Sequence[Any], out: Sequence[Array], index: Array = None
    ) -> tuple[Trace, tuple[Any, ...], bool]:
        """The formula's trace, its inputs, and whether it returns a tuple."""
        picked = {} if index is None else {id(x): (len(x), index.shape[1], x.shape[2]) for x in out}
        parts = [Placeholder(picked[id(x)]) if id(x) in picked else _placeholder(x) for x in args]
        read = self.traced if _is_hashable((formula, *parts)) else _traced
        traced, used, returns_tuple = read(formula, *parts)
        if out and len(out) != len(traced.results):
            raise ValueError(f"out has {len(out)} arrays for {len(traced.results)} results")
        pairs = zip(args, parts, strict=True)
        numbers = [x for arg, part in pairs if isinstance(part, Placeholder) for x in _split(arg)]
        return traced, tuple(self._input(numbers[i], index) for i in used), returns_tuple

    def _input(self, x: Any, index: Array) -> Any:
        match x:
            case Product(Transposed() as a, b):
                return self.scattered(a, b)
            case Product(Sparse() as a, b):
                op = Op("sparse_product", (*a.arrays, b), (Intermediate(x.shape),), rows=index)
            case Product(a, b):
                op = Op("product", (a, b), (Intermediate(x.shape),))
            case RowSum(a, b):
                op = Op("reduction", (a,) if b is None else (a, b), (Intermediate(x.shape),))
            case _:
                return float(x) if isinstance(x, np.floating) else x
        self.queue.append(op)
        return op.outputs[0]


def _traced(formula: Formula, *parts: Any) -> tuple[Trace, list[int], bool]:
    """The trace, the inputs that it uses, and whether the formula returns a tuple."""
    returned: list[Any] = []

    def with_settings(*symbols: Any) -> tuple[Any, ...]:
        each = iter(symbols)

        def argument(part: Any) -> Any:
            if not isinstance(part, Placeholder):
                return part
            return next(each) if part.bias is None else next(each) + next(each)

        returned.append(result := formula(*map(argument, parts)))
        return result if isinstance(result, tuple) else (result,)

    shapes = [shape for part in parts if isinstance(part, Placeholder) for shape in part if shape]
    name = getattr(formula, "__name__", "formula").strip("_<>")
    return *trace(with_settings, shapes, name), isinstance(returned[0], tuple)


def _placeholder(x: Any) -> Any:
    if isinstance(x, float | np.floating):
        return Placeholder((1, 1, 1))
    if not (shape := getattr(x, "shape", ())):
        return x
    has_bias = isinstance(x, Product) and x.bias is not None
    return Placeholder(shape, getattr(x.bias, "shape", ()) or (1, 1, 1) if has_bias else None)


def _split(x: Any) -> tuple[Any, ...]:
    """A product's bias is an input of the formula that reads the product."""
    return (x, x.bias) if isinstance(x, Product) and x.bias is not None else (x,)


def _is_hashable(value: object) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True


def _arrays_in(result: Any) -> list[Array]:
    if isinstance(result, dict | list | tuple):
        items = result.values() if isinstance(result, dict) else result
        return [x for item in items for x in _arrays_in(item)]
    return [result]

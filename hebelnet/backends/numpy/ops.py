"""Each operation in NumPy."""

import functools
import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from hebelnet.backends import random
from hebelnet.backends.interface import Formula, Ops
from hebelnet.backends.lazy import Array, ColumnIndex, Noise, Product, RowSum, Shape
from hebelnet.backends.numpy import calls, loops
from hebelnet.backends.numpy.tape import Tape

LOOP_ELEMENTS = 1 << 14  # from this size on, see loops.py


class NumpyOps(Ops):
    """Every operation ends in `_do` or `_make`, which a tape can write down."""

    device = "cpu"
    engine = "numpy"
    flops = 5e10

    def __init__(self, dtype: type[np.floating[Any]] = np.float32) -> None:
        self.dtype = dtype
        self.compiling = False
        self.tape: Tape | None = None

    def map(
        self, formula: Formula, *args: Any, out: Sequence[Array] = (), narrow: bool = False
    ) -> Any:
        if self.compiling and math.prod(shape := _shape(args)) >= LOOP_ELEMENTS:
            if isinstance(z := args[0], Product) and z.bias is not None:
                formula, args = _with_bias(formula), (Product(z.a, z.b), z.bias, *args[1:])
            args = tuple(a if isinstance(a, Noise) else self._operand(a) for a in args)
            if found := loops.prepared(formula, args, out, shape):
                loop, values = found
                arrays = tuple(out) or tuple(self.empty(shape) for _ in range(loop.results))
                self._do(loop.function, *values, *arrays)
                return arrays if loop.returns_tuple and len(out) != 1 else arrays[0]
        operands = tuple(map(self._operand, args))
        if not out:
            return self._make(formula, *operands, dtype=self.dtype)
        width = max(a.shape[2] for a in (*operands, *out) if isinstance(a, np.ndarray))
        for part in calls.slabs(out[0].shape, width, (*out, *operands)):
            self._do(calls.store, part[: len(out)], formula, part[len(out) :])
        return tuple(out) if len(out) > 1 else out[0]

    def evaluate(self, x: Any) -> Array:
        match x:
            case np.ndarray() | None:
                return x
            case Product(a, b, bias):
                models = max(x.shape[0], 1 if bias is None else len(bias))
                z = self._empty((models, *x.shape[1:]), np.result_type(a, b))
                self._do(calls.product, a, b, bias, z)
                return z
            case RowSum(a, b):
                return self._make(calls.row_sum, a, b)
            case Noise(key, stream, shape):
                return self._make(random.uniform, key, stream, shape, dtype=self.dtype)
            case ColumnIndex(width):
                return np.arange(width, dtype=self.dtype).reshape(x.shape)
        return x

    def take_rows(self, source: Array, index: Array, operand: bool = False) -> Array:
        return self._make(calls.take_rows, source, index)

    def add_rows(self, values: Array, index: Array, rows: int) -> Array:
        return self._make(calls.add_rows, values, index, rows, dtype=self.dtype)

    def batch_rows(self, plan: Array, batch_size: int) -> tuple[Array, Array]:
        rows, present = self._make(calls.batch_rows, plan, batch_size, self.dtype)
        return rows, present

    def empty(self, shape: Shape) -> Array:
        return self._empty(shape, self.dtype)

    def zeros(self, shape: Shape, operand: bool = False) -> Array:
        if not self.tape:
            return np.zeros(shape, self.dtype)
        self._do(np.copyto, x := self.empty(shape), 0)
        return x

    def array(self, values: Array) -> Array:
        host = values if isinstance(values, np.ndarray) else values.get()
        array = np.ascontiguousarray(host, np.int32 if host.dtype.kind == "i" else self.dtype)
        self.tape = self.tape if array is values else None
        return array

    def assign(self, out: Array, values: Array) -> None:
        self.tape = None
        self.send(out, values)

    def send(self, out: Array, values: Array) -> None:
        out[...] = values if isinstance(values, np.ndarray) else values.get()

    def to_host(self, x: Array) -> np.ndarray:
        self.tape = None
        return np.array(x)

    def free_bytes(self) -> int:
        import psutil

        return int(psutil.virtual_memory().available)

    def active(self) -> AbstractContextManager[object]:
        # Overflow is how divergence looks, and the training loop reports that itself.
        return np.errstate(all="ignore")

    def eager(self) -> AbstractContextManager[object]:
        self.tape = None
        return nullcontext()

    def record(self, work: Callable[[], object]) -> Callable[[], object]:
        """The first run is taped. Only work that is repeated repays the loading of a compiler.

        Work that a tape would miss, such as a layer's own array code, drops the tape by way of
        `eager` or of a copy from or to the host. It is then run in full each time.
        """
        tapes: list[Tape | None] = []

        def run() -> None:
            if tapes and tapes[0]:
                return tapes[0].play()
            self.compiling, self.tape = self.dtype is np.float32, None if tapes else Tape()
            try:
                work()
                tapes[:] = [self.tape]
            finally:
                self.compiling, self.tape = False, None

        return run

    def _operand(self, x: Any) -> Any:
        # A Python float times a comparison would be float64.
        return self.dtype(x) if isinstance(x, float) else self.evaluate(x)

    def _empty(self, shape: Shape, dtype: Any) -> np.ndarray:
        return self.tape.empty(shape, dtype) if self.tape else np.empty(shape, dtype)

    def _do(self, function: Callable[..., object], *args: Any) -> None:
        """Call a function that writes into its arguments."""
        function(*args)
        if self.tape:
            self.tape.add(function, *args)

    def _make(self, function: Callable[..., Any], *args: Any, dtype: Any = None) -> Any:
        """Call a function that returns an array or several. Each becomes a new, contiguous one."""
        returned = function(*args)
        results = returned if isinstance(returned, tuple) else (returned,)
        if self.tape:
            arrays = tuple(self.tape.empty(r.shape, dtype or r.dtype) for r in results)
            calls.store(arrays, lambda: results, ())
            self.tape.add(calls.store, arrays, function, args)
        else:
            arrays = tuple(
                r.astype(dtype or r.dtype, "C", copy=any(r is arg for arg in args)) for r in results
            )
        return arrays if isinstance(returned, tuple) else arrays[0]


@functools.lru_cache(maxsize=256)
def _with_bias(formula: Formula) -> Formula:
    return lambda z, bias, *rest: formula(z + bias, *rest)


def _shape(args: Sequence[Any]) -> Shape:
    return tuple(map(max, (1, 1, 1), *(a.shape for a in args if getattr(a, "shape", ()))))

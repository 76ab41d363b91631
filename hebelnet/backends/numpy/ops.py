"""Each operation in NumPy."""

import functools
import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from hebelnet.backends import random
from hebelnet.backends.interface import Formula, Ops
from hebelnet.backends.lazy import Array, ColumnIndex, Noise, Product, RowSum, Shape
from hebelnet.backends.numpy import loops

LOOP_ELEMENTS = 1 << 14  # from this size on, see loops.py
SLAB_ELEMENTS = 1 << 15  # so that a formula's temporaries stay in the cache


class NumpyOps(Ops):
    device = "cpu"
    engine = "numpy"
    flops = 5e10

    def __init__(self, dtype: type[np.floating[Any]] = np.float32) -> None:
        self.dtype = dtype
        self.compiling = False

    def map(
        self, formula: Formula, *args: Any, out: Sequence[Array] = (), narrow: bool = False
    ) -> Any:
        if self.compiling and math.prod(shape := _shape(args)) >= LOOP_ELEMENTS:
            formula, args = self._operands(formula, args)
            if (results := loops.run(formula, args, out, shape)) is not None:
                return results
        # A Python float times a comparison would be float64.
        values = [self.dtype(a) if isinstance(a, float) else self.evaluate(a) for a in args]
        if not out:
            results = formula(*values)
            if isinstance(results, tuple):
                return tuple(self._own(result, args) for result in results)
            return self._own(results, args)
        models, rows, _ = out[0].shape
        width = max(a.shape[2] for a in (*values, *out) if isinstance(a, np.ndarray))
        slab = max(1, SLAB_ELEMENTS // (models * width))
        for start in range(0, rows, slab):
            part = slice(start, start + slab)
            results = formula(*(_rows(value, part) for value in values))
            results = results if isinstance(results, tuple) else (results,)
            if len(out) > 1:  # or writing one result could change another that is an argument
                results = [r if r.flags.owndata else r.copy() for r in results]
            for target, result in zip(out, results, strict=True):
                target[:, part] = result
        return tuple(out) if len(out) > 1 else out[0]

    def _operands(self, formula: Formula, args: Sequence[Any]) -> tuple[Formula, tuple[Any, ...]]:
        """With all but noise evaluated. A leading product's bias moves into the formula."""
        if isinstance(z := args[0], Product) and z.bias is not None:
            formula, args = _with_bias(formula), (Product(z.a, z.b), z.bias, *args[1:])
        return formula, tuple(
            self.dtype(a)
            if isinstance(a, float)
            else a
            if isinstance(a, Noise)
            else self.evaluate(a)
            for a in args
        )

    def _own(self, result: Array, args: Sequence[Any]) -> Array:
        return result.astype(self.dtype, copy=any(result is arg for arg in args))

    def evaluate(self, x: Any) -> Array:
        match x:
            case np.ndarray() | None:
                return x
            case Product(a, b, bias):
                z = a @ b
                return z if bias is None else z + bias
            case RowSum(a, b):
                return (a if b is None else a * b).sum(axis=1, keepdims=True)
            case Noise(key, stream, shape):
                return random.uniform(key, stream, shape).astype(self.dtype, copy=False)
            case ColumnIndex(width):
                return np.arange(width, dtype=self.dtype).reshape(x.shape)
        return x

    def take_rows(self, source: Array, index: Array, operand: bool = False) -> Array:
        return source[np.arange(len(source))[:, None], index[:, :, 0].astype(np.intp)]

    def add_rows(self, values: Array, index: Array, rows: int) -> Array:
        out = self.zeros((len(values), rows, values.shape[2]))
        np.add.at(out, (np.arange(len(out))[:, None], index[:, :, 0].astype(np.intp)), values)
        return out

    def empty(self, shape: Shape) -> Array:
        return np.empty(shape, self.dtype)

    def array(self, values: Array) -> Array:
        values = values if isinstance(values, np.ndarray) else values.get()
        return np.ascontiguousarray(values, np.int32 if values.dtype.kind == "i" else self.dtype)

    def zeros(self, shape: Shape, operand: bool = False) -> Array:
        return np.zeros(shape, self.dtype)

    def assign(self, out: Array, values: Array) -> None:
        out[...] = values if isinstance(values, np.ndarray) else values.get()

    def to_host(self, x: Array) -> np.ndarray:
        return np.array(x)

    def batch_rows(self, plan: Array, batch_size: int) -> tuple[Array, Array]:
        key, first, count, start = (plan[:, :, i, None] for i in range(4))
        position = start + np.arange(batch_size)
        row = position % count
        if key.any():
            row = np.where(key == 0, row, random.permute(row, count, key))
        shape = len(plan), -1, 1
        present = (position < count).astype(self.dtype)
        return (first + row).astype(np.int32).reshape(shape), present.reshape(shape)

    def free_bytes(self) -> int:
        import psutil

        return int(psutil.virtual_memory().available)

    def active(self) -> AbstractContextManager[object]:
        # Overflow is how divergence looks, and the training loop reports that itself.
        return np.errstate(all="ignore")

    def record(self, work: Callable[[], object]) -> Callable[[], object]:
        """Only work that is repeated repays the loading of a compiler."""

        def compiled() -> None:
            self.compiling = self.dtype is np.float32
            try:
                work()
            finally:
                self.compiling = False

        return compiled


@functools.lru_cache(maxsize=256)
def _with_bias(formula: Formula) -> Formula:
    return lambda z, bias, *rest: formula(z + bias, *rest)


def _shape(args: Sequence[Any]) -> Shape:
    return tuple(map(max, (1, 1, 1), *(a.shape for a in args if getattr(a, "shape", ()))))


def _rows(value: Any, part: slice) -> Any:
    if not isinstance(value, np.ndarray):
        return value
    return value[:, part] if value.shape[1] > 1 else value[:]

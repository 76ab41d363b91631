"""Each operation in plain NumPy. It runs float64, and the other back ends are tested against it."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from hebelnet.backends import random
from hebelnet.backends.cpu import sparse
from hebelnet.backends.interface import Formula, Ops
from hebelnet.backends.lazy import Array, ColumnIndex, Noise, Product, RowSum, Shape
from hebelnet.backends.sparse import Sparse, Transposed


class NumpyOps(Ops):
    device = "cpu"
    engine = "numpy"
    flops = 5e10

    def __init__(self, dtype: type[np.floating[Any]] = np.float32) -> None:
        super().__init__()
        self.dtype = dtype

    def map(
        self,
        formula: Formula,
        *args: Any,
        out: Sequence[Array] = (),
        low_precision: bool = False,
        narrow: bool = False,
    ) -> Any:
        # A Python float times a comparison would be float64.
        returned = formula(
            *(self.dtype(x) if isinstance(x, float) else self.evaluate(x) for x in args)
        )
        is_tuple = isinstance(returned, tuple)
        # Copies, since a result may be an argument, which is perhaps about to be overwritten.
        results = [
            np.array(x, self.dtype, order="C") for x in (returned if is_tuple else [returned])
        ]
        if out:
            for target, result in zip(out, results, strict=True):
                target[...] = result
        return tuple(out or results) if is_tuple and len(out) != 1 else (out or results)[0]

    def evaluate(self, x: Any) -> Array:
        match x:
            case Product(Transposed() as a, b):
                return self.scattered(a, b)
            case Product(Sparse() as a, b, bias):
                return sparse.product(*a.arrays, b) + (0 if bias is None else bias)
            case Product(a, b, bias):
                return a @ b if bias is None else a @ b + bias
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
        models, _, width = values.shape
        row = np.arange(models)[:, None, None] * rows + index.astype(np.intp)
        cells = (row * width + np.arange(width)).ravel()
        sums = np.bincount(cells, values.ravel(), models * rows * width)
        return sums.reshape(models, rows, width).astype(self.dtype)

    def pack(self, x: Sparse, present: Array, room: int) -> Sparse:
        spans, columns, values = sparse.pack(*x.arrays, present, room)
        return Sparse(spans, columns, values, x.width, x.dense)

    def transpose(self, x: Sparse) -> tuple[Array, Sparse]:
        index, spans, rows, values = sparse.transpose(*x.arrays)
        return index, Sparse(spans, rows, values, x.shape[1])

    def map_rows(self, index: Array, formula: Formula, *args: Any, out: Sequence[Array]) -> None:
        args = tuple(map(self.evaluate, args))
        for m in range(len(out[0])):
            count = np.count_nonzero((numbers := index[m % len(index), :, 0]) >= 0)
            picked = {id(x): x[m, numbers[:count]][None] for x in out}
            own = (x[m % len(x), None, :count] if isinstance(x, np.ndarray) else x for x in args)
            given = [picked.get(id(x), part) for x, part in zip(args, own, strict=True)]
            NumpyOps.map(self, formula, *given, out=list(picked.values()))
            for x in out:
                x[m, numbers[:count]] = picked[id(x)][0]

    def batch_rows(self, plan: Array, batch_size: int) -> tuple[Array, Array]:
        key, first, count, start = (plan[:, :, i, None] for i in range(4))
        position = start + np.arange(batch_size)
        row = position % count
        if key.any():
            row = np.where(key == 0, row, random.permute(row, count, key))
        shape = len(plan), -1, 1
        present = (position < count).astype(self.dtype)
        return (first + row).astype(np.int32).reshape(shape), present.reshape(shape)

    def empty(self, shape: Shape) -> Array:
        return np.empty(shape, self.dtype)

    def zeros(self, shape: Shape, operand: bool = False) -> Array:
        return np.zeros(shape, self.dtype)

    def array(self, values: Array) -> Array:
        host = _on_host(values)
        return np.ascontiguousarray(host, np.int32 if host.dtype.kind == "i" else self.dtype)

    def assign(self, out: Array, values: Array) -> None:
        out[...] = _on_host(values)

    def send(self, out: Array, values: Array) -> None:
        out[...] = _on_host(values)

    def copy_rows(self, *pairs: tuple[Array, Array]) -> None:
        for out, values in pairs:
            values = _on_host(values)
            fits = values.size == out.size
            out[...] = values.reshape(out.shape) if fits else np.resize(values, out.shape)

    def to_host(self, x: Array) -> np.ndarray:
        return np.array(x)

    def to_caller(self, x: Array, like: Any) -> Any:
        return x.copy()

    def free_bytes(self) -> int:
        import psutil

        return int(psutil.virtual_memory().available)

    def active(self) -> AbstractContextManager[object]:
        # Overflow is how divergence looks, and the training loop reports that itself.
        return np.errstate(all="ignore")


def _on_host(values: Array) -> np.ndarray:
    return values if isinstance(values, np.ndarray) else np.asarray(values.get())

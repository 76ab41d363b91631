"""An op as NumPy calls: for a map, one for each statement, on arrays that are made once."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from hebelnet.backends import random
from hebelnet.backends.cpu import sparse
from hebelnet.backends.cpu.reference import NumpyOps
from hebelnet.backends.lazy import Array, ColumnIndex, Noise, Shape
from hebelnet.backends.op_list import Op
from hebelnet.backends.trace import Trace, Value

CHUNK_ELEMENTS = 1 << 15  # so that the statements' results stay in the cache
CACHE_LINE = 64
Call = Callable[[], object]
_REFERENCE = NumpyOps()


def _where(condition: Array, a: Array, b: Array, out: Array) -> None:
    out[...] = np.where(condition, a, b)


# Each takes `out`. Truth values are floats here, as in a kernel.
_FUNCTIONS: dict[Any, Callable[..., object]] = {
    np.bitwise_and: np.logical_and,
    np.bitwise_or: np.logical_or,
    np.bitwise_xor: np.logical_xor,
    np.invert: np.logical_not,
    np.where: _where,
    np.ones_like: lambda _, out: out.fill(1),
    np.zeros_like: lambda _, out: out.fill(0),
    np.sum: partial(np.add.reduce, axis=-1, keepdims=True),
    np.max: partial(np.maximum.reduce, axis=-1, keepdims=True),
}


def calls(op: Op) -> list[Call]:
    function: Callable[..., Any]
    args = op.operands
    if op.kind == "map" and op.formula and op.rows is not None:
        return [
            partial(_REFERENCE.map_rows, op.rows, op.formula.__call__, *op.inputs, out=op.outputs)
        ]
    if op.kind == "map":
        return _map(op, op.shape)
    if op.kind == "product":
        # NumPy does not hand a sum of one term to BLAS, and its own loop for that is slow.
        function = np.multiply if args[0].shape[2] == args[1].shape[1] == 1 else np.matmul
        return [partial(function, *args, *op.outputs)]
    if op.kind == "reduction":
        function = _sum_rows
    elif op.kind == "gather":
        function = _REFERENCE.take_rows
    elif op.kind == "sparse_product":
        function = sparse.product
    elif op.kind == "pack":
        function, args = sparse.pack, (*args, op.outputs[1].shape[1])
    elif op.kind == "transpose":
        return [partial(_store, op.outputs[:-1], sparse.transpose, args)]
    elif op.kind == "scatter":
        function, args = _REFERENCE.add_rows, (*args, op.shape[1])
    else:
        function, args = _REFERENCE.batch_rows, (*args, op.shape[1] // args[0].shape[1])
    return [partial(_store, op.outputs, function, args)]


def aligned(shape: Shape, dtype: Any) -> Array:
    """An empty array that starts on a cache line."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE
    return memory[start : start + size].view(dtype).reshape(shape)


def _map(op: Op, shape: Shape) -> list[Call]:
    formula, inputs, found = op.formula, [], []
    assert formula
    for x in op.inputs:
        if isinstance(x, Noise):
            noise = np.empty((len(x.key), *x.shape[1:]), np.float32)
            found.append(partial(_draw, x, noise))
            x = noise
        elif isinstance(x, ColumnIndex):
            x = np.arange(x.width, dtype=np.float32).reshape(x.shape)
        inputs.append(x if isinstance(x, np.ndarray) else np.array(x, np.float32))
    rows = min(shape[1], max(1, CHUNK_ELEMENTS // (shape[0] * shape[2])))
    if any(out.shape[1] < shape[1] for out in op.outputs):  # each chunk would update it again
        rows = shape[1]
    scratch = [np.empty((m, min(r, rows), c), np.float32) for _, _, (m, r, c) in formula.statements]
    if rows == shape[1]:
        return [*found, *_chunk(formula, inputs, scratch, list(op.outputs))]
    for start in range(0, shape[1], rows):
        part, size = slice(start, start + rows), slice(min(rows, shape[1] - start))
        chunk = [[_rows(x, part) for x in arrays] for arrays in (inputs, op.outputs)]
        found += _chunk(formula, chunk[0], [x[:, size] for x in scratch], chunk[1])  # type: ignore[arg-type]
    return found  # type: ignore[return-value]


def _chunk(
    formula: Trace, inputs: list[Array], scratch: list[Array], outputs: list[Array]
) -> list[Call]:
    """Outputs are written last, since they may be inputs too."""
    arrays: dict[Value, Array] = {f"x{i}": x for i, x in enumerate(inputs)}
    arrays |= {f"t{i}": x for i, x in enumerate(scratch)}
    last = f"t{len(scratch) - 1}"
    if formula.results == (last,) and scratch[-1].shape == outputs[0].shape:
        arrays[last] = outputs[0]

    def array(value: Value) -> Array:
        return arrays[value] if isinstance(value, str) else np.array(value, np.float32)

    found: list[Call] = [
        partial(_FUNCTIONS.get(function, function), *map(array, operands), out=arrays[f"t{i}"])
        for i, (function, operands, _) in enumerate(formula.statements)
    ]
    results = list(map(array, formula.results))
    for i, value in enumerate(formula.results):
        if i and not formula.definition(value):  # an earlier output may overwrite this input
            found.append(partial(np.copyto, copy := np.empty_like(results[i]), results[i]))
            results[i] = copy
    pairs = zip(outputs, results, strict=True)
    return found + [partial(np.copyto, out, result) for out, result in pairs if out is not result]


def _rows(x: Array, part: slice) -> Array:
    return x[:, part] if x.ndim and x.shape[1] > 1 else x


def _draw(noise: Noise, out: Array) -> None:
    out[...] = random.uniform(noise.key, noise.stream, noise.shape)


def _sum_rows(a: Array, b: Array = None) -> Array:
    return np.add.reduce(a if b is None else a * b, axis=1, keepdims=True)


def _store(outputs: Sequence[Array], function: Callable[..., Any], args: Sequence[Any]) -> None:
    results = function(*args)
    for out, result in zip(outputs, results if len(outputs) > 1 else [results], strict=True):
        out[...] = result

"""From an op to a kernel with its arguments."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from hebelnet.backends.cpu.fast import compiler, target
from hebelnet.backends.cpu.fast.kernels import maps, products, rows
from hebelnet.backends.cpu.fast.kernels.elementary import FUNCTIONS
from hebelnet.backends.cpu.fast.kernels.memory import Access, Layout
from hebelnet.backends.lazy import Array, ColumnIndex, Noise, Shape
from hebelnet.backends.op_list import Op

Axes = tuple[int, ...]
ALL: Axes = 0, 1, 2
# Rough nanoseconds. They decide only how work is shared, and never change a result.
PER_TERM, PER_ELEMENT, PER_STATEMENT, PER_ROW = 0.03, 0.2, 0.03, 3.0
PER_FETCH, TYPICAL_ENTRIES = 1.0, 100  # for an element of a row from anywhere in memory
PER_OPERAND_ELEMENT = 0.5  # of a product: it is copied, and as a rule from another core's cache


class Kernel(NamedTuple):
    """A compiled op. It computes any box of `shape` that is cut along the `divisible` axes."""

    address: int
    shape: Shape
    arrays: Sequence[Array]  # the outputs come last
    outputs: int
    follows: Sequence[Axes]  # for each array, the axes along which it is cut with the result
    words: Sequence[int]  # the arguments after the arrays
    divisible: Axes
    cost: Callable[[int, int, int], float]  # of a box of that shape
    advance: int = 0  # the bytes by which the first array moves on with each step


def lowered(op: Op) -> Kernel | None:
    """None for what is left to NumPy."""
    arrays = [x for x in (*op.reads, *op.outputs) if isinstance(x, np.ndarray)]
    if not all(x.ndim == 3 and x.size and x.dtype in (np.float32, np.int32) for x in arrays):
        return None
    if op.kind in ("pack", "transpose"):
        return None
    lower = {"map": _map, "product": _product, "sparse_product": _sparse_product}
    return lower.get(op.kind, _on_rows)(op)


def _map(op: Op) -> Kernel | None:
    formula, shape, outputs = op.formula, op.shape, op.outputs
    assert formula
    statements = tuple((function, operands) for function, operands, _ in formula.statements)
    by_columns = shape[2] == 1 or outputs[0].strides[1] == 4 != outputs[0].strides[2]
    index = [] if op.rows is None else [op.rows]
    axis = 1 if by_columns and shape[1] > 1 and not (formula.has_reductions or index) else 2
    spanned = [k for k in ALL if index or all(out.shape[k] == shape[k] for out in outputs)]
    if (
        not all(function in FUNCTIONS or function in maps.REDUCTIONS for function, _ in statements)
        or not _are_floats(outputs)
        or (op.in_place and not {0, 3 - axis} <= set(spanned))  # it would be updated many times
    ):
        return None
    inputs = [_as_array(x) for x in op.inputs]
    noise = {i: x for i, x in enumerate(op.inputs) if isinstance(x, Noise)}
    words = [n for x in noise.values() for n in _noise_words(x)]
    reads, writes = (tuple(_layout(x, axis) for x in arrays) for arrays in (inputs, outputs))
    indexed = tuple(i for i, x in enumerate(inputs) if op.is_indexed(x)) if index else None
    code = maps.Map(statements, formula.results, reads, writes, tuple(noise), axis, indexed)
    arrays = [*index, *inputs, *outputs]
    follows = [(0, 2) if op.is_indexed(x) else ALL for x in arrays]
    per_element = PER_STATEMENT * len(statements) + PER_ELEMENT * sum(
        x.shape[axis] > 1 for x in arrays
    )
    divisible = tuple(k for k in spanned if k < 2 or not formula.has_reductions)
    address, cost = compiler.address(maps.write, code), _row_cost(per_element, axis)
    return Kernel(address, shape, arrays, len(outputs), follows, words, divisible, cost)


def _product(op: Op) -> Kernel | None:
    (a, b), (z,) = op.operands, op.outputs
    depth, arrays = int(a.shape[2]), [a, b, z]
    fits = depth == b.shape[1] and _are_floats(arrays) and _layout(z).access != "strided"
    if not (fits and target.current().tile_width):
        return None

    def cost(models: int, height: int, width: int) -> float:
        terms = _round_up(height, products.TILE_ROWS) * _round_up(width, 16)
        return models * depth * (PER_TERM * terms + PER_OPERAND_ELEMENT * (height + width))

    address = compiler.address(products.write)
    return Kernel(address, z.shape, arrays, 1, [(0, 1), (0, 2), ALL], [depth], ALL, cost)


def _sparse_product(op: Op) -> Kernel:
    index, (spans, columns, *_) = [] if op.rows is None else [op.rows], op.operands
    arrays = [*op.operands, *index, *op.outputs]
    follows = [(0, 1), (0,), (0,), (0, 2), *[(0, 1)] * len(index), ALL]
    per_row = min(columns.shape[1] / spans.shape[1], TYPICAL_ENTRIES)
    address = compiler.address(rows.sparse_product, *map(_layout, arrays))
    return Kernel(address, op.shape, arrays, 1, follows, [], ALL, _row_cost(per_row * PER_FETCH, 2))


def _on_rows(op: Op) -> Kernel | None:
    first, out, arrays = op.operands[0], op.outputs[0], [*op.operands, *op.outputs]
    write: Callable[..., None]
    follows: list[Axes]
    length, per_element = first.shape[1], 2 * PER_ELEMENT
    if op.kind == "reduction":
        write, follows = rows.reduction, [(0, 2)] * len(arrays)
        length = max(x.shape[1] for x in op.operands)
        fits, per_element = _are_floats(arrays), length * PER_ELEMENT * len(op.operands)
    elif op.kind == "gather":
        write, follows, fits = rows.gather, [(0, 2), (0, 1), ALL], first.dtype == out.dtype
    elif op.kind == "scatter":
        write, follows, fits = rows.scatter, [(0, 2), (0,), ALL], _are_floats([first])
    else:
        write, follows, fits = rows.batch_rows, [(0,), ALL, ALL], first.dtype == np.int32
        length, per_element = out.shape[1] // length, 10 * PER_ELEMENT
    if not fits:
        return None
    address, cost = compiler.address(write, *map(_layout, arrays)), _row_cost(per_element, 2)
    return Kernel(address, out.shape, arrays, len(op.outputs), follows, [length], ALL, cost)


def _row_cost(per_element: float, axis: int) -> Callable[[int, int, int], float]:
    def cost(models: int, height: int, width: int) -> float:
        count, length = (height, width) if axis == 2 else (width, height)
        return models * count * (PER_ROW + per_element * _round_up(length, 16))

    return cost


def _as_array(x: Any) -> Array:
    if isinstance(x, ColumnIndex):
        return np.arange(x.width, dtype=np.float32).reshape(x.shape)
    if isinstance(x, Noise):
        return x.key
    return x if isinstance(x, np.ndarray) else np.full((1, 1, 1), x, np.float32)


def _noise_words(noise: Noise) -> tuple[int, int, int]:
    _, height, width = noise.shape
    return noise.stream, width * (height > 1), int(width > 1)


def _layout(x: Array, axis: int = 2) -> Layout:
    known: dict[int, Access] = {0: "broadcast", 4: "contiguous"}
    return Layout(known.get(x.strides[axis] * (x.shape[axis] > 1), "strided"), x.dtype.kind == "i")


def _are_floats(arrays: Sequence[Array]) -> bool:
    return all(x.dtype == np.float32 for x in arrays)


def _round_up(n: int, multiple: int) -> int:
    return math.ceil(n / multiple) * multiple

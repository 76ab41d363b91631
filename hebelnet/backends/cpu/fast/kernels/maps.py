"""A formula as one loop over its arrays, where NumPy would go over them once for each statement."""

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from hebelnet.backends import random, trace
from hebelnet.backends.cpu.fast.kernels.elementary import FUNCTIONS
from hebelnet.backends.cpu.fast.kernels.function import Function, Variable
from hebelnet.backends.cpu.fast.kernels.memory import Layout, Operand, extent, lane_numbers, mask
from hebelnet.backends.cpu.fast.kernels.rows import unless_skipped
from hebelnet.backends.cpu.fast.kernels.values import FLOAT, INT, Value, maximum, where

# A velocity that decays for long passes through the denormals, which slow some processors a
# hundredfold. The bound leaves room for the products that such a number goes on into.
FLUSHED_BELOW = 1e-30
REDUCTIONS: dict[Any, Any] = {np.sum: (operator.add, 0.0), np.max: (maximum, -math.inf)}


class Map(NamedTuple):
    """A `Trace` without its shapes, and how its arrays lie in memory."""

    statements: tuple[tuple[Any, tuple[trace.Value, ...]], ...]
    results: tuple[trace.Value, ...]
    inputs: tuple[Layout, ...]
    outputs: tuple[Layout, ...]
    noise: tuple[int, ...]  # the inputs that are keys of `Noise`
    axis: int  # along which vectors lie: 2, or 1 for a single column or a transposed result
    indexed: tuple[int, ...] | None = None  # for `map_rows`: the inputs that are outputs too


def write(f: Function, formula: Map) -> None:
    """Its last arguments are for each noise: the stream, and its counter's steps on two axes."""
    (shape, origin), axis, lanes = extent(f), formula.axis, f.target.lanes
    rows = [] if formula.indexed is None else [Operand(f, "strided")]
    inputs = [Operand(f, layout.access, axis) for layout in formula.inputs]
    outputs = [Operand(f, layout.access, axis) for layout in formula.outputs]
    noise = {i: f.words(3) for i in formula.noise}

    def read(i: int, index: Sequence[Value], count: Value | None) -> Value:
        if i not in noise:
            x = inputs[i].load(
                picked(index) if i in (formula.indexed or ()) else index, lanes, count
            )
            return x.cast("bitcast", INT).cast("sitofp", FLOAT) if formula.inputs[i].is_int else x
        steps = noise[i]
        first = sum(steps[k] * (origin[k] + index[k]) for k in (1, 2))
        element = lane_numbers(f, lanes) * _int(steps[axis]) + _int(first)
        bits: Value = random.absorb(keys[i].splat(lanes), element)
        return (bits >> 8).cast("sitofp", FLOAT) * 2.0**-24

    def evaluate(names: Sequence[trace.Value], position: Value, count: Value | None) -> list[Value]:
        known = dict(of_row)

        def value(name: trace.Value) -> Value:
            if not isinstance(name, str):
                return f.constant(name, FLOAT).splat(lanes)
            if name not in known and name[0] == "x":
                known[name] = read(int(name[1:]), index(position), count)
            elif name not in known:
                function, operands = formula.statements[int(name[1:])]
                known[name] = FUNCTIONS[function](*map(value, operands))
            return known[name]

        for name in _needed(formula, names, set(known)):
            value(name)
        return list(map(value, names))

    def store(places: Sequence[int], position: Value, count: Value | None) -> None:
        """All results come before any store, since outputs may be inputs too."""
        names = [formula.results[i] for i in places]
        for i, name, y in zip(places, names, evaluate(names, position, count), strict=True):
            is_computed = str(name)[0] == "t"  # a copy keeps every bit
            flushed = where(abs(y) < FLUSHED_BELOW, 0, y) if is_computed else y
            outputs[i].store(picked(index(position)), flushed, count)

    def index(position: Value) -> tuple[Value, Value, Value]:
        return (m, row, position) if axis == 2 else (m, position, row)

    def picked(index: Sequence[Value]) -> Sequence[Value]:
        return (m, number, index[2]) if rows else index

    zero = f.constant(0)
    once = [i for i, out in enumerate(outputs) if out.access == "broadcast"]
    with (
        f.loop(shape[0]) as m,
        f.loop(shape[3 - axis]) as row,
        unless_skipped(f, rows, m, row) as number,
    ):
        keys = {i: random.absorb(f.load(inputs[i].at(m), INT), _int(noise[i][0])) for i in noise}
        of_row = {
            f"x{i}": read(i, index(zero), None)
            for i, x in enumerate(inputs)
            if x.access == "broadcast" and i not in noise
        }
        # A reduction takes a pass over the row. Later passes compute again what they need.
        for t, (function, operands) in enumerate(formula.statements):
            if function in REDUCTIONS:
                combine, neutral = REDUCTIONS[function]
                total = Variable(f.constant(neutral, FLOAT, lanes))
                for position, count in f.vectors(shape[axis], lanes):
                    (x,) = evaluate(operands, position, count)
                    total.value = combine(total.value, where(mask(f, lanes, count), x, neutral))
                of_row[f"t{t}"] = _across_lanes(combine, total.value)
        for position, count in f.vectors(shape[axis], lanes):
            store([i for i in range(len(outputs)) if i not in once], position, count)
        store(once, zero, f.constant(1))


def _needed(formula: Map, names: Sequence[trace.Value], known: set[str]) -> list[str]:
    """The statements that these values depend on, in order."""
    needed, all_names = set(names), [f"t{t}" for t in range(len(formula.statements))]
    for name, (_, operands) in reversed(list(zip(all_names, formula.statements, strict=True))):
        needed.update(operands if name in needed and name not in known else ())
    return [name for name in all_names if name in needed]


def _across_lanes(combine: Any, x: Value) -> Value:
    """All lanes combined, in each lane."""
    for bit in range(x.lanes.bit_length() - 1):
        x = combine(x, x.shuffle(x, [lane ^ 1 << bit for lane in range(x.lanes)]))
    return x


def _int(word: Any) -> Value:
    return word.cast("trunc", INT)  # type: ignore[no-any-return]

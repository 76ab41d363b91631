"""Printing a formula as C, by calling it on symbols that write down what is done to them."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from hebelnet.backends.cuda.arguments import Argument
from hebelnet.backends.lazy import Shape
from hebelnet.errors import InputError

_CALLS = ("exp", "expm1", "log", "log1p", "sqrt", "tanh", "sin", "cos", "floor")
_ARITHMETIC: dict[Any, str] = {getattr(np, name): name + "f({})" for name in _CALLS} | {
    np.add: "{} + {}",
    np.subtract: "{} - {}",
    np.multiply: "{} * {}",
    np.divide: "{} / {}",
    np.negative: "-{}",
    np.positive: "{}",
    np.square: "{0} * {0}",
    np.power: "powf({}, {})",
    np.absolute: "fabsf({})",
    np.sign: "sign({})",
    np.maximum: "maximum({}, {})",
    np.minimum: "minimum({}, {})",
    np.logaddexp: "logaddexp({}, {})",
    # Truth values are the floats 0 and 1, which the compiler turns back into predicates.
    np.less: "{} < {}",
    np.less_equal: "{} <= {}",
    np.greater: "{} > {}",
    np.greater_equal: "{} >= {}",
    np.equal: "{} == {}",
    np.not_equal: "{} != {}",
    np.isnan: "{0} != {0}",
    np.bitwise_and: "{} && {}",
    np.bitwise_or: "{} || {}",
    np.invert: "!{}",
    np.where: "{} ? {} : {}",
    np.ones_like: "1.0f",
    np.zeros_like: "0.0f",
}
_REDUCTIONS: dict[Any, tuple[str, str]] = {
    np.sum: ("a + b", "0.0f"),
    np.max: ("maximum(a, b)", "-infinity()"),
}


class Listing:
    """The inputs and statements of one formula. See kernels/formula.cuh for the names in them."""

    def __init__(self) -> None:
        self.inputs: list[Argument] = []
        self.lines: list[str] = []
        self.reductions: list[tuple[str, str]] = []  # how to combine a and b, and where to start
        self.known: dict[str, str] = {}

    def let(self, expression: str, shape: Shape) -> "Symbol":
        if expression not in self.known:
            self.known[expression] = f"t{len(self.known)}"
            self.lines.append(f"float {self.known[expression]} = {expression};")
        return Symbol(self, self.known[expression], shape)

    def read(self, argument: Argument, shape: Shape) -> "Symbol":
        self.inputs.append(argument)
        return self.let(f"in.x[{len(self.inputs) - 1}].v[i]", shape)

    def call(self, function: Callable[..., Any], args: Sequence[Any]) -> "Symbol":
        shape = broadcast([arg.shape for arg in args if isinstance(arg, Symbol)])
        if function is np.power and isinstance(args[1], int) and args[1] == 2:
            function = np.square
        if function in _ARITHMETIC:
            return self.let(_ARITHMETIC[function].format(*map(text, args)), shape)
        if function not in _REDUCTIONS:
            raise InputError(f"a formula for ops.map cannot use np.{function.__name__} on a GPU")
        if shape[2] == 1:
            return self.let(text(args[0]), shape)
        k = len(self.reductions)
        self.reductions.append(_REDUCTIONS[function])
        self.lines.append(f"term[{k}] = {text(args[0])};")
        return self.let(f"row[{k}]", (*shape[:2], 1))


class Symbol(NDArrayOperatorsMixin):
    """A float in C, which stands for each element of an array of that shape."""

    def __init__(self, listing: Listing, name: str, shape: Shape) -> None:
        self.listing, self.name, self.shape = listing, name, shape

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **_: Any) -> "Symbol":
        return self.listing.call(ufunc, args)

    def __array_function__(
        self, function: Callable[..., Any], types: Any, args: Any, options: dict[str, Any]
    ) -> "Symbol":
        if function in _REDUCTIONS and options != {"axis": -1, "keepdims": True}:
            raise InputError("a formula for ops.map can reduce only by row_sum and row_max")
        return self.listing.call(function, args)

    def __bool__(self) -> bool:
        raise InputError("a formula for ops.map cannot branch on its numbers; use np.where")


def text(value: Any) -> str:
    if isinstance(value, Symbol):
        return value.name
    if math.isnan(value):
        return "(infinity() - infinity())"
    return f"({float(value)!r}f)".replace("inff", "infinity()")


def broadcast(shapes: Sequence[Shape]) -> Shape:
    result = tuple(map(max, zip((1, 1, 1), *shapes, strict=True)))
    if any(n not in (1, whole) for shape in shapes for n, whole in zip(shape, result, strict=True)):
        raise ValueError(f"the shapes {', '.join(map(str, shapes))} do not broadcast")
    return result

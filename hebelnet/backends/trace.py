"""Tracing a formula: calling it on symbols that write down what is done to them."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from hebelnet.backends.lazy import Shape
from hebelnet.core.errors import InputError

REDUCTIONS = np.sum, np.max
OVER_COLUMNS: dict[str, Any] = {"axis": -1, "keepdims": True}
Value = str | float
"""A constant, or a name: "x2" is the third input, and "t0" the result of the first statement."""


class NotAFormulaError(InputError):
    """A function does more than a formula may. NumPy can still run it on whole arrays."""


class Statement(NamedTuple):
    function: Callable[..., Any]
    operands: tuple[Value, ...]
    shape: Shape


class Trace(NamedTuple):
    """A formula as statements in order. None stands twice, and each is needed for a result.

    It can be called like the formula, so a pass rewrites one by tracing a function that calls it.
    """

    name: str
    inputs: tuple[Shape, ...]
    statements: tuple[Statement, ...]
    results: tuple[Value, ...]

    def __call__(self, *args: Any) -> tuple[Any, ...]:
        known: dict[Value, Any] = {f"x{i}": arg for i, arg in enumerate(args)}
        for i, (function, operands, _) in enumerate(self.statements):
            options = OVER_COLUMNS if function in REDUCTIONS else {}
            known[f"t{i}"] = function(*(known.get(x, x) for x in operands), **options)
        return tuple(known.get(result, result) for result in self.results)

    def definition(self, value: Value) -> Statement | None:
        is_computed = isinstance(value, str) and value[0] == "t"
        return self.statements[int(str(value)[1:])] if is_computed else None

    def shape(self, value: Value) -> Shape:
        if statement := self.definition(value):
            return statement.shape
        return self.inputs[int(value[1:])] if isinstance(value, str) else (1, 1, 1)

    @property
    def has_reductions(self) -> bool:
        return any(statement.function in REDUCTIONS for statement in self.statements)

    def only(self, results: Sequence[Value]) -> tuple["Trace", list[int]]:
        """The part that computes these values, and the numbers of the inputs that it keeps."""
        needed = set(results)
        for i in reversed(range(len(self.statements))):
            needed.update(self.statements[i].operands if f"t{i}" in needed else ())
        inputs = [i for i in range(len(self.inputs)) if f"x{i}" in needed]
        kept = [i for i in range(len(self.statements)) if f"t{i}" in needed]
        names: dict[Value, Value] = {f"x{old}": f"x{new}" for new, old in enumerate(inputs)}
        names |= {f"t{old}": f"t{new}" for new, old in enumerate(kept)}
        statements = tuple(
            Statement(function, tuple(names.get(x, x) for x in operands), shape)
            for function, operands, shape in map(self.statements.__getitem__, kept)
        )
        shapes = tuple(self.inputs[i] for i in inputs)
        return Trace(self.name, shapes, statements, tuple(names.get(x, x) for x in results)), inputs


def trace(
    formula: Callable[..., Sequence[Any]], shapes: Sequence[Shape], name: str
) -> tuple[Trace, list[int]]:
    """A formula of inputs of these shapes, and the numbers of the inputs that it uses."""
    statements: dict[Statement, str] = {}
    results = formula(*(Symbol(statements, f"x{i}", shape) for i, shape in enumerate(shapes)))
    return Trace(name, tuple(shapes), tuple(statements), ()).only([*map(_value, results)])


def copying(shape: Shape) -> Trace:
    """The formula that gives its input back."""
    return Trace("identity", (shape,), (), ("x0",))


class Symbol(NDArrayOperatorsMixin):
    """A float that stands for each element of an array of that shape. Truth values are 0 and 1."""

    def __init__(self, statements: dict[Statement, str], name: str, shape: Shape) -> None:
        self.statements, self.name, self.shape = statements, name, shape

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **options: Any) -> "Symbol":
        in_place = options.keys() == {"out"} and options["out"][0] is args[0]  # as `z *= 2` is
        if method != "__call__" or ufunc.signature or ufunc.nout > 1 or (options and not in_place):
            raise NotAFormulaError(f"a formula cannot call np.{ufunc.__name__} in that way")
        return self._call(ufunc, *args)

    def __array_function__(
        self, function: Callable[..., Any], types: Any, args: Any, options: dict[str, Any]
    ) -> "Symbol":
        if function is np.clip and len(args) == 3 and not options:
            x, low, high = args
            x = x if low is None else np.maximum(x, low)
            return x if high is None else np.minimum(x, high)  # type: ignore[no-any-return]
        allowed = {np.where: 3, np.ones_like: 1, np.zeros_like: 1, np.sum: 1, np.max: 1}
        if function not in allowed:
            raise NotAFormulaError(f"a formula cannot call np.{function.__name__}")
        plain = OVER_COLUMNS if function in REDUCTIONS else {}
        if options != plain or len(args) != allowed[function]:
            raise NotAFormulaError(f"a formula cannot call np.{function.__name__} in that way")
        return self._call(function, *args)

    def __bool__(self) -> bool:
        raise NotAFormulaError("a formula cannot branch on its numbers; use np.where")

    def _call(self, function: Callable[..., Any], *args: Any) -> "Symbol":
        shape = broadcast([arg.shape for arg in args if isinstance(arg, Symbol)])
        operands = tuple(map(_value, args))
        if function is np.power and operands[1] == 2:
            function, operands = np.multiply, (operands[0], operands[0])
        if (function is np.multiply and 1 in operands) or (
            function in REDUCTIONS and shape[2] == 1
        ):
            return next(arg for arg in args if isinstance(arg, Symbol))
        statement = Statement(
            function, operands, (*shape[:2], 1) if function in REDUCTIONS else shape
        )
        name = self.statements.setdefault(statement, f"t{len(self.statements)}")
        return Symbol(self.statements, name, statement.shape)


def broadcast(shapes: Sequence[Shape]) -> Shape:
    return _broadcast(tuple(shapes))


@functools.lru_cache(1024)
def _broadcast(shapes: tuple[Shape, ...]) -> Shape:
    result = tuple(map(max, zip((1, 1, 1), *shapes, strict=True)))
    if any(n not in (1, whole) for shape in shapes for n, whole in zip(shape, result, strict=True)):
        raise ValueError(f"the shapes {', '.join(map(str, shapes))} do not broadcast")
    return result


def _value(x: Any) -> Value:
    if isinstance(x, Symbol):
        return x.name
    if np.ndim(x):
        raise NotAFormulaError("a formula must be given its arrays as arguments of ops.map")
    return float(x)

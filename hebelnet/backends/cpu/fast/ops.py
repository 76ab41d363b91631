"""`Ops` for float32 on the CPU: an op list becomes compiled kernels, or NumPy calls."""

import functools
import importlib
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager
from types import ModuleType
from typing import Any, TypeVar

import numpy as np

from hebelnet.backends import passes
from hebelnet.backends.cpu.fast import recording, target, ufuncs
from hebelnet.backends.cpu.fast.recording import Block
from hebelnet.backends.cpu.reference import NumpyOps
from hebelnet.backends.interface import Formula, step_rows
from hebelnet.backends.lazy import Array, Shape
from hebelnet.backends.op_list import Op, show
from hebelnet.backends.trace import NotAFormulaError
from hebelnet.backends.tracer import Tracer

T = TypeVar("T")


class _NotRecordable(BaseException):
    """Ends a recording that would miss some of the work. Nothing has been computed by then."""


class FastOps(Tracer, NumpyOps):
    """Without `jit`, it uses NumPy alone, and leaves threads to BLAS."""

    def __init__(self, jit: bool = True) -> None:
        super().__init__()
        self.jit, self.repeated = jit, False
        self.blocks: list[Block] | None = None  # while recording

    def map(self, formula: Formula, *args: Any, out: Sequence[Array] = (), **options: bool) -> Any:
        try:
            return super().map(formula, *args, out=out, **options)
        except (NotAFormulaError, AttributeError, TypeError, ValueError):
            with self.eager():  # NumPy can run more than can be traced, or else says what is wrong
                return NumpyOps().map(formula, *args, out=out)

    def map_rows(self, index: Array, formula: Formula, *args: Any, out: Sequence[Array]) -> None:
        try:
            super().map_rows(index, formula, *args, out=out)
        except (NotAFormulaError, AttributeError, TypeError, ValueError):
            with self.eager():
                NumpyOps().map_rows(index, formula, *args, out=out)

    def execute(self, ops: list[Op], local: Collection[int] = ()) -> None:
        ops = self._allocated(ops)
        if self.blocks is not None:
            return self.blocks.append(Block(ops))
        for op in ops:
            pays = self.jit and self.repeated and op.kind == "map" and recording.is_large(op)
            if not (pays and target.is_enabled() and _native().run(op)):
                for call in ufuncs.calls(op):
                    call()

    def allocate(self, shape: Shape, low_precision: bool = False, operand: bool = False) -> Array:
        return self.contiguous(shape, np.float32)

    def contiguous(self, shape: Shape, dtype: Any) -> Array:
        return np.empty(shape, dtype) if self.blocks is None else ufuncs.aligned(shape, dtype)

    def zeros(self, shape: Shape, operand: bool = False) -> Array:
        return super().zeros(shape) if self.deferring else np.zeros(shape, np.float32)

    def array(self, values: Array) -> Array:
        if (
            isinstance(values, np.ndarray)
            and values.dtype == np.float32
            and values.flags.c_contiguous
        ):
            return values
        self._catch_up()
        return super().array(values)

    def assign(self, out: Array, values: Array) -> None:
        self._catch_up()
        super().assign(out, values)

    def to_host(self, x: Array) -> np.ndarray:
        self._catch_up()
        return super().to_host(x)

    def eager(self) -> AbstractContextManager[object]:
        self._catch_up()
        return super().eager()

    def repeat(self, step: Callable[..., None], tables: Sequence[Array], steps: int) -> None:
        """A recording traces the step once, and copies each step's rows to where it reads them."""
        if self.blocks is None:
            return super().repeat(step, tables, steps)
        slots = [self.contiguous(rows.shape, rows.dtype) for rows in step_rows(tables, steps, 0)]
        with self.deferred():
            step(*slots)
            ops = self._allocated(self.close()[0])
        self.blocks.append(Block(ops, steps, list(zip(slots, tables, strict=True))))

    def record(self, work: Callable[[], T], exact_sizes: bool = False) -> Callable[[], T]:
        """Work with array code of its own cannot be recorded, and is traced anew each time."""
        blocks = self.blocks = []
        try:
            result = self._repeated(work)
        except _NotRecordable:
            return functools.partial(self._repeated, work)
        finally:
            self.blocks = None
        compiles = self.jit and recording.repays_compiling(blocks)
        run = _native().program(blocks).run if compiles else recording.as_numpy_calls(blocks)

        def replay() -> T:
            run()
            return result

        return replay

    def for_prediction(self) -> "FastOps":
        return FastOps(jit=False)

    def _repeated(self, work: Callable[[], T]) -> T:
        """Only work that is repeated repays the loading of a compiler."""
        self.repeated = True
        try:
            return self.run(work)
        finally:
            self.repeated = False

    def _allocated(self, ops: list[Op]) -> list[Op]:
        ops = passes.allocate(ops, lambda *_: np.float32, self.contiguous)
        show("for the CPU:", [ops], self.names)
        return ops

    def _catch_up(self) -> None:
        """Before anything but an op touches the arrays."""
        if self.blocks is not None:
            raise _NotRecordable
        self.flush()


def _native() -> ModuleType:
    """It loads LLVM, which takes a tenth of a second."""
    return importlib.import_module("hebelnet.backends.cpu.fast.native")

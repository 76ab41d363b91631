"""The forward pass outside training, as programs that are recorded once and then replayed."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from hebelnet.backends import Array, Ops, random
from hebelnet.backends.arrays import as_array
from hebelnet.backends.sparse import SparseRows, for_each_model
from hebelnet.core.registry import is_built_in
from hebelnet.layers.base import Context
from hebelnet.model.stack import Stack, Weights

BLOCK_ELEMENTS = 1 << 22  # of the widest layer's output
RECORDED_ELEMENTS = 1 << 26  # of all the layers' outputs, which a program on a GPU holds on to
RECORDED_ON_CPU = 32  # for more rows, tracing anew costs little beside the arithmetic
FEWEST_ON_GPU, TYPICAL_ROWS, MANY_ROWS = 32, 1024, 1 << 16
Finish = Callable[[Any], Array]
"""Ops that take the last layer's lazy output further."""


class ForwardPass:
    """A stack's outputs for rows `width` wide. It reads `weights`, by default the stack's own.

    If `compiled`, the CPU records its whole blocks too, which are then smaller, to fit a cache.
    Use it from one thread at a time, in `ops.active` or `ops.ordered`.
    """

    def __init__(
        self,
        stack: Stack,
        width: int,
        ops: Ops | None = None,
        weights: Weights | None = None,
        compiled: bool = False,
    ) -> None:
        self.stack, self.width, self.ops = stack, width, ops or stack.ops
        self.weights = weights or stack.values
        layers = [layer for _, layer in stack.network.walk()]
        widest = max(1, *(layer.widest_row() for layer in layers))
        self.block = max(1, BLOCK_ELEMENTS // (stack.size * max(width, widest)))  # fast, yet small
        self.takes_sparse = bool(stack.network.takes_sparse())
        sparse_block = min(MANY_ROWS, max(1, BLOCK_ELEMENTS // (stack.size * widest)))
        self.sparse_block = sparse_block if self.takes_sparse else self.block
        self.compiled = compiled and self.ops.device == "cpu"
        self.block = min(self.block, TYPICAL_ROWS) if self.compiled else self.block
        fitting = RECORDED_ELEMENTS // sum((layer.widest_row() for layer in layers), width)
        self.most_recorded = max(FEWEST_ON_GPU, 1 << fitting.bit_length() >> 1)  # rows, on a GPU
        # A user's layer may mix rows, which padding would upset, or draw noise, which must vary.
        self.is_recordable = all(map(is_built_in, layers))
        self.passes = itertools.count()
        self.programs: dict[tuple[Any, ...], tuple[Any, Callable[[], Any]]] = {}
        self.row_functions: dict[Finish, Callable[[Any], Any] | None] = {}

    def outputs(
        self, x: Any, like: Any = None, depth: int | None = None, finish: Finish | None = None
    ) -> Any:
        """One model's outputs (rows, any) for a block of rows; see `Ops.to_caller`.

        They are those of the first `depth` layers, with `finish` applied.
        """
        ops, rows = self.ops, x.shape[0]
        if isinstance(x, SparseRows) or not (capacity := self._capacity(rows)):
            x = self.on_device(x, depth)
            z = ops.run(lambda: self.traced(x, depth, finish, self._key()))
            return ops.to_caller(z[0, :rows], like)
        if (program := self.programs.get(key := (capacity, depth, finish))) is None:
            program = self.programs[key] = self._recorded(*key)
        inputs, replay = program
        ops.copy_rows((inputs, x))
        z, located = replay()
        return ops.to_caller(located if rows == capacity else z[:rows], like)

    def block_for(self, x: Any) -> int:
        return self.sparse_block if isinstance(x, SparseRows) and x.dense is None else self.block

    def on_device(self, x: Any, depth: int | None = None) -> Any:
        """A block of rows as the network takes it. For no rows, it has one of zeros."""
        if not isinstance(x, SparseRows):
            return self.ops.batch(as_array(x) if len(x) else np.zeros((1, self.width)))
        x = x if len(x) else x.blank(1)
        is_kept = x.dense is not None or self.stack.network.part(slice(depth)).takes_sparse()
        return self.ops.batch(x if is_kept else x.matrix.toarray())

    def outputs_in_place(self, x: Any, finish: Finish) -> Any:
        """`outputs` for very many rows on a GPU, without copying them; None if that cannot be."""
        if x.shape[0] < MANY_ROWS or self.most_recorded < MANY_ROWS or not self.is_recordable:
            return None
        if finish not in self.row_functions:
            work = functools.partial(self.traced, finish=finish)
            self.row_functions[finish] = self.ops.row_function(work, (1, MANY_ROWS, self.width))
        function = self.row_functions[finish]
        return function and function(x)

    def compile_ahead(self) -> None:
        """Start on the kernels that later passes of this network are likely to need.

        Some differ between few rows and many, and between `outputs` and `each_model`.
        """
        if self.is_recordable:
            self._recorded(min(TYPICAL_ROWS, self.most_recorded), None, None)
            x = self.on_device(np.zeros((min(4 * TYPICAL_ROWS, self.block), self.width)))
            self.ops.record(lambda: self.traced(x))

    def each_model(self, x: Array) -> np.ndarray:
        """All models' outputs (models, rows, any) for the same rows, on the host."""
        ops, parts = self.ops, []
        for start in range(0, len(x), block := self.block_for(x)):
            rows = for_each_model(self.on_device(x[start : start + block]), self.stack.size)
            parts.append(ops.to_host(ops.run(lambda: self.traced(rows))))  # noqa: B023
        return np.concatenate(parts, axis=1)

    def traced(
        self, x: Array, depth: int | None = None, finish: Finish | None = None, key: Array = None
    ) -> Array:
        """The pass itself, on (models, rows, width), for `Ops.run` or `Ops.record`."""
        with self.stack.using(self.weights):
            layers = self.stack.network.part(slice(depth))
            z, _ = layers.feed_forward(x, Context(self.ops, key=key))
        return finish(z) if finish else self.ops.evaluate(z)

    def _capacity(self, rows: int) -> int:
        """The rows of the program for so many; 0 if there is none. On a GPU, each compiles."""
        if not (self.is_recordable and rows):
            return 0
        if self.ops.device == "cpu":
            return (
                self.block
                if self.compiled and rows > self.block // 4
                else rows * (rows <= RECORDED_ON_CPU)
            )
        return max(FEWEST_ON_GPU, 1 << (rows - 1).bit_length()) * (rows <= self.most_recorded)

    def _recorded(
        self, capacity: int, depth: int | None, finish: Finish | None
    ) -> tuple[Any, Callable[[], Any]]:
        x = self.ops.named("x", self.ops.empty((1, capacity, self.width)))

        def work() -> tuple[Array, Any]:
            z = self.traced(x, depth, finish)[0]
            return z, self.ops.located(z)

        return self.ops.located(x[0]), self.ops.record(work)

    def _key(self) -> Array:
        return random.derive(self.stack.seed, 2, next(self.passes)).view(np.int32).reshape(1, 1, 1)

"""The train step, recorded for batches that are copied into fixed arrays."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from hebelnet.backends import Array, sum_columns
from hebelnet.backends.formulas import identity
from hebelnet.backends.sparse import Sparse, SparseRows, for_each_model
from hebelnet.core.errors import InputError
from hebelnet.layers.base import buffers_of
from hebelnet.model.stack import Weights
from hebelnet.training.feed.device_rows import sparse_room
from hebelnet.training.online.batches import BatchReader, Given, width
from hebelnet.training.online.status import Status, not_finite
from hebelnet.training.train_step import TrainStep

FEWEST_ROWS, FEWEST_ENTRIES = 32, 1024
CHEAP_ROWS, MOST_PADDING = 512, 8
Action = Literal["step", "gradients", "outputs"]


class Form(NamedTuple):
    """All that a program depends on."""

    action: Action
    rows: int
    kind: str
    columns: int  # of y
    checks_x: bool
    entries: int  # the room for those of sparse rows


@dataclass
class Program:
    """Its arrays are (1, rows, columns). `count` is the number of rows that are really there."""

    x: Array
    y: Array
    weights: Array
    count: Array
    numbers: Array  # 0, 1, ..., rows
    refused: Array  # rows of raw y that could not be encoded; NaN elsewhere
    located: list[Any]  # x, y, weights and count, for `Ops.copy_rows`
    replay: Callable[[], Any] = None  # type: ignore[assignment]
    filled: tuple[int, bool] = (0, True)  # the last batch's rows, and whether it had weights


class Programs:
    """A few programs serve all sizes of batch, since batches are filled up; see `capacity`."""

    def __init__(self, step: TrainStep, reader: BatchReader, batch_size: int) -> None:
        self.step, self.ops, self.reader, self.batch_size = step, step.ops, reader, batch_size
        ops, stack = step.ops, step.stack
        self.status = Status(ops, stack.size)
        self.key = ops.array(np.zeros((stack.size, 1, 1), int))
        self.numbers = ops.named("numbers", ops.array(np.zeros((stack.size, 1, step.width))))
        self.settings = ops.located(self.key[:, 0]), ops.located(self.numbers[:, 0])
        written = {p for _, layer in stack.network.walk() for p in buffers_of(layer)}
        # Such as running statistics. `gradients` leaves their next values here, for `apply`.
        self.buffers = {
            n: ops.zeros(stack.values[n].shape) for n, p in stack.parameters.items() if p in written
        }
        self.programs: dict[Form, Program] = {}
        self.gradients: Weights = {}
        self.updates: dict[bool, Callable[[], object]] = {}

    def capacity(self, rows: int) -> int:
        """The first batch's size, unless that wastes much; else a power of two."""
        if rows <= self.batch_size <= max(CHEAP_ROWS, MOST_PADDING * rows):
            return self.batch_size
        return max(FEWEST_ROWS, 1 << (rows - 1).bit_length())

    def run(self, action: Action, batch: Given, key: Array, numbers: Array) -> Any:
        """`key` and `numbers` have a row for each model. The result holds until the next call."""
        rows, columns = batch.x.shape[0], 1 if batch.y is None else width(batch.y)
        entries = _room_for(batch.x) if type(batch.x) is SparseRows else 0
        form: Any = (
            action,
            self.capacity(rows),
            batch.kind,
            columns,
            self.ops.holds(batch.x),
            entries,
        )
        program = self.programs.get(form) or self._record(Form(*form), batch.x)
        x, y, weights, count = program.located
        copies = [(self.settings[0], key), (self.settings[1], numbers)]
        if entries:
            self._put_sparse(program.x, batch.x)
        if x is not None:
            copies.append((x, batch.x.dense if entries else batch.x))
        if batch.y is not None:
            copies.append((y, batch.y))
        if weighted := batch.weights is not None:
            copies.append((weights, batch.weights))
        elif program.filled[1]:
            copies.append((weights, program.numbers[0, 1:2]))
        if program.filled[0] != rows:
            copies.append((count, program.numbers[0, rows : rows + 1]))
        self.ops.copy_rows(*copies, *self.status.take_due())
        program.filled = rows, weighted
        return program.replay()

    def apply(self, gradients: Weights, numbers: Array, with_buffers: bool) -> None:
        """Update by gradients of shape (rows, columns), by name."""
        ops, step = self.ops, self.step
        if not self.gradients:
            self.gradients = {name: ops.empty(step.stack.values[name].shape) for name in gradients}

        def update() -> None:
            parameters = {step.stack.parameters[name]: g for name, g in self.gradients.items()}
            shaped = {p: g.reshape(p.value.shape) for p, g in parameters.items()}
            step.update(shaped, self.numbers, None, guard=True)
            self._keep_buffers(self.buffers if with_buffers else {}, 1.0)

        if with_buffers not in self.updates:
            self.updates[with_buffers] = ops.record(update, exact_sizes=True)
        copies = [(self.gradients[name][0], g) for name, g in gradients.items()]
        ops.copy_rows((self.settings[1], numbers), *copies)
        self.updates[with_buffers]()

    def _put_sparse(self, out: Sparse, x: SparseRows) -> None:
        self.ops.assign(out.spans, x.spans(rows=out.shape[1])[None])
        for array, entries in (out.columns, x.matrix.indices), (out.values, x.matrix.data):
            if len(entries):
                self.ops.assign(array[:, : len(entries)], entries[None, :, None])

    def _record(self, form: Form, like: Any) -> Program:
        ops, rows, width = self.ops, form.rows, self.reader.model.preprocessing.width
        tasks = len(self.step.head.task_weights) if form.kind == "encoded" else 1
        y, weights = (ops.empty((1, rows, n)) for n in (form.columns, tasks))
        is_all_sparse = form.entries and like.dense is None
        x = None if is_all_sparse else ops.named("x", ops.empty((1, rows, width)))
        numbers = ops.array(np.arange(rows + 1.0).reshape(1, -1, 1))
        refused = ops.array(np.full(y.shape if form.kind == "raw" else (1, 1, 1), np.nan))
        arrays = y, weights, ops.empty((1, 1, 1))
        located = [None if a is None else ops.located(a[0]) for a in (x, *arrays)]
        if form.entries:
            x = sparse_room(ops, rows, like.matrix.shape[1], form.entries, x)
        program = Program(x, *arrays, numbers, refused, located)
        program.replay = ops.record(lambda: self._work(form, program), rows == self.batch_size)
        self.programs[form] = program
        return program

    def _work(self, form: Form, program: Program) -> Any:
        ops, step, stack = self.ops, self.step, self.step.stack
        present = ops.map(np.less, program.numbers[:, :-1], program.count)
        faults = ops.empty((1, form.rows, 3))
        targets, weights = self._checked(form, program, present, faults)
        x = for_each_model(program.x, stack.size)
        batch = step.batches(x, targets, weights, present, form.rows, self.batch_size)
        # The layers write to copies, so that a pass that takes no step changes nothing.
        buffers = {name: ops.map(identity, stack.values[name]) for name in self.buffers}
        with stack.using(stack.values | buffers):
            forward = step.forward(x, batch.row_shares, self.key, self.numbers)
            if form.action == "outputs":
                return ops.evaluate(forward.z)[0]
            if form.kind != "gradient":
                losses, df_z = step.loss(forward, batch)
                active = self.status.judge(losses, weights, step.task_weights, faults)
            elif (outputs := forward.z.shape[2]) == form.columns:
                losses, df_z = ops.map(_given, forward.z, targets, present, program.count)
                active = self.status.judge(losses, present, 1.0, faults)
            else:
                raise InputError(f"gradient has {form.columns} columns, but the outputs {outputs}")
            gradients = step.backward(forward, df_z)
        if form.action == "step":
            step.update(gradients, self.numbers, active, guard=True)
            return self._keep_buffers(buffers, active)
        for name, values in buffers.items():
            ops.map(identity, values, out=[self.buffers[name]])
        return {name: ops.evaluate(g)[0] for name, g in step.updater.by_name(gradients).items()}

    def _checked(
        self, form: Form, program: Program, present: Array, faults: Array
    ) -> tuple[Array, Array]:
        """The targets and their weights. It fills in `faults`, for x, y and the rows' weights."""
        ops, targets = self.ops, program.y
        bad_x, bad_y, bad_weight = (faults[:, :, j : j + 1] for j in range(3))
        ops.map(*((not_finite, program.x) if form.checks_x else (identity, 0.0)), out=[bad_x])
        if form.kind != "raw":
            is_gradient = form.kind == "gradient"
            ops.map(*((not_finite, targets) if is_gradient else (identity, 0.0)), out=[bad_y])
            ops.map(identity, 0.0, out=[bad_weight])
            return targets, ops.map(np.multiply, program.weights, present)
        encode = self.reader.encoders[form.columns]
        assert encode
        targets, class_weights, invalid = encode(program.y)
        ops.map(_note_refused, invalid, program.y, program.refused, out=[bad_y, program.refused])
        weights = ops.empty(class_weights.shape)
        ops.map(_weigh, class_weights, program.weights, present, out=[weights, bad_weight])
        return targets, weights

    def _keep_buffers(self, buffers: Weights, active: Array) -> None:
        for name, new in buffers.items():
            old = self.step.stack.values[name]
            self.ops.map(_keep_if_finite, active, new, old, out=[old])


def _room_for(x: SparseRows) -> int:
    """A power of two, so that few programs serve all batches."""
    return max(FEWEST_ENTRIES, 1 << int(x.matrix.nnz).bit_length())


def _given(z: Array, df_z: Array, present: Array, count: Array) -> tuple[Array, Array]:
    """Rows' losses whose mean is the sum of z * df_z, which has that gradient; and the gradient."""
    return sum_columns(z * df_z) * count, df_z * present


def _note_refused(invalid: Array, y: Array, refused: Array) -> tuple[Array, Array]:
    return invalid, np.where(invalid, y, refused)


def _weigh(class_weight: Array, weight: Array, present: Array) -> tuple[Array, Array]:
    return class_weight * weight * present, ~(np.isfinite(weight) & (weight >= 0))


def _keep_if_finite(active: Array, new: Array, old: Array) -> Array:
    return np.where((active > 0) & np.isfinite(new), new, old)

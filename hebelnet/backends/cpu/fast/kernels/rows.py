"""Kernels that add up, pick and shuffle rows. `Ops` says what each computes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

from hebelnet.backends import random
from hebelnet.backends.cpu.fast.kernels.function import Function, Variable
from hebelnet.backends.cpu.fast.kernels.memory import Layout, Operand, extent
from hebelnet.backends.cpu.fast.kernels.values import (
    BIT,
    FLOAT,
    INT,
    WORD,
    Value,
    maximum,
    minimum,
    multiply_add,
    where,
)


def reduction(f: Function, *layouts: Layout) -> None:
    """Each column is added up from the top, so its sum is the same however columns are shared."""
    (models, _, columns), _ = extent(f)
    a, *b, out = (Operand(f, layout.access) for layout in layouts)
    (rows,), lanes = f.words(1), 2 * f.target.lanes
    with f.loop(models) as m:
        for c, count in f.vectors(columns, lanes):
            total = Variable(f.constant(0.0, FLOAT, lanes))
            with f.loop(rows) as r:
                x = a.load((m, r, c), lanes, count)
                total.value += x * b[0].load((m, r, c), lanes, count) if b else x
            out.store((m, 0, c), total.value, count)


def gather(f: Function, *layouts: Layout) -> None:
    (models, rows, columns), _ = extent(f)
    source, index, out = (Operand(f, layout.access) for layout in layouts)
    (length,), lanes = f.words(1), f.target.lanes
    with f.loop(models) as m, f.loop(rows) as r:
        # Whatever the index holds, no memory outside the source is read.
        row = minimum(maximum(_row_number(f, index.at(m, r), layouts[1]), 0), length - 1)
        for c, count in f.vectors(columns, lanes):
            out.store((m, r, c), source.load((m, row, c), lanes, count), count)


def scatter(f: Function, *layouts: Layout) -> None:
    """Each part of the result goes through all the values, and takes those for its own rows."""
    (models, rows, columns), (_, first_row, _) = extent(f)
    values, index, out = (Operand(f, layout.access) for layout in layouts)
    (length,), lanes = f.words(1), f.target.lanes
    with f.loop(models) as m:
        with f.loop(rows) as r:
            for c, count in f.vectors(columns, lanes):  # with a mask, or LLVM would call memset
                out.store((m, r, c), f.constant(0.0, FLOAT, lanes), count or columns - c)
        with f.loop(length) as i:
            r = _row_number(f, index.at(m, i), layouts[1]) - first_row
            with f.when((r >= 0) & (r < rows)):
                for c, count in f.vectors(columns, lanes):
                    x = out.load((m, r, c), lanes, count) + values.load((m, i, c), lanes, count)
                    out.store((m, r, c), x, count)


def sparse_product(f: Function, *layouts: Layout) -> None:
    """A row's entries are added up in their order. With an index, its rows of -1 are skipped."""
    (models, rows, width), _ = extent(f)
    spans, columns, values, b, *index, out = (Operand(f, layout.access) for layout in layouts)
    lanes = 2 * f.target.lanes
    with f.loop(models) as m, f.loop(rows) as r, unless_skipped(f, index, m, r):
        start, stop = (_row_number(f, spans.at(m, r, i), layouts[0]) for i in range(2))
        for c, count in f.vectors(width, lanes):
            total = Variable(f.constant(0.0, FLOAT, lanes))
            with f.loop(stop, start=start) as i:
                row = b.load((m, _row_number(f, columns.at(m, i), layouts[1]), c), lanes, count)
                total.value = multiply_add(row, f.load(values.at(m, i), FLOAT), total.value)
            out.store((m, r, c), total.value, count)


@contextmanager
def unless_skipped(f: Function, index: Sequence[Operand], m: Value, row: Value) -> Iterator[Value]:
    """It gives the row's number in the index, if there is one, and else the row itself."""
    number = f.load(index[0].at(m, row), INT).cast("sext", WORD) if index else row
    with f.when(number >= 0) if index else nullcontext():
        yield number


def batch_rows(f: Function, *_: Layout) -> None:
    """See `random.permute`."""
    (models, rows, _columns), (_model, first_row, _column) = extent(f)
    plan, chosen, present = (Operand(f, "strided") for _ in range(3))
    (batch_size,) = f.words(1)
    with f.loop(models) as m, f.loop(rows) as r:
        step, offset = (first_row + r) // batch_size, (first_row + r) % batch_size
        key, first, count, start = (f.load(plan.at(m, step, i), INT) for i in range(4))
        position = start + offset.cast("trunc", INT)
        row = Variable(position % maximum(count, 1))
        with f.when(key.differs(0) & (count > 0)), f.forever() as leave_if:
            bits = 32 - count.call("llvm.ctlz.i32", INT, (count - 1).ir, BIT(0))
            row.value = random.feistel(row.value, maximum(bits, 4), key)
            leave_if(row.value < count)
        f.store(chosen.at(m, r), first + row.value)
        f.store(present.at(m, r), where(position < count, f.constant(1.0, FLOAT), 0))


def _row_number(f: Function, address: Value, layout: Layout) -> Value:
    if layout.is_int:
        return f.load(address, INT).cast("sext", WORD)
    return address.call("llvm.fptosi.sat.i64.f32", WORD, f.load(address, FLOAT).ir)

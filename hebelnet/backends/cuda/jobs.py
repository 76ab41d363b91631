"""Jobs: pieces of GPU work, each an instance of a struct in kernels/ with its arguments."""

import struct
from collections.abc import Sequence
from typing import NamedTuple

from hebelnet.backends.cuda import arguments
from hebelnet.backends.cuda.arguments import Argument, View
from hebelnet.backends.cuda.printing import Printed
from hebelnet.backends.lazy import Shape

THREADS = 256
WARPS = THREADS // 32


class Job(NamedTuple):
    source: str  # defines the type `Job`
    data: bytes
    blocks: int
    shared_bytes: int
    reads: Sequence[View]
    writes: Sequence[View]


def map_job(f: Printed, shape: Shape) -> Job:
    models, rows, columns = shape
    if f.has_reductions:
        return with_formula("RowMapJob<Formula>", [extent(shape)], f, -(-models * rows // WARPS))
    quads = rows * -(-columns // 4)
    each = 4 if models * quads > 1024 * THREADS else 1
    blocks = models * -(-quads // (THREADS * each))
    return with_formula(f"MapJob<Formula, {each}>", [extent(shape)], f, blocks)


def row_sum_job(f: Printed, shape: Shape, a: View, b: View | None) -> Job:
    factors = [arguments.array(a), arguments.number(1) if b is None else arguments.array(b)]
    ctype = f"RowSumJob<Formula, {factors[0].ctype}, {factors[1].ctype}>"
    blocks = shape[0] * -(-shape[2] // 32)
    return with_formula(ctype, [extent(shape, a.shape[1]), *factors], f, blocks, WARPS * 32 * 4)


def add_rows_job(values: View, index: View, out: View) -> Job:
    parts = [arguments.array(view) for view in (values, index, out)]
    source = f"using Job = AddRowsJob<{', '.join(part.ctype for part in parts)}>;"
    data = extent(out.shape, values.shape[1]).data + b"".join(part.data for part in parts)
    warps = out.shape[0] * out.shape[1] * -(-out.shape[2] // 4)
    return Job(source, data, -(-warps // WARPS), 0, [values, index], [out])


def batch_rows_job(plan: View, rows: View, present: View, batch_size: int) -> Job:
    batches = plan.shape[0] * plan.shape[1]
    data = struct.pack("QQQii", plan.address, rows.address, present.address, batches, batch_size)
    blocks = -(-batches * batch_size // THREADS)
    return Job("using Job = BatchRowsJob;", data, blocks, 0, [plan], [rows, present])


def extent(shape: Shape, depth: int = 0) -> Argument:
    return Argument("Extent", struct.pack("4i", *shape, depth))


def with_formula(
    ctype: str, fields: Sequence[Argument], f: Printed, blocks: int, shared_bytes: int = 0
) -> Job:
    """A job whose struct has these fields, and then the formula."""
    data = b"".join(part.data for part in (*fields, *f.inputs, *f.outputs))
    reads = [view for part in (*fields, *f.inputs) for view in part.views]
    writes = [view for part in f.outputs for view in part.views]
    return Job(f"{f.source}using Job = {ctype};", data, blocks, shared_bytes, reads, writes)

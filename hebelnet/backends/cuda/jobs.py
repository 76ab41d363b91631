"""Jobs: pieces of GPU work, each an instance of a struct in kernels/ with its arguments."""

import struct
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from hebelnet.backends.cuda import arguments
from hebelnet.backends.cuda.arguments import Argument, View
from hebelnet.backends.cuda.printing import Printed
from hebelnet.backends.cuda.tiles import BARRIER_BYTES, WARPS
from hebelnet.backends.lazy import Shape

THREADS = 32 * WARPS
LATENCY = 0.6  # microseconds for a block to load, compute a little and store


class Job(NamedTuple):
    """Its blocks are numbered model by model and, if it has a `strip` height, strip by strip."""

    source: str  # defines the type `Job`
    data: bytes
    shape: Shape
    blocks: int
    reads: Sequence[View]
    writes: Sequence[View]
    shared_bytes: int = 0
    strip: int = 0
    whole: Sequence[View] = ()  # of the reads, those not taken row for row with the result
    factors: Sequence[View] = ()  # of its product
    cluster: int = 1
    microseconds: float = LATENCY  # for one block, roughly
    cuts: Callable[[], Iterable["Job"]] = tuple  # other ways to cut the same work into blocks


def map_job(f: Printed, shape: Shape) -> Job:
    models, rows, columns = shape
    if f.has_reductions:
        job = with_formula("RowMapJob<Formula>", [extent(shape)], f, shape)
        time = LATENCY * (1 + columns // 128)
        return job._replace(blocks=models * -(-rows // WARPS), strip=WARPS, microseconds=time)

    def cut(strip: int, each: int) -> Job:
        job = with_formula(f"MapJob<Formula, {each}>", [extent(shape, strip)], f, shape)
        blocks = models * -(-rows // strip) * -(-strip * -(-columns // 4) // (THREADS * each))
        return job._replace(blocks=blocks, strip=strip, microseconds=LATENCY + 0.1 * (each - 1))

    job = cut(rows, 4 if models * rows * columns > 4096 * THREADS else 1)
    return job._replace(cuts=lambda: [cut(strip, n) for strip in (16, rows) for n in (1, 4)])


def row_sum_job(f: Printed, shape: Shape, a: View, b: View | None) -> Job:
    factors = [arguments.array(a), arguments.number(1) if b is None else arguments.array(b)]
    ctype = f"RowSumJob<Formula, {factors[0].ctype}, {factors[1].ctype}>"
    return with_formula(ctype, [extent(shape, a.shape[1]), *factors], f, shape)._replace(
        blocks=shape[0] * -(-shape[2] // 32),
        shared_bytes=BARRIER_BYTES + WARPS * 32 * 4,
        microseconds=LATENCY * (1 + a.shape[1] / 512),
    )


def add_rows_job(values: View, index: View, out: View) -> Job:
    parts = [arguments.array(view) for view in (values, index, out)]
    source = f"using Job = AddRowsJob<{', '.join(part.ctype for part in parts)}>;"
    data = extent(out.shape, values.shape[1]).data + b"".join(part.data for part in parts)
    blocks = out.shape[0] * -(-out.shape[1] * -(-out.shape[2] // 4) // WARPS)
    time = LATENCY * (1 + values.shape[1] / 256)
    return Job(source, data, out.shape, blocks, [values, index], [out], microseconds=time)


def batch_rows_job(plan: View, rows: View, present: View, batch_size: int) -> Job:
    batches = plan.shape[0] * plan.shape[1]
    data = struct.pack("QQQii", plan.address, rows.address, present.address, batches, batch_size)
    blocks = -(-batches * batch_size // THREADS)
    return Job("using Job = BatchRowsJob;", data, (1, 1, 1), blocks, [plan], [rows, present])


def extent(shape: Shape, depth: int = 0) -> Argument:
    return Argument("Extent", struct.pack("4i", *shape, depth))


def with_formula(ctype: str, fields: Sequence[Argument], f: Printed, shape: Shape) -> Job:
    """A job, as yet of no blocks, whose struct has these fields and then the formula."""
    data = b"".join(part.data for part in (*fields, *f.inputs, *f.outputs))
    reads = [view for part in (*fields, *f.inputs) for view in part.views]
    writes = [view for part in f.outputs for view in part.views]
    whole = [view for part in (*fields, *f.inputs) if part.whole for view in part.views]
    return Job(f"{f.source}using Job = {ctype};", data, shape, 0, reads, writes, whole=whole)

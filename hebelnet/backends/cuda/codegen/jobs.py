"""The jobs of the ops on dense rows, but for products."""

import struct
from collections.abc import Sequence

from hebelnet.backends.cuda.codegen import arguments
from hebelnet.backends.cuda.codegen.arguments import Argument, extent
from hebelnet.backends.cuda.codegen.epilogue import Epilogue
from hebelnet.backends.cuda.schedule.jobs import LATENCY, THREADS, Job
from hebelnet.backends.cuda.schedule.tiles import BARRIER_BYTES, WARPS
from hebelnet.backends.cuda.schedule.views import View
from hebelnet.backends.lazy import Shape


def map_job(f: Epilogue, shape: Shape) -> Job:
    models, rows, columns = shape
    if f.has_reductions:
        job = with_epilogue("RowMapJob", [], [extent(shape)], f, shape)
        time = LATENCY * (1 + columns // 128)
        return job._replace(blocks=models * -(-rows // WARPS), strip=WARPS, microseconds=time)

    def tiled(strip: int, each: int) -> Job:
        job = with_epilogue("MapJob", [each], [extent(shape, strip)], f, shape)
        blocks = models * -(-rows // strip) * -(-strip * -(-columns // 4) // (THREADS * each))
        return job._replace(blocks=blocks, strip=strip, microseconds=LATENCY + 0.1 * (each - 1))

    job = tiled(rows, 4 if models * rows * columns > 4096 * THREADS else 1)
    return job._replace(tilings=lambda _: [tiled(strip, n) for strip in (16, rows) for n in (1, 4)])


def reduction_job(f: Epilogue, shape: Shape, slices: int, a: View, b: View | None = None) -> Job:
    operands = [arguments.array(a), arguments.number(1) if b is None else arguments.array(b)]
    fields = [extent(shape, a.shape[1]), *operands]

    def tiled(lanes: int) -> Job:
        options = [*(part.ctype for part in operands), lanes, slices]
        return with_epilogue("RowSumJob", options, fields, f, shape)._replace(
            operands=[view for part in operands for view in part.views],
            blocks=shape[0] * -(-shape[2] // (4 * lanes)),
            shared_bytes=BARRIER_BYTES + WARPS * lanes * 16,
            microseconds=LATENCY * (1 + a.shape[1] / slices * lanes / 4096),
        )

    lanes = 1 if shape[2] <= 4 else 32 if shape[2] > 64 and shape[0] * shape[2] >= 1 << 14 else 8
    return tiled(lanes)._replace(tilings=lambda _: map(tiled, sorted({lanes, 8, 32})))


def add_slices_job(f: Epilogue, shape: Shape, slices: View) -> Job:
    count, vectors = slices.shape[0] // shape[0], shape[1] * -(-shape[2] // 4)
    # A thread adds about as many slices as it can ask for at once.
    lanes = max(min(8, power_of_two(vectors)), THREADS // power_of_two(-(-count // 8)))
    fields = [extent(shape, count), source := arguments.array(slices)]
    return with_epilogue("AddSlicesJob", [source.ctype, lanes], fields, f, shape)._replace(
        blocks=shape[0] * -(-vectors // lanes),
        whole=[slices],
        shared_bytes=BARRIER_BYTES + THREADS * 16,
        microseconds=LATENCY * (1.5 + count * lanes / 2048),
    )


def scatter_job(values: View, index: View, out: View) -> Job:
    parts = [extent(out.shape, values.shape[1]), *map(arguments.array, (values, index, out))]
    source = f"using Job = AddRowsJob<{', '.join(part.ctype for part in parts)}>;"
    data = b"".join(part.data for part in parts)
    blocks = out.shape[0] * -(-out.shape[1] * -(-out.shape[2] // 4) // WARPS)
    time = LATENCY * (1 + values.shape[1] / 256)
    return Job(source, data, out.shape, blocks, [values, index], [out], microseconds=time)


def batch_rows_job(plan: View, rows: View, present: View, batch_size: int) -> Job:
    batches = plan.shape[0] * plan.shape[1]
    data = struct.pack("QQQii", plan.address, rows.address, present.address, batches, batch_size)
    blocks = -(-batches * batch_size // THREADS)
    return Job("using Job = BatchRowsJob;", data, (1, 1, 1), blocks, [plan], [rows, present])


def with_epilogue(
    name: str, options: Sequence[object], fields: Sequence[Argument], f: Epilogue, shape: Shape
) -> Job:
    """A job, as yet of no blocks, whose struct has these fields and then the epilogue."""
    size = next(part.ctype for part in fields if "Extent" in part.ctype)
    ctype = f"{name}<{', '.join(map(str, ('Epilogue', size, *options)))}>"
    data = b"".join(part.data for part in (*fields, *f.inputs, *f.outputs))
    reads = [view for part in (*fields, *f.inputs) for view in part.views]
    writes = [view for part in f.outputs for view in part.views]
    whole = [view for part in (*fields, *f.inputs) if part.whole for view in part.views]
    return Job(f"{f.source}using Job = {ctype};", data, shape, 0, reads, writes, whole=whole)


def power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()

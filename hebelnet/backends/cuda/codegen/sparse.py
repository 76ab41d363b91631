"""The jobs of the ops on sparse rows. Each takes the three arrays of a `Sparse` as a list."""

from collections.abc import Sequence

from hebelnet.backends.cuda.codegen import arguments
from hebelnet.backends.cuda.codegen.arguments import Argument, extent
from hebelnet.backends.cuda.codegen.epilogue import Epilogue
from hebelnet.backends.cuda.codegen.jobs import power_of_two, with_epilogue
from hebelnet.backends.cuda.schedule.jobs import LATENCY, Job
from hebelnet.backends.cuda.schedule.tiles import BARRIER_BYTES, WARPS
from hebelnet.backends.cuda.schedule.views import View
from hebelnet.backends.lazy import Shape

COUNT_BYTES = 16
SHARED_KEYS = 2048  # a block with more entries to sort does that in the card's memory
KEYS_PER_BLOCK, MOST_BLOCKS = 64, 256  # each block of a transpose reads all the entries


def product_job(f: Epilogue, shape: Shape, a: Sequence[View], b: View, skips_empty: bool) -> Job:
    models, rows, columns = shape
    lanes = min(32, power_of_two(-(-columns // 4)))
    operands = [_sparse(a), arguments.array(b)._replace(whole=True)]
    options = [*(part.ctype for part in operands), lanes, int(skips_empty)]
    return with_epilogue(
        "SparseProductJob", options, [extent(shape), *operands], f, shape
    )._replace(
        blocks=models * -(-rows * -(-columns // (4 * lanes)) // WARPS), microseconds=4 * LATENCY
    )


def pack_job(source: Sequence[View], present: View, out: Sequence[View]) -> Job:
    models, rows, _ = out[0].shape
    parts = [extent(out[0].shape), _sparse(source), arguments.array(present), _sparse(out)]
    job = _job("PackJob", parts, [], out[0].shape, [*source, present], out)
    return job._replace(blocks=models * -(-rows // WARPS), microseconds=4 * LATENCY)


def transpose_job(source: Sequence[View], index: View, out: Sequence[View], keys: View) -> Job:
    (models, room, _), rows = index.shape, source[0].shape[1]
    blocks = min(MOST_BLOCKS, -(-room // KEYS_PER_BLOCK))
    parts = [extent((models, rows, room), blocks), _sparse(source), arguments.array(index)]
    parts += [_sparse(out), arguments.array(keys)]
    job = _job("TransposeJob", parts, [SHARED_KEYS], index.shape, source, [index, *out, keys])
    return job._replace(
        blocks=models * blocks,
        shared_bytes=job.shared_bytes + 8 * SHARED_KEYS,
        microseconds=LATENCY * (8 + room / 1024),
    )


def _sparse(views: Sequence[View]) -> Argument:
    parts = list(map(arguments.array, views))
    ctype = f"SparseRows<{', '.join(part.ctype for part in parts)}>"
    return Argument(ctype, b"".join(part.data for part in parts), tuple(views), whole=True)


def _job(
    name: str,
    parts: Sequence[Argument],
    options: Sequence[int],
    shape: Shape,
    reads: Sequence[View],
    writes: Sequence[View],
) -> Job:
    source = f"using Job = {name}<{', '.join([*(x.ctype for x in parts), *map(str, options)])}>;"
    data = b"".join(part.data for part in parts)
    return Job(source, data, shape, 0, reads, writes, BARRIER_BYTES + COUNT_BYTES, whole=reads)

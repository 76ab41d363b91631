"""Jobs: pieces of GPU work, each an instance of a struct in kernels/ with its arguments."""

import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

from hebelnet.backends.cuda import arguments, tiles
from hebelnet.backends.cuda.arguments import ITEM_BYTES, Argument, View
from hebelnet.backends.cuda.symbols import Listing, text
from hebelnet.backends.lazy import Shape

THREADS = 256
WARPS = THREADS // 32

_FORMULA = """\
struct Formula {{
  static constexpr int OUTPUTS = {outputs}, REDUCTIONS = {reductions};
  {fields}
  struct Inputs {{ Quad x[{inputs} + 1]; }};
  DEVICE Inputs read(Place p) const {{ return {{{{{reads}}}}}; }}
  DEVICE void write(Place p, const Quad* y) const {{ {writes} }}
  static DEVICE float combine(int k, float a, float b) {{ return {combine}a; }}
  static DEVICE float neutral(int k) {{ return {neutral}0.0f; }}
  static DEVICE void apply(const Inputs& in, int i, float z, const float* row, float* term, float* y) {{
    {body}
  }}
}};
"""  # noqa: E501


class Job(NamedTuple):
    source: str  # defines the type `Job`
    data: bytes
    blocks: int
    shared_bytes: int
    reads: Sequence[View]
    writes: Sequence[View]


class Printed(NamedTuple):
    """A formula with its arguments, ready to be the last stage of a job."""

    source: str  # defines the type `Formula`
    inputs: Sequence[Argument]
    outputs: Sequence[Argument]
    has_reductions: bool


def printed(
    listing: Listing, inputs: Sequence[Argument], results: Sequence[Any], out: Sequence[View]
) -> Printed:
    outputs = [arguments.output(view) for view in out]
    fields = [f"{argument.ctype} in{i};" for i, argument in enumerate(inputs)]
    fields += [f"{argument.ctype} out{i};" for i, argument in enumerate(outputs)]
    stores = [f"y[{i}] = {text(result)};" for i, result in enumerate(results)]
    reductions = list(enumerate(listing.reductions))
    source = _FORMULA.format(
        inputs=len(inputs),
        outputs=len(outputs),
        reductions=len(reductions),
        fields="\n  ".join(fields),
        reads=", ".join(f"in{i}.read(p)" for i in range(len(inputs))),
        writes=" ".join(f"out{i}.write(p, y[{i}]);" for i in range(len(outputs))),
        combine="".join(f"k == {k} ? {combine} : " for k, (combine, _) in reductions),
        neutral="".join(f"k == {k} ? {neutral} : " for k, (_, neutral) in reductions),
        body="\n    ".join(listing.lines + stores),
    )
    return Printed(source, inputs, outputs, bool(reductions))


def map_job(f: Printed, shape: Shape) -> Job:
    models, rows, columns = shape
    if f.has_reductions:
        return _job("RowMapJob<Formula>", f, shape, 0, [], -(-models * rows // WARPS))
    quads = rows * -(-columns // 4)
    each = 4 if models * quads > 1024 * THREADS else 1
    blocks = models * -(-quads // (THREADS * each))
    return _job(f"MapJob<Formula, {each}>", f, shape, 0, [], blocks)


def row_sum_job(f: Printed, shape: Shape, a: View, b: View | None) -> Job:
    factors = [arguments.array(a), arguments.number(1) if b is None else arguments.array(b)]
    ctype = f"RowSumJob<Formula, {factors[0].ctype}, {factors[1].ctype}>"
    blocks = shape[0] * -(-shape[2] // 32)
    return _job(ctype, f, shape, a.shape[1], factors, blocks, shared_bytes=WARPS * 32 * 4)


class Factor(NamedTuple):
    """One side of a product: a matrix with aligned rows, which run along the sum or across it."""

    view: View
    k_contiguous: bool

    @property
    def depth(self) -> int:
        return self.view.shape[2 if self.k_contiguous else 1]


def product_job(
    f: Printed, shape: Shape, a: Factor, b: Factor, precision: str, processors: int, room: int
) -> Job:
    item, layout = ITEM_BYTES[a.view.ctype], (a.k_contiguous, b.k_contiguous)
    tile = tiles.choose(shape, a.depth * item, processors, whole_rows=f.has_reductions)
    tile = tiles.fitted(tile, a.depth, item, layout, room)
    factors = [
        Argument("", struct.pack("Qqq", view.address, *view.strides[:2]), (view,))
        for view in (a.view, b.view)
    ]
    tiling = f"Tile<{', '.join(map(str, tile))}>, {int(layout[0])}, {int(layout[1])}"
    ctype = f"ProductJob<Formula, {precision.capitalize()}, {tiling}>"
    shared_bytes = tile.shared_bytes(a.depth, item, layout)
    return _job(ctype, f, shape, a.depth, factors, tile.blocks(shape), shared_bytes)


def add_rows_job(values: View, index: View, out: View) -> Job:
    parts = [arguments.array(view) for view in (values, index, out)]
    source = f"using Job = AddRowsJob<{', '.join(part.ctype for part in parts)}>;"
    data = struct.pack("4i", *out.shape, values.shape[1]) + b"".join(part.data for part in parts)
    warps = out.shape[0] * out.shape[1] * -(-out.shape[2] // 4)
    return Job(source, data, -(-warps // WARPS), 0, [values, index], [out])


def batch_rows_job(plan: View, rows: View, present: View, batch_size: int) -> Job:
    batches = plan.shape[0] * plan.shape[1]
    data = struct.pack("QQQii", plan.address, rows.address, present.address, batches, batch_size)
    blocks = -(-batches * batch_size // THREADS)
    return Job("using Job = BatchRowsJob;", data, blocks, 0, [plan], [rows, present])


def _job(
    ctype: str,
    f: Printed,
    shape: Shape,
    depth: int,
    factors: Sequence[Argument],
    blocks: int,
    shared_bytes: int = 0,
) -> Job:
    """The structs all begin with an `Extent`, go on with their factors and end with the formula."""
    parts = *factors, *f.inputs, *f.outputs
    data = struct.pack("4i", *shape, depth) + b"".join(part.data for part in parts)
    reads = [view for part in (*factors, *f.inputs) for view in part.views]
    writes = [view for part in f.outputs for view in part.views]
    return Job(f"{f.source}using Job = {ctype};", data, blocks, shared_bytes, reads, writes)

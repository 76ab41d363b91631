"""Jobs: pieces of GPU work, each an instance of a struct in kernels/ with its arguments."""

import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

from hebelnet.backends.cuda import arguments
from hebelnet.backends.cuda.arguments import Argument, View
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


def printed(listing: Listing, results: Sequence[Any], out: Sequence[View]) -> Printed:
    inputs = listing.inputs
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

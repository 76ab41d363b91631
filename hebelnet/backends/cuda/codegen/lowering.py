"""From an op to its job."""

from typing import Any

import numpy as np

from hebelnet.backends.cuda.codegen import arguments, jobs, sparse
from hebelnet.backends.cuda.codegen.epilogue import Epilogue, epilogue
from hebelnet.backends.cuda.codegen.fused import fused_job
from hebelnet.backends.cuda.codegen.products import product_job
from hebelnet.backends.cuda.schedule.jobs import Job
from hebelnet.backends.cuda.schedule.products import Products
from hebelnet.backends.op_list import Op
from hebelnet.backends.trace import copying


def job_of(op: Op, products: Products) -> Job:
    view, shape = products.memory.view, op.shape
    match op.kind:
        case "map":
            job = jobs.map_job(_epilogue(op, products), shape)
        case "product":
            job = product_job(op, _epilogue(op, products), products)
        case "reduction":
            operands = map(view, op.operands)
            job = jobs.reduction_job(_epilogue(op, products), shape, op.slices, *operands)
        case "add_slices":
            job = jobs.add_slices_job(_epilogue(op, products), shape, view(op.operands[0]))
        case "gather":
            # A copy does no arithmetic, so ints pass through it as floats with the same bits.
            ends = op.operands[0], op.outputs[0]
            table, out = (view(x.view(np.float32) if x.dtype == np.int32 else x) for x in ends)
            rows = arguments.gathered(table, view(op.operands[1]))
            job = jobs.map_job(epilogue(copying(shape), [rows], [arguments.output(out)]), shape)
        case "fused":
            job = fused_job(op.tile, products)
        case "scatter":
            job = jobs.scatter_job(*map(view, (*op.operands, *op.outputs)))
        case "sparse_product":
            *a, b = map(view, op.operands)
            index = [] if op.rows is None else [view(op.rows)]
            job = sparse.product_job(_epilogue(op, products), shape, a, b, skips_empty=bool(index))
            job = job._replace(reads=[*job.reads, *index], whole=[*job.whole, *index])
        case "pack":
            *source, present = map(view, op.operands)
            job = sparse.pack_job(source, present, list(map(view, op.outputs)))
        case "transpose":
            numbers, *arrays, keys = map(view, op.outputs)
            job = sparse.transpose_job(list(map(view, op.operands)), numbers, arrays, keys)
        case "batch_rows":
            plan, chosen, present = map(view, (*op.operands, *op.outputs))
            job = jobs.batch_rows_job(plan, chosen, present, shape[1] // plan.shape[1])
    return job._replace(op=op)


def _epilogue(op: Op, products: Products) -> Epilogue:
    view = products.memory.view
    streaming = {id(x) for x in op.outputs if products.streams(op)}

    def picked(x: Any, argument: Any) -> Any:
        return arguments.in_rows(argument, view(op.rows)) if op.is_indexed(x) else argument

    outputs = [picked(x, arguments.output(view(x), id(x) in streaming)) for x in op.outputs]
    if not op.formula:
        return epilogue(copying(op.shape), [None], outputs)
    inputs = [picked(x, arguments.formula_input(x, view, id(x) in streaming)) for x in op.inputs]
    return epilogue(op.formula, inputs, outputs)

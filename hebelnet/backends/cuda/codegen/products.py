"""The job of a matrix product."""

import struct

from hebelnet.backends.cuda.codegen import arguments, jobs
from hebelnet.backends.cuda.codegen.arguments import Argument
from hebelnet.backends.cuda.codegen.epilogue import Epilogue
from hebelnet.backends.cuda.schedule.card import Card
from hebelnet.backends.cuda.schedule.jobs import THREADS, Job
from hebelnet.backends.cuda.schedule.products import Products
from hebelnet.backends.cuda.schedule.tiles import COMMON_TILES, PANEL_BYTES, Tile
from hebelnet.backends.cuda.schedule.views import ITEM_BYTES, Operand, View
from hebelnet.backends.op_list import Op

TMA_BYTES = 48 << 10  # a block that loads less does not repay the TMA's slower start


def product_job(op: Op, f: Epilogue, products: Products) -> Job:
    (a, b), shape, k_bytes = products.operands(op), op.shape, products.k_bytes(op)
    gpu, precision = products.gpu, products.precision

    def tiled(tile: Tile, tma: bool = False) -> Job:
        if tma:
            loader = "TmaLoader"
            fields = [_boxed(a, tile.rows, tile, gpu), _boxed(b, tile.columns, tile, gpu)]
        else:
            loader, fields = "CpAsyncLoader", [_strided(a.view), _strided(b.view)]
        fields[0] = fields[0]._replace(whole=not a.k_contiguous)
        options = [
            f"{'Wgmma' if tile.wgmma else 'MmaSync'}<{precision.capitalize()}>",
            loader,
            f"Tile<{', '.join(str(int(n)) for n in tile[:-1])}>",
            *(f"Layout<{x.k_contiguous:d}, {arguments.strides(x.view).ctype}>" for x in (a, b)),
            op.slices,
        ]
        fields.append(arguments.extent(shape, a.k))
        return jobs.with_epilogue("ProductJob", options, fields, f, shape)._replace(
            blocks=tile.blocks(shape),
            shared_bytes=tile.shared_bytes(),
            strip=tile.rows,
            operands=(a.view, b.view),
            cluster=tile.split_k,
            microseconds=tile.microseconds(k_bytes, precision),
            in_place=f.in_place,
            registers=len(f.in_place) * tile.rows * tile.columns // tile.split_k // THREADS,
        )

    best = op.tile
    is_common = any(best is tile for tile in COMMON_TILES)  # its code must not vary with its size
    tma = gpu.is_hopper and best.block_bytes(k_bytes) > TMA_BYTES and not is_common
    job, deeper = tiled(best, tma), best.fitted(k_bytes, gpu.most_shared_bytes)
    if job.blocks <= gpu.processors and best.split_k == 1 and deeper != best and not is_common:
        job = job._replace(alone=lambda: tiled(deeper, tma))  # a multiprocessor for each block
    # The resident engine has all of a sum under way at once, and there cp.async is quicker.
    return job._replace(tilings=lambda room: map(tiled, products.tiles(op, room)))


def _strided(view: View) -> Argument:
    data = struct.pack("Q", view.address) + arguments.strides(view).data
    return Argument("Operand", data, (view,), whole=True)


def _boxed(operand: Operand, outer: int, tile: Tile, gpu: Card) -> Argument:
    view, item = operand.view, ITEM_BYTES[operand.view.ctype]
    if not view.strides[0]:
        view = view._replace(shape=(1, *view.shape[1:]))
    tile_k = tile.k_tile_bytes // item
    lines, width = (outer, tile_k) if operand.k_contiguous else (tile_k, outer)
    tensor_map = gpu.tensor_map(view, lines, min(width, PANEL_BYTES // item))
    data = struct.pack("128s64s", tensor_map, arguments.strides(view).data)
    return Argument("Operand", data, (operand.view,), whole=True)

"""Jobs with a matrix product."""

import struct
from typing import TYPE_CHECKING, NamedTuple

from hebelnet.backends.cuda import jobs, tiles
from hebelnet.backends.cuda.arguments import ITEM_BYTES, Argument, View
from hebelnet.backends.cuda.printing import Printed
from hebelnet.backends.lazy import Shape

if TYPE_CHECKING:
    from hebelnet.backends.cuda.gpu import Gpu

PANEL_BYTES = 128  # see kernels/slabs.cuh
ENGINE_DEPTH_BYTES = 512  # a shorter sum does not repay the time the copy engine takes to start


class Factor(NamedTuple):
    """One side of a product: a matrix with aligned rows, which run along the sum or across it."""

    view: View
    k_contiguous: bool

    @property
    def depth(self) -> int:
        return self.view.shape[2 if self.k_contiguous else 1]


def as_factor(view: View) -> Factor | None:
    """For a view of shape (models, outer, k), if its layout will do."""
    for own, k_contiguous in (view, True), (view.transposed(), False):
        apart = own.shape[1] == 1 or own.strides[1] >= own.shape[2]
        if apart and own.strides[0] >= 0 and own.has_aligned_rows(16 // ITEM_BYTES[own.ctype]):
            return Factor(own, k_contiguous)
    return None


def product_job(
    f: Printed, shape: Shape, a: Factor, b: Factor, precision: str, gpu: "Gpu"
) -> jobs.Job:
    depth_bytes = a.depth * ITEM_BYTES[a.view.ctype]
    tile = tiles.choose(shape, depth_bytes, gpu.processors, whole_rows=f.has_reductions)
    tile = tiles.fitted(tile, depth_bytes, gpu.shared_bytes)
    if gpu.has_copy_engine and depth_bytes > ENGINE_DEPTH_BYTES:
        copy = "ByEngine"
        fields = [_boxed(a, tile.rows, tile, gpu), _boxed(b, tile.columns, tile, gpu)]
    else:
        copy, fields = "ByThreads", [_strided(a.view), _strided(b.view)]
    tiling = f"Tile<{', '.join(map(str, tile))}>, {int(a.k_contiguous)}, {int(b.k_contiguous)}"
    return jobs.with_formula(
        f"ProductJob<Formula, {precision.capitalize()}, {copy}, {tiling}>",
        [*fields, jobs.extent(shape, a.depth)],
        f,
        tile.blocks(shape),
        tile.shared_bytes(depth_bytes),
    )


def _strided(view: View) -> Argument:
    return Argument("Factor", struct.pack("Qqq", view.address, *view.strides[:2]), (view,))


def _boxed(factor: Factor, outer: int, tile: tiles.Tile, gpu: "Gpu") -> Argument:
    view, item = factor.view, ITEM_BYTES[factor.view.ctype]
    if not view.strides[0]:
        view = view._replace(shape=(1, *view.shape[1:]))
    depth = tile.slab_bytes // item
    lines, width = (outer, depth) if factor.k_contiguous else (depth, outer)
    tensor_map = gpu.tensor_map(view, lines, min(width, PANEL_BYTES // item))
    return Argument("Factor", struct.pack("128si60x", tensor_map, view.shape[0] - 1), (view,))

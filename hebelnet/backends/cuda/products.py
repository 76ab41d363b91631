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
# With a shorter sum, a smaller tile does not repay the time that the copy engine takes to start.
ENGINE_DEPTH_BYTES, ENGINE_AREA = 512, 64 * 32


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
    groups = gpu.is_hopper and precision == "bf16"
    usable = [
        tile
        for tile in tiles.usable(depth_bytes, gpu.shared_bytes, groups, gpu.has_clusters)
        if tile.columns >= shape[2] or not f.has_reductions
    ]

    def cut(tile: tiles.Tile) -> jobs.Job:
        slabs = tile.slabs(depth_bytes)
        area = tile.rows * tile.columns
        if gpu.is_hopper and (slabs * tile.slab_bytes > ENGINE_DEPTH_BYTES or area > ENGINE_AREA):
            copy = "ByEngine"
            fields = [_boxed(a, tile.rows, tile, gpu), _boxed(b, tile.columns, tile, gpu)]
        else:
            copy, fields = "ByThreads", [_strided(a.view), _strided(b.view)]
        fields[0] = fields[0]._replace(whole=not a.k_contiguous)
        multiplier = "ByGroups" if tile.by_groups else f"ByWarps<{precision.capitalize()}>"
        layout = f"Tile<{', '.join(map(str, tile[:-1]))}>, {a.k_contiguous:d}, {b.k_contiguous:d}"
        ctype = f"ProductJob<Formula, {multiplier}, {copy}, {layout}>"
        return jobs.with_formula(ctype, [*fields, jobs.extent(shape, a.depth)], f, shape)._replace(
            blocks=tile.blocks(shape),
            shared_bytes=tile.shared_bytes(depth_bytes),
            strip=tile.rows,
            factors=(a.view, b.view),
            cluster=tile.split,
            microseconds=tile.microseconds(depth_bytes),
        )

    job = cut(tiles.choose(usable, shape, depth_bytes, gpu.processors))
    return job._replace(cuts=lambda: map(cut, usable))


def _strided(view: View) -> Argument:
    data = struct.pack("Qqqq", view.address, view.step_stride, *view.strides[:2])
    return Argument("Factor", data, (view,), whole=True)


def _boxed(factor: Factor, outer: int, tile: tiles.Tile, gpu: "Gpu") -> Argument:
    view, item = factor.view, ITEM_BYTES[factor.view.ctype]
    if not view.strides[0]:
        view = view._replace(shape=(1, *view.shape[1:]))
    depth = tile.slab_bytes // item
    lines, width = (outer, depth) if factor.k_contiguous else (depth, outer)
    tensor_map = gpu.tensor_map(view, lines, min(width, PANEL_BYTES // item))
    data = struct.pack("128sii56x", tensor_map, view.steps - 1, view.shape[0] - 1)
    return Argument("Factor", data, (view,), whole=True)

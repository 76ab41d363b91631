"""How a product is cut into blocks. The choice follows from shapes alone, so runs repeat."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from hebelnet.backends.lazy import Shape

WARPS = 8
BARRIER_BYTES = 1024
SPLITS = 2, 4, 8


class Tile(NamedTuple):
    """A block's part of the result. The warps not used down and across split the sum."""

    rows: int
    columns: int
    warps_down: int
    warps_across: int
    slab_bytes: int  # how far along the sum one stage of shared memory goes
    stages: int
    split: int = 1  # the blocks, a cluster, that share the sum
    by_groups: bool = False  # see kernels/multipliers.cuh

    def blocks(self, shape: Shape) -> int:
        return shape[0] * -(-shape[1] // self.rows) * -(-shape[2] // self.columns) * self.split

    def slabs(self, depth_bytes: int) -> int:
        return -(-depth_bytes // (self.slab_bytes * self.split))

    def microseconds(self, depth_bytes: int) -> float:
        """What a block takes: to start, to load and multiply, and to apply a formula.

        The rates are a rough fit to timings of every tile on an H100.
        """
        area, edge = self.rows * self.columns, self.rows + self.columns
        slabs = self.slabs(depth_bytes)
        work = edge / 450 if self.by_groups else edge / 700 + area / 14_000
        each_slab = 0.06 + self.slab_bytes / 256 * work
        meeting = 0.7 + self._sum_bytes() / 60_000 if self.split > 1 else 0
        return 0.4 + slabs * each_slab + meeting + area / self.split / 4000

    def shared_bytes(self, depth_bytes: int) -> int:
        """As laid out in kernels/product.cuh."""
        slabs = min(self.stages, self.slabs(depth_bytes))
        factors = slabs * (self.rows + self.columns) * self.slab_bytes
        return BARRIER_BYTES + max(factors, self._sum_bytes())

    def _sum_bytes(self) -> int:
        parts = WARPS // (self.warps_down * self.warps_across)
        return 4 * parts * self.rows * (self.columns + 8)


WARP_TILES = (
    Tile(16, 16, 1, 1, 512, 4),
    Tile(16, 32, 1, 2, 512, 4),
    Tile(16, 64, 1, 4, 512, 2),
    Tile(32, 32, 2, 1, 256, 5),
    Tile(64, 32, 2, 1, 256, 4),
    Tile(32, 64, 1, 2, 256, 4),
    Tile(16, 128, 1, 4, 256, 2),
    Tile(64, 64, 2, 2, 256, 3),
    Tile(128, 64, 4, 2, 128, 4),
    Tile(128, 128, 2, 4, 128, 3),
)
GROUP_TILES = (
    Tile(64, 32, 4, 1, 256, 4, by_groups=True),
    Tile(64, 64, 4, 1, 256, 3, by_groups=True),
    Tile(128, 32, 8, 1, 128, 5, by_groups=True),
    Tile(128, 64, 8, 1, 128, 4, by_groups=True),
    Tile(64, 128, 4, 2, 128, 4, by_groups=True),
    Tile(128, 128, 8, 1, 128, 3, by_groups=True),
)
WIDEST = max(tile.columns for tile in WARP_TILES)


def usable(depth_bytes: int, room: int, groups: bool, clusters: bool) -> Iterator[Tile]:
    """The tiles for a sum of that length, each within `room` bytes of shared memory."""
    for whole in WARP_TILES + GROUP_TILES * groups:
        for split in (1, *SPLITS * clusters):
            tile = whole._replace(split=split)
            while tile.stages > 2 and tile.shared_bytes(depth_bytes) > room:
                tile = tile._replace(stages=tile.stages - 1)
            if split == 1 or depth_bytes > tile.slab_bytes * (split - 1):
                yield tile


def choose(tiles: Iterable[Tile], shape: Shape, depth_bytes: int, processors: int) -> Tile:
    """The tile with which the busiest multiprocessor is done first.

    Large tiles load each factor fewer times, and small ones keep more multiprocessors at work.
    """

    def cost(tile: Tile) -> float:
        rounds = -(-tile.blocks(shape) // processors)
        # The largest tile's long last stage is hidden only if other blocks follow it.
        idle = tile.rows * tile.columns > 128 * 64 and rounds < 3
        return rounds * tile.microseconds(depth_bytes) * (1.3 if idle else 1)

    return min(tiles, key=cost)

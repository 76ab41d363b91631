"""How a product is cut into blocks. The choice follows from shapes alone, so runs repeat."""

from typing import NamedTuple

from hebelnet.backends.lazy import Shape

WARPS = 8
BARRIER_BYTES = 1024


class Tile(NamedTuple):
    """A block's part of the result. The warps not used down and across split the sum."""

    rows: int
    columns: int
    warps_down: int
    warps_across: int
    slab_bytes: int  # how far along the sum one stage of shared memory goes
    stages: int

    def blocks(self, shape: Shape) -> int:
        return shape[0] * -(-shape[1] // self.rows) * -(-shape[2] // self.columns)

    def microseconds(self, depth_bytes: int) -> float:
        """What a block takes: to start, to load and multiply, and to apply a formula.

        The rates are a rough fit to timings of every tile on an H100. Only their ratios matter.
        """
        area, edge = self.rows * self.columns, self.rows + self.columns
        return (
            0.2
            + max(depth_bytes, self.slab_bytes) / 256 * (0.06 + edge / 700 + area / 14_000)
            + area / 3000
        )

    def shared_bytes(self, depth_bytes: int) -> int:
        """As laid out in kernels/product.cuh."""
        slabs = min(self.stages, -(-depth_bytes // self.slab_bytes))
        parts = WARPS // (self.warps_down * self.warps_across)
        factors = slabs * (self.rows + self.columns) * self.slab_bytes
        return BARRIER_BYTES + max(factors, 4 * parts * self.rows * (self.columns + 8))


TILES = (
    Tile(16, 16, 1, 1, 256, 8),
    Tile(16, 32, 1, 2, 256, 6),
    Tile(32, 32, 2, 1, 256, 5),
    Tile(64, 32, 2, 1, 256, 4),
    Tile(32, 64, 1, 2, 256, 4),
    Tile(16, 128, 1, 4, 256, 2),
    Tile(64, 64, 2, 2, 256, 3),
    Tile(128, 128, 2, 4, 128, 3),
)
WIDEST = max(tile.columns for tile in TILES)


def choose(shape: Shape, depth_bytes: int, processors: int, whole_rows: bool) -> Tile:
    """The tile with which the busiest multiprocessor is done first.

    Large tiles load each factor fewer times, and small ones keep more multiprocessors at work.
    """

    def cost(tile: Tile) -> float:
        rounds = -(-tile.blocks(shape) // processors)
        # The largest tile's long last stage is hidden only if other blocks follow it.
        idle = tile.rows * tile.columns > 64 * 64 and rounds < 3
        return rounds * tile.microseconds(depth_bytes) * (1.5 if idle else 1)

    return min((t for t in TILES if t.columns >= shape[2] or not whole_rows), key=cost)


def fitted(tile: Tile, depth_bytes: int, room: int) -> Tile:
    """With fewer stages, if a block would need more shared memory than `room`."""
    while tile.stages > 2 and tile.shared_bytes(depth_bytes) > room:
        tile = tile._replace(stages=tile.stages - 1)
    return tile

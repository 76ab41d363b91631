"""How a product is cut into blocks. The choice follows from shapes alone, so runs repeat."""

from typing import NamedTuple

from hebelnet.backends.lazy import Shape

WARPS = 8
BLOCK_COST = 12_000  # the latency of starting a block, as the bytes it could load in that time
ELEMENT_COST = 12  # the same for applying a formula to one element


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

    def shared_bytes(self, depth: int, item: int, k_contiguous: tuple[bool, bool]) -> int:
        """As laid out by `Factor` and `Tile` in kernels/product.cuh."""
        stage = sum(
            outer * (self.slab_bytes + 16) if contiguous else (outer + 8) * self.slab_bytes
            for outer, contiguous in zip((self.rows, self.columns), k_contiguous, strict=True)
        )
        slabs = min(self.stages, -(-depth * item // self.slab_bytes))
        parts = WARPS // (self.warps_down * self.warps_across)
        return max(slabs * stage, 4 * parts * self.rows * (self.columns + 8))


TILES = (
    Tile(16, 16, 1, 1, 256, 8),
    Tile(16, 32, 1, 2, 256, 6),
    Tile(32, 32, 2, 1, 256, 5),
    Tile(32, 64, 1, 2, 256, 4),
    Tile(64, 32, 2, 1, 256, 4),
    Tile(16, 128, 1, 4, 256, 2),
    Tile(64, 64, 2, 2, 256, 3),
    Tile(128, 128, 2, 4, 128, 3),
)
WIDEST = max(tile.columns for tile in TILES)


def choose(shape: Shape, depth_bytes: int, processors: int, whole_rows: bool) -> Tile:
    """The tile with which the busiest multiprocessor loads least.

    Large tiles load each factor fewer times, and small ones keep more multiprocessors at work.
    """

    def cost(tile: Tile) -> int:
        loads = (tile.rows + tile.columns) * max(depth_bytes, tile.slab_bytes)
        each = BLOCK_COST + loads + ELEMENT_COST * tile.rows * tile.columns
        return -(-tile.blocks(shape) // processors) * each

    return min((t for t in TILES if t.columns >= shape[2] or not whole_rows), key=cost)


def fitted(tile: Tile, depth: int, item: int, k_contiguous: tuple[bool, bool], room: int) -> Tile:
    """With fewer stages, where the card's shared memory has no room for two such blocks."""
    while tile.stages > 2 and tile.shared_bytes(depth, item, k_contiguous) > room:
        tile = tile._replace(stages=tile.stages - 1)
    return tile

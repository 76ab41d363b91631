"""How a product is cut into blocks. The choice follows from shapes alone, so runs repeat."""

import functools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from hebelnet.backends.lazy import Shape

WARPS = 8
PANEL_BYTES = 128  # see kernels/loaders.cuh
BARRIER_BYTES = 1024
SPLIT_KS = 2, 4, 8
MAX_STAGES = 8
OVERLAP = 0.73  # what a further block costs a multiprocessor, since two hide each other's waits
# How much of a tile is multiplied in a microsecond, for a k-tile of 256 bytes.
MMA_SYNC_AREA = {"bf16": 18_000, "tf32": 10_000, "fp32": 4_000}
WGMMA_AREA = {"bf16": math.inf, "tf32": 40_000}


class Tile(NamedTuple):
    """A block's part of the result. The warps not used down and across split the sum."""

    rows: int
    columns: int
    warps_down: int
    warps_across: int
    k_tile_bytes: int  # how far along the sum one stage of shared memory goes
    stages: int = 2
    split_k: int = 1  # the blocks, a cluster, that share the sum
    transposed: bool = False  # for this and the next, see kernels/mma.cuh
    wgmma: bool = False

    def __str__(self) -> str:
        instruction = "wgmma" if self.wgmma else "mma.sync"
        split = f", split_k {self.split_k}" * (self.split_k > 1)
        return f"{instruction} {self.rows}x{self.columns}{split}"

    def blocks(self, shape: Shape) -> int:
        return shape[0] * -(-shape[1] // self.rows) * -(-shape[2] // self.columns) * self.split_k

    def k_tiles(self, k_bytes: int) -> int:
        return -(-k_bytes // (self.k_tile_bytes * self.split_k))

    def block_bytes(self, k_bytes: int) -> int:
        return self.k_tiles(k_bytes) * (self.rows + self.columns) * self.k_tile_bytes

    def microseconds(self, k_bytes: int, precision: str) -> float:
        """What a block takes: to start, to load and multiply, to meet, and to apply a formula.

        The rates are a least-squares fit to timings of the tiles on an H100, but for that of wgmma
        in tf32, which is an estimate.
        """
        area, edge = self.rows * self.columns, self.rows + self.columns
        multiplying = area / (WGMMA_AREA if self.wgmma else MMA_SYNC_AREA)[precision]
        each_k_tile = 0.035 + self.k_tile_bytes / 256 * (edge / 330 + multiplying)
        meeting = 0.6 + self._sum_bytes() / 26_000 if self.split_k > 1 else 0
        return 0.55 + self.k_tiles(k_bytes) * each_k_tile + meeting + area / self.split_k / 4000

    def shared_bytes(self) -> int:
        """As laid out in kernels/product.cuh."""
        operands = self.stages * (self.rows + self.columns) * self.k_tile_bytes
        return BARRIER_BYTES + max(operands, self._sum_bytes())

    @functools.lru_cache(4096)  # noqa: B019
    def fitted(self, k_bytes: int, room: int) -> "Tile":
        """With k-tiles no longer than the sum needs, and as many stages as it can use."""
        k_tile = self.k_tile_bytes
        while k_tile >= 2 * max(k_bytes, 128, 32 * self._parts()):
            k_tile //= 2
        tile = self._replace(k_tile_bytes=k_tile)
        most = (room - BARRIER_BYTES) // ((self.rows + self.columns) * k_tile)
        return tile._replace(stages=min(tile.k_tiles(k_bytes), MAX_STAGES, max(2, most)))

    def _parts(self) -> int:
        return WARPS // (self.warps_down * self.warps_across)

    def _sum_bytes(self) -> int:
        return 4 * self._parts() * self.rows * (self.columns + 8)


MMA_SYNC_TILES = (
    Tile(16, 16, 1, 1, 512),
    Tile(16, 32, 1, 2, 512),
    Tile(16, 64, 1, 4, 512),
    Tile(32, 32, 2, 1, 256),
    Tile(64, 32, 2, 1, 256),
    Tile(32, 64, 1, 2, 256),
    Tile(16, 128, 1, 4, 256),
    Tile(64, 64, 2, 2, 256),
    Tile(128, 64, 4, 2, 128),
    Tile(128, 128, 2, 4, 128),
)
WGMMA_TILES = (
    Tile(64, 32, 4, 1, 256, wgmma=True),
    Tile(64, 64, 4, 1, 256, wgmma=True),
    Tile(128, 32, 8, 1, 128, wgmma=True),
    Tile(128, 64, 8, 1, 128, wgmma=True),
    Tile(64, 128, 4, 2, 128, wgmma=True),
    Tile(128, 128, 8, 1, 128, wgmma=True),
)
TRANSPOSED_TILES = tuple(
    t._replace(rows=t.columns, columns=t.rows, transposed=True) for t in WGMMA_TILES
)
COMMON_TILES = Tile(32, 32, 2, 1, 256, 6), Tile(16, 128, 1, 4, 256, 3)  # never `fitted`
WIDEST = max(tile.columns for tile in MMA_SYNC_TILES)


def for_wgmma(precision: str, a_k_contiguous: bool, b_k_contiguous: bool) -> Sequence[Tile]:
    """In tf32, the operand that wgmma reads from shared memory must run along the sum."""
    if precision == "bf16" or (precision == "tf32" and b_k_contiguous):
        return WGMMA_TILES
    return TRANSPOSED_TILES if precision == "tf32" and a_k_contiguous else ()


def usable(k_bytes: int, room: int, more: Sequence[Tile], clusters: bool) -> Iterator[Tile]:
    """The tiles for a sum of that length, each within `room` bytes of shared memory."""
    for whole in (*MMA_SYNC_TILES, *more):
        for split_k in (1, *SPLIT_KS * clusters):
            if split_k == 1 or k_bytes > whole.k_tile_bytes * (split_k - 1):
                yield whole._replace(split_k=split_k).fitted(k_bytes, room)


def choose(
    tiles: Iterable[Tile], shape: Shape, k_bytes: int, precision: str, processors: int
) -> Tile:
    """The tile with which the busiest multiprocessor is done first.

    Large tiles load each operand fewer times, and small ones keep more multiprocessors at work.
    """

    return min(tiles, key=lambda tile: microseconds(tile, shape, k_bytes, precision, processors))


def microseconds(tile: Tile, shape: Shape, k_bytes: int, precision: str, processors: int) -> float:
    # Large clusters do not pack evenly into the card's groups of multiprocessors.
    usable = processors * 10 // 11 if tile.split_k > 2 else processors
    rounds = -(-tile.blocks(shape) // usable)
    return (1 + OVERLAP * (rounds - 1)) * tile.microseconds(k_bytes, precision)

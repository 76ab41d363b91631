"""The GPU's passes over an op list. They settle how each product is done."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hebelnet.backends import passes
from hebelnet.backends.cuda.schedule import tiles
from hebelnet.backends.cuda.schedule.card import Card
from hebelnet.backends.cuda.schedule.memory import BF16, Memory
from hebelnet.backends.cuda.schedule.tiles import Tile
from hebelnet.backends.cuda.schedule.views import ITEM_BYTES, Operand, View
from hebelnet.backends.lazy import Array
from hebelnet.backends.op_list import Op
from hebelnet.backends.trace import copying

# From here on, cuBLAS's faster product gains more than the trip of z through memory loses.
CUBLAS_K, CUBLAS_ELEMENTS = 768, 1 << 20
HOPPER_CUBLAS_K = 2048  # where our products use wgmma
LONGEST_FOR_HIDING = 4096  # beside a longer sum, an update takes little of the time
LONG_SUM, BROAD = 8192, 192
CUBLAS = "cuBLAS"  # in place of a tile
# Transposing an operand pays for a result of at least so many rows and columns.
TRANSPOSING_ROWS, TRANSPOSING_COLUMNS = 128, 512
SHORT_SUM_BYTES = 512
COMMON_TILE_MICROSECONDS = 80  # what a product may lose to it


@dataclass
class Products:
    gpu: Card
    memory: Memory
    precision: str
    has_mma: bool
    state_bytes: int = 0  # of the weights and all else that lasts from step to step

    def fuse(self, ops: Sequence[Op]) -> list[Op]:
        """Make maps the epilogues of products and reductions, and store the results of the rest."""
        return passes.allocate(passes.fuse(ops, self._can_fuse), self._dtype, self.memory.padded)

    def convert_operands(self, ops: Sequence[Op]) -> list[Op]:
        """Copy each operand whose type or layout the tensor cores cannot take."""
        ctype, dtype = ("bf16", BF16) if self.precision == "bf16" else ("float", np.float32)
        result: list[Op] = []

        def copied(side: Array, k_contiguous: bool) -> Array:
            values = side if k_contiguous else side.mT
            copy = self.memory.padded(values.shape, dtype)
            result.append(Op("map", (), (copy,), copying(values.shape), (values,)))
            return copy if k_contiguous else copy.mT

        def usable(side: Array) -> Array:
            view = self._view(side)
            fits = view.ctype == ctype and _as_operand(view) and side.dtype in (np.float32, BF16)
            was_column = side.strides[1] == side.strides[2]  # its copy stays one, to be fused
            k_contiguous = side.shape[2] == 1 if was_column else view.strides[1] != 1
            return side if fits else copied(side, k_contiguous)

        for op in ops:
            if op.kind == "product":
                a, b = op.operands
                op = op._replace(operands=(usable(a), usable(b.mT).mT))
                if self._gains_by_transposing(op):
                    op = op._replace(operands=(copied(a, k_contiguous=True), op.operands[1]))
            result.append(op)
        return result

    def choose_tiles(self, ops: Sequence[Op], common: bool = False) -> list[Op]:
        """With `common`, products of all sizes take the same few where that costs little."""
        choose = self._common_tile if common else self.tile
        return [op._replace(tile=choose(op)) if op.kind == "product" else op for op in ops]

    def operands(self, op: Op) -> tuple[Operand, Operand]:
        """A product's, once they have been converted."""
        a, b = (_as_operand(self._view(x)) for x in (op.operands[0], op.operands[1].mT))
        assert a
        assert b
        return a, b

    def tiles(self, op: Op, room: int) -> list[Tile]:
        """Those that can do a product within `room` bytes of shared memory."""
        (a, b), gpu = self.operands(op), self.gpu
        wgmma = tiles.for_wgmma(self.precision, a.k_contiguous, b.k_contiguous)
        clusters = gpu.has_clusters and op.slices == 1
        found = tiles.usable(self.k_bytes(op), room, wgmma if gpu.is_hopper else (), clusters)
        needed = _columns_in_a_tile(op)
        return [tile for tile in found if tile.columns >= needed]

    def k_bytes(self, op: Op) -> int:
        """The length of a slice of its sum."""
        return -(-int(op.operands[0].shape[2]) // op.slices) * (
            2 if self.precision == "bf16" else 4
        )

    def streams(self, op: Op) -> bool:
        """Whether it updates weights that would only push more useful data out of the cache."""
        whole = op.kind not in ("map", "sparse_product")
        return whole and op.in_place and self.state_bytes > self.gpu.cache_bytes

    def tile(self, op: Op) -> Tile | str:
        if not op.formula and self._suits_cublas(op):
            return CUBLAS
        choices, k_bytes = self.tiles(op, self.gpu.shared_bytes), self.k_bytes(op)
        if k_bytes <= SHORT_SUM_BYTES and not (op.formula and op.formula.has_reductions):
            # The time is then mostly the epilogue's, and smaller tiles load its inputs earlier.
            most = (64 if self.streams(op) else 128) * 64
            choices = [tile for tile in choices if tile.rows * tile.columns <= most]
        return tiles.choose(choices, op.shape, k_bytes, self.precision, self.gpu.processors)

    def _common_tile(self, op: Op) -> Tile | str:
        if not isinstance(best := self.tile(op), Tile):
            return best
        common = next(tile for tile in tiles.COMMON_TILES if tile.columns >= _columns_in_a_tile(op))
        work = op.shape, self.k_bytes(op), self.precision, self.gpu.processors
        lost = tiles.microseconds(common, *work) - tiles.microseconds(best, *work)
        return common if lost <= COMMON_TILE_MICROSECONDS else best

    def _view(self, x: Array) -> View:
        return self.memory.view(x).as_bf16() if self.precision == "bf16" else self.memory.view(x)

    def _can_fuse(self, producer: Op, op: Op) -> bool:
        # An update is bound by memory, and in our own kernel hides behind other blocks' products.
        hidden = op.in_place and self.precision == "bf16" and self.gpu.is_hopper
        hidden = hidden and producer.operands[0].shape[2] <= LONGEST_FOR_HIDING
        if self._suits_cublas(producer) and not hidden:
            return False
        has_whole_rows = producer.kind == "product" and op.shape[2] <= tiles.WIDEST
        if op.formula and op.formula.has_reductions and not has_whole_rows:
            return False
        # Other blocks would still be reading an operand while this one overwrites it.
        sides = [self.memory.view(x) for x in producer.operands if op.in_place]
        return not any(self.memory.view(x).overlaps(side) for x in op.outputs for side in sides)

    def _suits_cublas(self, op: Op) -> bool:
        least = HOPPER_CUBLAS_K if self.gpu.is_hopper else CUBLAS_K
        large = op.operands[0].shape[2] >= least and op.shape[1] * op.shape[2] >= CUBLAS_ELEMENTS
        # In fp32 our kernel, on the tensor cores, is about as fast as cuBLAS is without them.
        large = large or (self.precision == "tf32" and _is_long_and_broad(op))
        suits = large and self.precision != "fp32" and op.slices == 1
        return op.kind == "product" and (not self.has_mma or suits)

    def _dtype(self, producer: Op, op: Op) -> Any:
        """cuBLAS stores a wide product in low precision if the map's results are in it anyway."""
        rounded = any(x.dtype == BF16 for x in op.outputs) and producer.shape[2] > tiles.WIDEST
        return BF16 if rounded and self._suits_cublas(producer) else np.float32

    def _gains_by_transposing(self, op: Op) -> bool:
        """In tf32, wgmma needs an operand that runs along the sum. In a gradient neither does."""
        large = op.shape[1] >= TRANSPOSING_ROWS and op.shape[2] >= TRANSPOSING_COLUMNS
        slow = self.precision == "tf32" and self.gpu.is_hopper
        slow = slow and not _is_long_and_broad(op)
        return large and slow and not any(x.k_contiguous for x in self.operands(op))


def _is_long_and_broad(op: Op) -> bool:
    """Such as a large batch's gradient, for which our kernel has no wgmma in tf32."""
    return bool(op.operands[0].shape[2] >= LONG_SUM and min(op.shape[1:]) >= BROAD)


def _as_operand(view: View) -> Operand | None:
    """For a view of shape (models, outer, k), if its layout will do."""
    for matrix, k_contiguous in (view, True), (view.transposed(), False):
        apart = matrix.shape[1] == 1 or matrix.strides[1] >= matrix.shape[2]
        aligned = matrix.reads_in_chunks(16 // ITEM_BYTES[matrix.ctype])
        if apart and matrix.strides[0] >= 0 and aligned:
            return Operand(matrix, k_contiguous)
    return None


def _columns_in_a_tile(op: Op) -> int:
    """At least: an epilogue that reduces a row needs all of it."""
    return op.shape[2] if op.formula and op.formula.has_reductions else 0

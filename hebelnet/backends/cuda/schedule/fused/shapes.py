"""The sizes of things in a fully fused kernel, as kernels/fused.cuh lays them out."""

import itertools
import math
from typing import Any

from hebelnet.backends.cuda.schedule.fused.dataflow import Step, Value
from hebelnet.backends.cuda.schedule.products import Products
from hebelnet.backends.cuda.schedule.tiles import PANEL_BYTES, WARPS
from hebelnet.backends.op_list import Op

WARP_ROWS = 16
TILE_ROWS = WARPS * WARP_ROWS
ALIGNMENT = 1024  # of swizzled panels that wgmma reads


def aligned(size: int, multiple: int = ALIGNMENT) -> int:
    return -(-size // multiple) * multiple


class Shapes:
    def __init__(self, products: Products) -> None:
        self.products = products
        self.item_bytes = 2 if products.precision == "bf16" else 4
        self.panel = PANEL_BYTES // self.item_bytes  # in columns
        self.has_wgmma = products.gpu.is_hopper and products.precision == "bf16"

    def padded(self, width: int) -> int:
        """Whole panels, or a power of two below that."""
        if width > self.panel:
            return -(-width // self.panel) * self.panel
        return max(16, 1 << (width - 1).bit_length())

    def chunk(self, op: Op) -> int:
        """The columns that a warp computes at a time. Reductions over a row need them all."""
        whole = self.padded(op.shape[2])
        return whole if op.formula and op.formula.has_reductions else min(whole, self.panel)

    def k(self, op: Op) -> int:
        return self.padded(op.operands[0].shape[2]) if op.kind == "product" else 0

    def uses_wgmma(self, op: Op) -> bool:
        return self.has_wgmma and min(self.k(op), self.chunk(op)) >= 32

    def sum_uses_wgmma(self, total: Op) -> bool:
        return self._suits_wgmma(total, self.warps(total))

    def prefetch_pitch(self, width: int) -> int:
        """In floats. With an odd multiple of 8, a fragment's rows fall in different banks."""
        return 1 if width == 1 else 4 if width <= 4 else (-(-width // 8) | 1) * 8

    def weights_key(self, op: Op) -> Any:
        """The same for a layer's forward and backward products."""
        return self.products.operands(op)[1].view[:4]

    def weights_bytes(self, op: Op) -> int:
        return self.k(op) * self.padded(op.shape[2]) * self.item_bytes

    def chunk_bytes(self, op: Op) -> int:
        return self.k(op) * self.chunk(op) * self.item_bytes

    def is_stored_by_rows(self, value: Value, step: Step) -> bool:
        """A thread has only 4 bytes of a bf16 row, so those go to memory by way of a tile."""
        whole_rows = value.view.ctype == "bf16" and not step.op.in_place
        return value.is_stored and whole_rows and value.view.reads_in_chunks(8)

    def private_words(self, value: Value) -> int:
        if value.width == 1:
            return 2
        if value.only_tested:
            return -(-value.width // self.panel)
        return self.padded(value.width) // (4 if value.view.ctype == "bf16" else 2)

    def working_registers(self, op: Op) -> int:
        """Of each thread, for an op's operand and a chunk of its result."""
        return self.k(op) * self.item_bytes // 8 + self.chunk(op) // 2

    def warps(self, total: Op) -> tuple[int, int]:
        """How many share the result of a sum over the batch, down and across."""
        down, across = self._pieces(total)
        ways = [
            (a, b)
            for a, b in itertools.product((1, 2, 4, 8), repeat=2)
            if a * b <= WARPS and down % a == across % b == 0
        ]

        def rank(way: tuple[int, int]) -> tuple[int, ...]:
            return (
                -math.prod(way),
                not self._suits_wgmma(total, way),
                down // way[0] + across // way[1],
            )

        return min(ways, key=rank)

    def sum_registers(self, total: Op) -> int:
        pieces = math.prod(self._pieces(total)) // math.prod(self.warps(total))
        return pieces * (8 if total.kind == "product" else 2)

    def _suits_wgmma(self, total: Op, warps: tuple[int, int]) -> bool:
        """It needs a whole warpgroup down the result, and comes in three widths."""
        return self.has_wgmma and warps[0] >= 4 and self._pieces(total)[1] // warps[1] in (2, 4, 8)

    def _pieces(self, total: Op) -> tuple[int, int]:
        return self.padded(total.shape[1]) // 16, self.padded(total.shape[2]) // 16

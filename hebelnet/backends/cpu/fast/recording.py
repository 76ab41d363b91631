"""Recorded op lists, and the choice between NumPy and compiled kernels for them."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hebelnet.backends.cpu.fast import target, ufuncs
from hebelnet.backends.cpu.fast.ufuncs import Call
from hebelnet.backends.interface import step_rows
from hebelnet.backends.lazy import Array
from hebelnet.backends.op_list import Op

LARGE_MAP, LARGE_PRODUCT = 1 << 14, 1 << 20  # elements and terms that repay loading the compiler


class Block(NamedTuple):
    """Ops to run for so many steps. Before each, the next rows of each table go to its slot."""

    ops: Sequence[Op]
    steps: int = 1
    tables: Sequence[tuple[Array, Array]] = ()  # (slot, table)


def is_large(op: Op) -> bool:
    if op.kind == "product":
        return bool(math.prod(op.shape) * op.operands[0].shape[2] >= LARGE_PRODUCT)
    return op.kind in ("map", "sparse_product") and math.prod(op.shape) >= LARGE_MAP


def as_numpy_calls(blocks: Sequence[Block]) -> Call:
    calls: list[Call] = []
    for ops, steps, tables in blocks:
        step = [call for op in ops for call in ufuncs.calls(op)]
        for i in range(steps):
            for slot, table in tables:
                calls.append(functools.partial(np.copyto, slot, *step_rows([table], steps, i)))
            calls += step

    def run() -> None:
        for call in calls:
            call()

    return run


def repays_compiling(blocks: Sequence[Block]) -> bool:
    """Once the compiler is loaded for a large op, it pays for the small ones too."""
    copiable = all(slot.itemsize == 4 and slot.size for b in blocks for slot, _ in b.tables)
    return copiable and target.is_enabled() and any(is_large(op) for b in blocks for op in b.ops)

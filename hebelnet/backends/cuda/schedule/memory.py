"""The layout of this back end's arrays: padded rows, bf16 storage and bf16 copies."""

import math
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from hebelnet.backends.cuda.schedule.card import Card
from hebelnet.backends.cuda.schedule.views import View
from hebelnet.backends.lazy import Array, Shape
from hebelnet.core.errors import InputError

BF16 = np.uint16  # Only our kernels read such arrays, so their bits are all that CuPy must know.
# Rows start at multiples of 16 bytes, as products need, and long ones at the cache's 128.
SHORT_ROW_MULTIPLE, LONG_ROW_MULTIPLE, LONG_ROW = 8, 64, 256
SMALL_BYTES = 1 << 23
_CTYPES = {np.dtype(np.float32): "float", np.dtype(np.int32): "int", np.dtype(BF16): "bf16"}


class Memory:
    def __init__(self, gpu: Card) -> None:
        self.gpu = gpu
        self.with_bf16_copy: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()
        self.padded_arrays: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()
        self.tables: dict[int, tuple[int, int]] = {}  # by owner: steps, and the stride between them

    @contextmanager
    def stepping(self, tables: Sequence[Array], steps: int) -> Iterator[None]:
        """In this context, views of these tables' first rows move on through them step by step."""
        for view in map(self.view, tables):
            self.tables[id(view.owner)] = steps, view.shape[1] // steps * view.strides[1]
        try:
            yield
        finally:
            self.tables.clear()

    def padded(self, shape: Shape, dtype: Any = np.float32, bf16_copy: bool = False) -> Array:
        """Every job keeps a `bf16_copy` up to date. It lies behind the floats."""
        multiple = LONG_ROW_MULTIPLE if shape[-1] >= LONG_ROW else SHORT_ROW_MULTIPLE
        if shape[-1] <= 4 and np.dtype(dtype).itemsize == 4 and not bf16_copy:
            multiple = 4
        whole = *shape[:-1], -(-shape[-1] // multiple) * multiple
        size = math.prod(whole)
        owner = self.gpu.empty((size + size // 2 * bf16_copy,), dtype)
        if bf16_copy:
            self.with_bf16_copy[id(owner)] = owner
        x = owner[:size].reshape(whole)[..., : shape[-1]]
        self.padded_arrays[id(x)] = x
        return x

    def is_small_and_padded(self, x: Array) -> bool:
        """Whether x is all that `padded` made, has no bf16, and is cheap to pad on the host."""
        is_plain = x.dtype == np.float32 and id(x.base) not in self.with_bf16_copy
        return is_plain and id(x) in self.padded_arrays and x.base.nbytes <= SMALL_BYTES

    def view(self, x: Array) -> View:
        if x.ndim != 3:
            raise InputError(f"ops take arrays of shape (models, rows, columns), not {x.shape}")
        if x.dtype not in _CTYPES:
            x = x.astype(np.float32)
        owner, address, bf16_copy = x if x.base is None else x.base, self.gpu.address(x), 0
        start = self.gpu.address(owner)
        if id(owner) in self.with_bf16_copy:
            bf16_copy = start + owner.nbytes // 3 * 2 + (address - start) // 2
        strides = tuple(s // x.itemsize * (n > 1) for n, s in zip(x.shape, x.strides, strict=True))
        room, moves = start + owner.nbytes - address, self.tables.get(id(owner), (1, 0))
        return View(address, x.shape, strides, _CTYPES[x.dtype], owner, bf16_copy, room, *moves)


def with_padding(x: Array) -> Array:
    """The contiguous array that x lies in; see `Memory.is_small_and_padded`."""
    return x.base.reshape(*x.shape[:-1], -1)

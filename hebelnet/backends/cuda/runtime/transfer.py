"""Copying to the GPU while it works."""

import itertools
from typing import Any

import cupy
import numpy as np

from hebelnet.backends.lazy import Array

BUFFER_FLOATS = 1 << 20


class Sender:
    """Two pinned buffers take turns: the host fills one while the other crosses the bus.

    Copies go on a stream of their own, beside the training.
    """

    def __init__(self, device: Any) -> None:
        self.device = device
        with device:
            self.stream = cupy.cuda.Stream(non_blocking=True)
            pinned = [cupy.cuda.alloc_pinned_memory(4 * BUFFER_FLOATS) for _ in range(2)]
            buffers = [np.frombuffer(memory, np.float32, BUFFER_FLOATS) for memory in pinned]
            events = [cupy.cuda.Event(disable_timing=True) for _ in buffers]
        self.turns = itertools.cycle(zip(buffers, events, strict=True))

    def send(self, out: Array, values: Array) -> None:
        """`out` is contiguous, of float32 or int32."""
        with self.device:
            if isinstance(values, cupy.ndarray):
                out[...] = cupy.asarray(values)
                cupy.cuda.get_current_stream().synchronize()
                return
            flat = values.reshape(-1)
            for start in range(0, flat.size, BUFFER_FLOATS):
                piece = flat[start : start + BUFFER_FLOATS]
                buffer, crossed = next(self.turns)
                crossed.synchronize()
                buffer.view(out.dtype)[: piece.size] = piece
                to = out.data + 4 * start
                to.copy_from_host_async(buffer.ctypes.data, 4 * piece.size, self.stream)
                crossed.record(self.stream)

    def wait(self) -> None:
        self.stream.synchronize()

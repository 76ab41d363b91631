"""A job's arguments: for each, a type from kernels/arrays.cuh and the bytes that fill it."""

import re
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from hebelnet.backends.cuda.schedule.views import View
from hebelnet.backends.lazy import Array, ColumnIndex, Noise, Shape
from hebelnet.backends.op_list import Intermediate


class Argument(NamedTuple):
    ctype: str
    data: bytes
    views: tuple[View, ...] = ()
    by_row: bool = False  # whether it differs from row to row
    whole: bool = False  # whether a row of the result may read any of its rows


def array(view: View, streaming: bool = False) -> Argument:
    """`streaming` says that it would only push more useful things out of the cache."""
    layout = strides(view)
    ctype = f"Array<{view.ctype}, {_access(view, streaming)}, {layout.ctype}>"
    data = struct.pack("Q", view.address) + layout.data
    return Argument(ctype, data, (view,), by_row=view.strides[1] != 0)


def strides(view: View) -> Argument:
    numbers = ", ".join(map(str, (view.step_stride, *view.strides)))
    model, row, column = view.strides
    data = struct.pack(
        "qii", model % 2**36 + (view.step_stride * (view.steps > 1) << 36), row, column
    )
    return Argument(f"KnownStrides<{numbers}>", data)


def extent(shape: Shape, k: int = 0) -> Argument:
    numbers = ", ".join(map(str, (*shape, k)))
    return Argument(f"KnownExtent<{numbers}>", struct.pack("4i", *shape, k))


def for_any_size(source: str) -> str:
    """The same code, but reading its sizes from its arguments."""
    return re.sub(r"Known(Strides|Extent)<[^>]*>", r"\1", source)


def output(view: View, streaming: bool = False) -> Argument:
    plain = array(view, streaming)
    if not view.bf16_copy:
        return plain
    return Argument(
        f"WithBf16Copy<{plain.ctype}>", plain.data + struct.pack("Q", view.bf16_copy), (view,)
    )


def formula_input(
    x: Any, view: Callable[[Array], View], streaming: bool = False
) -> Argument | None:
    """For one of an op's `inputs`; None for the result of the op's own product or reduction."""
    match x:
        case Intermediate():
            return None
        case Noise(key, stream, shape):
            return noise(array(view(key)), stream, shape[2])
        case ColumnIndex():
            return column_index()
        case float():
            return number(x)
    return array(view(x), streaming)


def number(value: float) -> Argument:
    return Argument("Number", np.array([value, 0], np.float32).tobytes())


def noise(keys: Argument, stream: int, width: int) -> Argument:
    data = keys.data + struct.pack("II", stream, width)
    return Argument(f"Noise<{keys.ctype}>", data, keys.views, by_row=True)


def column_index() -> Argument:
    return Argument("ColumnIndex", bytes(8))


def gathered(source: View, index: View) -> Argument:
    return in_rows(array(source), index)._replace(views=(source, index))


def in_rows(rows: Argument, index: View) -> Argument:
    """Those that the index names, to read or to write. Its `views` leave the index out."""
    numbers = array(index)
    ctype = f"Gathered<{rows.ctype}, {numbers.ctype}>"
    return Argument(ctype, rows.data + numbers.data, rows.views, by_row=True, whole=True)


def _access(view: View, streaming: bool) -> str:
    if view.strides[2] == 0:
        return "PER_ROW" if view.strides[1] else "PER_MODEL"
    if not view.reads_in_chunks(4):
        return "STRIDED"
    return "STREAMING" if streaming and view.ctype == "float" else "ALIGNED"

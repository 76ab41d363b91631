"""Arrow's many column types, as the few that its compute functions take."""

import uuid
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

PANDAS_INDEX = "__index_level_"  # how a frame's unnamed index is called in Arrow and Parquet


def plain(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """The column without views, runs or extension types, and with durations as seconds."""
    kind, types = column.type, pa.types
    if types.is_floating(kind) or types.is_integer(kind) or types.is_string(kind):
        return column
    if types.is_duration(kind):
        counts = column.cast(pa.duration("us"), safe=False).cast(pa.int64())
        return pc.divide(counts.cast(pa.float64(), safe=False), 1e6)
    if "pandas.interval" in str(kind):  # as `cut` makes them
        return _texts([b and f"{b['left']} to {b['right']}" for b in column.to_pylist()])
    if isinstance(kind, pa.BaseExtensionType):
        return _from_extension(column)
    if types.is_run_end_encoded(kind):
        return plain(pc.run_end_decode(column))
    if types.is_string_view(kind):
        return column.cast(pa.large_string())
    if types.is_dictionary(kind) and types.is_string_view(kind.value_type):
        return column.cast(pa.dictionary(kind.index_type, pa.large_string()))
    kind = kind.value_type if types.is_dictionary(kind) else kind
    if kind in (pa.binary(), pa.large_binary(), pa.binary_view()) or types.is_fixed_size_binary(
        kind
    ):
        return _texts([None if cell is None else _as_text(cell) for cell in column.to_pylist()])
    return column


def as_python(cells: pa.Array | pa.ChunkedArray) -> list[Any]:
    """`to_pylist`, but with times to the microsecond: for nanoseconds, Arrow needs pandas."""
    kind = cells.type.value_type if pa.types.is_dictionary(cells.type) else cells.type
    if pa.types.is_timestamp(kind):
        cells = cells.cast(kind).cast(pa.timestamp("us", kind.tz), safe=False)
    elif pa.types.is_time64(kind):
        cells = cells.cast(kind).cast(pa.time64("us"), safe=False)
    return list(cells.to_pylist())


def unmarked(text: pa.Array, markers: Sequence[str]) -> pa.Array:
    """Null where a cell holds one of the user's markers of a missing value."""
    if not markers:
        return text
    marked = pc.is_in(pc.utf8_trim_whitespace(text), pa.array(markers, pa.string()))
    return pc.if_else(marked, None, text)


def stacked(chunks: Sequence[pa.Array], kind: pa.DataType) -> pa.Array:
    """The arrays end to end, as one of that type.

    A call of Arrow costs as much as thousands of cells, so a wide table must not take one for each
    column.
    """
    if len({chunk.type for chunk in chunks}) != 1:
        return pa.chunked_array([c.cast(kind, safe=False) for c in chunks], kind).combine_chunks()
    if pa.types.is_dictionary(chunks[0].type) or kind == pa.large_string():
        return pa.chunked_array(chunks).cast(kind).combine_chunks()
    return pa.concat_arrays(chunks).cast(kind, safe=False)


def _from_extension(column: pa.ChunkedArray) -> pa.ChunkedArray:
    name = column.type.extension_name
    if name == "pandas.period":
        periods = column.to_pandas()
        return _texts([None if period != period else str(period) for period in periods])
    stored = pa.chunked_array([c.storage for c in column.chunks], column.type.storage_type)
    if name == "arrow.uuid":
        return _texts([cell and str(uuid.UUID(bytes=cell)) for cell in stored.to_pylist()])
    return stored.cast(pa.bool_()) if name == "arrow.bool8" else plain(stored)


def _as_text(cell: bytes) -> str:
    """Bytes that are no UTF-8, such as a hash, still tell one category from another."""
    return cell.decode(errors="backslashreplace")


def _texts(cells: list[str | None]) -> pa.ChunkedArray:
    return pa.chunked_array([cells], pa.string())

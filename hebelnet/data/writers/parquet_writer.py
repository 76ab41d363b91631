"""Writing columns as a Parquet file."""

from collections.abc import Iterable
from contextlib import ExitStack
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq


def write_parquet(file: BinaryIO, blocks: Iterable[dict[str, np.ndarray]]) -> None:
    """Each block is a row group. Texts are kept as they are, since Parquet has no formulas."""
    with ExitStack() as closing:
        writer = None
        for columns in blocks:
            table = pa.table({name: _column(values) for name, values in columns.items()})
            writer = writer or closing.enter_context(pq.ParquetWriter(file, table.schema))
            writer.write_table(table)


def _column(values: np.ndarray | pa.Array) -> pa.Array:
    """Objects become text, so that the type does not depend on what one block happens to hold."""
    if isinstance(values, pa.Array):
        return values
    if values.dtype != object:
        return pa.array(values)
    return pa.array([None if value is None else str(value) for value in values], pa.string())

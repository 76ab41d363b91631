"""A sheet of an Excel or OpenDocument workbook, as a table."""

import datetime
import logging
import re
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from hebelnet.core.errors import InputError, SettingError, counted, listing
from hebelnet.data.readers.arrow_types import plain
from hebelnet.data.readers.files import blaming
from hebelnet.data.readers.numerals import NO_NUMBER
from hebelnet.data.readers.read_options import ReadOptions, setting
from hebelnet.data.readers.source import InMemorySource, unique_names

MOST_UNPACKED_BYTES, MOST_CELLS = 1 << 30, 50_000_000  # a sheet is held in memory whole
MOST_TITLE_ROWS = 20
log = logging.getLogger("hebelnet")
Row = tuple[int, list[Any]]  # with its number in the sheet


class WorkbookSource(InMemorySource):
    """Empty rows and columns are left out, and so are the rows above the header."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__()
        self.name, self.options = str(path), options
        with blaming(path, "a workbook"):
            _require_within_limits(path)
            with CalamineWorkbook.from_path(path) as book:
                sheet = book.get_sheet_by_name(_sheet_name(book, options.sheet, path))
                numbered = enumerate(sheet.to_python(), 1 + (sheet.start or (0, 0))[0])
        rows = [(n, row) for n, row in numbered if any(map(_is_filled, row))]
        header, rows = self._header(rows)
        if not rows:
            raise InputError(f"the sheet {sheet.name!r} of {path} has no rows")
        self._numbers = [number for number, _ in rows]
        columns = zip(header, zip(*(row for _, row in rows), strict=True), strict=True)
        kept = [(name, cells) for name, cells in columns if any(map(_is_filled, (name, *cells)))]
        names = [str(i) if options.header == 0 else _text(name) for i, (name, _) in enumerate(kept)]
        self.names = unique_names(names, self.name)
        self.cells = pa.table([_column(cells) for _, cells in kept], names=self.names)
        self.refuse_totals(self.cells.to_batches()[-1])
        if gaps := self._numbers[-1] - self._numbers[0] + 1 - len(rows):
            log.info("%s: left out %s with only empty cells", path, counted(gaps, "row"))

    def place(self, row: int) -> str:
        return f"row {self._numbers[row]}"

    def _header(self, rows: list[Row]) -> tuple[list[Any], list[Row]]:
        if not rows or self.options.header == 0:
            return [""] * len(rows[0][1] if rows else ()), rows
        if line := self.options.header:
            at = next((i for i, (number, _) in enumerate(rows) if number == line), None)
            if at is None:
                raise SettingError(
                    f"header is {line}, but that row of {self.name} is empty", "header"
                )
            return rows[at][1], rows[at + 1 :]
        if (at := _header_place(rows[: 2 * MOST_TITLE_ROWS])) is None:
            raise InputError(
                f"cannot tell which row of {self.name} holds the columns' names; give it, or 0 "
                f"for none, as {setting('header')}"
            )
        self.hint = (
            f"; row {rows[at][0]} was taken for the header, which {setting('header')} changes"
        )
        return rows[at][1], rows[at + 1 :]


def _header_place(rows: list[Row]) -> int | None:
    """A header is over half full, and has words above the columns of numbers and dates.

    A title can look like that too. It gives way to such a row that is fuller or follows a gap.
    """
    filled = [sum(map(_is_filled, row)) for _, row in rows]
    columns = enumerate(zip(*(row for _, row in rows[len(rows) // 2 :]), strict=True))
    typed = [
        i for i, cells in columns if 2 * sum(not isinstance(c, str) for c in cells) > len(cells)
    ]
    at, data_rows = None, 0
    for i, (number, row) in enumerate(rows[:MOST_TITLE_ROWS]):
        if 2 * filled[i] <= max(filled):
            continue
        words = [isinstance(c, str) and c.strip().lower() not in ("", "?", *NO_NUMBER) for c in row]
        if not any(words) or 2 * sum(words[j] for j in typed) < len(typed):
            data_rows += filled[i] > 2
        elif at is None:
            at = i if data_rows < 2 else None
        elif data_rows < 2:
            after_gap, gain = number > rows[i - 1][0] + 1, filled[i] - filled[at]
            if (after_gap or gain > 0) if typed else (after_gap and gain > 0):
                at = i
            elif not typed and gain > 1:  # in a table of words alone, it may as well be data
                return None
    return at


def _require_within_limits(path: Path) -> None:
    """By what the file declares. One stray cell far out would make a sheet of billions."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        if (size := sum(part.file_size for part in archive.infolist())) > MOST_UNPACKED_BYTES:
            raise InputError(
                f"{path} unpacks to {size:,} bytes, over the limit of 1 GB; save it as CSV"
            )
        for name in (name for name in archive.namelist() if "worksheets/" in name):
            with archive.open(name) as part:
                end = re.search(rb'dimension ref="\w+:([A-Z]+)(\d+)"', part.read(4096))
            columns = sum((c - 64) * 26**i for i, c in enumerate(end[1][::-1])) if end else 0
            if end and columns * int(end[2]) > MOST_CELLS:
                raise InputError(
                    f"a sheet of {path} reaches to the cell {(end[1] + end[2]).decode()}, over the "
                    f"limit of {MOST_CELLS:,} cells; clear the far ones, or save it as CSV"
                )


def _sheet_name(book: CalamineWorkbook, given: str | None, path: Path) -> str:
    if given is not None:
        names = book.sheet_names
        if not (found := [n for n in names if n.strip().casefold() == given.strip().casefold()]):
            raise SettingError(f"{path} has no sheet {given!r}, only {listing(names, 12)}", "sheet")
        return found[0]
    usual = SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible
    names = [s.name for s in book.sheets_metadata if (s.typ, s.visible) == usual]
    if len(names) > 1:
        names = [name for name in names if book.get_sheet_by_name(name).start] or names[:1]
    if len(names) != 1:
        raise InputError(
            f"{path} has the sheets {listing(names, 12)}; name one as {setting('sheet')}"
        )
    return names[0]


def _is_filled(cell: Any) -> bool:
    return not isinstance(cell, str) or bool(cell.strip())


def _column(cells: Sequence[Any]) -> pa.Array:
    """In the type that all its cells have, or else as the text that a CSV file would hold."""
    values = [cell if _is_filled(cell) else None for cell in cells]
    kinds = {type(value) for value in values if value is not None}
    if kinds and kinds <= {int, float}:
        whole = all(value is None or (value % 1 == 0 and abs(value) < 2**53) for value in values)
        return pa.array(values, pa.float64()).cast(pa.int64() if whole else pa.float64())
    if kinds and kinds <= {datetime.date, datetime.datetime}:  # a midnight comes as a date
        return pa.array(np.array(values, "datetime64[us]"), from_pandas=True)
    if kinds in ({bool}, {datetime.timedelta}):
        return plain(pa.chunked_array([values])).combine_chunks()
    return pa.array([None if value is None else _text(value) for value in values], pa.string())


def _text(cell: Any) -> str:
    """A workbook holds whole numbers as floats."""
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)

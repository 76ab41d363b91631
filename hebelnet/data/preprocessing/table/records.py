"""The fast path for a few records: their values are read in Python, with no Arrow table between.

It takes only values whose meaning is plain. For anything else it gives up, and the caller reads the
records as a table, which also raises all errors.
"""

import math
import re
from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime, timedelta
from typing import Any

import numpy as np

from hebelnet.core.errors import InputError
from hebelnet.core.spelling import clean_text
from hebelnet.data.preprocessing.table.columns import Columns
from hebelnet.data.preprocessing.warning_counts import EMPTY, UNSEEN, Counts
from hebelnet.data.provider import FLOAT32_MAX
from hebelnet.data.tables import dates
from hebelnet.data.tables.categories import Categories
from hebelnet.data.tables.cells import numeric_markers
from hebelnet.data.tables.zones import NO_ZONE

MAX_RECORDS = 128  # about where Arrow becomes the faster
MAX_KEY_SETS = 64
EXACT = 2**53  # float64 holds every whole number below this
EPOCH, MICROSECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)
ISO = re.compile(
    r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,6})?)?(Z|[-+]\d\d:[0-5]\d)?)?", re.ASCII
)
INTEGERS, FLOATS, BOOLEANS = (int, np.int64), (float, np.float64), (bool, np.bool_)


class _NotPlain(Exception):
    """A value that is left to the table path."""


class RecordReader:
    """Gives for records what `Columns.read` gives for the same rows as a frame, bit for bit."""

    def __init__(self, columns: Columns) -> None:
        self.columns = columns
        self.markers, self.marked_numbers = set(columns.missing), numeric_markers(columns.missing)
        self._keys: dict[tuple[Any, ...], dict[str, Any]] = {}

    def read(
        self, records: Sequence[Mapping[Any, Any]], counts: Counts
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
        """What `Columns.read` gives, or None if the records need the table path."""
        if len(records) > MAX_RECORDS or self.columns.ids or self.columns.words:
            return None
        try:
            return *self._read(records, counts), np.empty((len(records), 0), object)
        except (_NotPlain, InputError):
            counts.clear()
            return None

    def _read(
        self, records: Sequence[Mapping[Any, Any]], counts: Counts
    ) -> tuple[np.ndarray, np.ndarray]:
        columns, keys = self.columns, self._keys_of(records)
        rows: list[list[float]] = []
        for name, kind in columns.types.items():
            if kind == "number":
                rows.append([self._number(record[keys[name]]) for record in records])
            elif kind == "date":
                days = [self._days(record[keys[name]], name) for record in records]
                rows += dates.date_features(np.array(days)).tolist()
        numbers = np.array(rows, float).reshape(len(rows), len(records)).T
        columns.count_unusual(numbers, counts)
        codes = []
        for name, categories in columns.categories.items():
            for record in records:
                code, missing = self._code(categories, record[keys[name]])
                codes.append(code)
                if missing or not code:
                    event = EMPTY if missing else UNSEEN, name
                    counts[event] = counts.get(event, 0) + 1
        return numbers, np.array(codes, np.int32).reshape(-1, len(records)).T

    def _keys_of(self, records: Sequence[Mapping[Any, Any]]) -> dict[str, Any]:
        """Each input's key, matched as a frame's columns are. All records must be of one form."""
        given = tuple(first := records[0])
        if (keys := self._keys.get(given)) is None:
            table = self.columns.table({key: [] for key in given})
            by_name = dict(zip(table.columns, given, strict=True))
            keys = {name: by_name[found] for name, found in self.columns.find(table).items()}
            if len(self._keys) < MAX_KEY_SETS:
                self._keys[given] = keys
        if len(records) > 1:
            if any(record.keys() != first.keys() for record in records):
                raise _NotPlain
            for key in keys.values():  # a column of mixed types is read as text
                values = [record[key] for record in records]
                types = {type(v) for v in values if not _is_missing(v)}
                if len(types) > 1 and types != {int, float}:
                    raise _NotPlain
        return keys

    def _number(self, value: Any) -> float:
        kind = type(value)
        if (
            kind in FLOATS
            or kind is np.float32
            or kind in BOOLEANS
            or (kind in INTEGERS and -EXACT < value < EXACT)
        ):
            number = float(value)
        elif value is None:
            return math.nan
        else:
            raise _NotPlain
        if abs(number) > FLOAT32_MAX:
            raise _NotPlain
        return math.nan if number != number or number in self.marked_numbers else number

    def _days(self, value: Any, name: str) -> float:
        if _is_missing(value):
            return math.nan
        if type(value) is str and ISO.fullmatch(value) and value not in self.markers:
            try:
                value = datetime.fromisoformat(value)
            except ValueError:
                raise _NotPlain from None
        elif type(value) is date:
            value = datetime(value.year, value.month, value.day)
        elif not isinstance(value, datetime) or getattr(value, "nanosecond", False):
            raise _NotPlain
        if (zone := self.columns.zones.get(name)) and (zone == NO_ZONE) != (value.tzinfo is None):
            raise _NotPlain
        moment = datetime.combine(value.date(), value.time(), value.tzinfo or UTC)
        if abs(microseconds := (moment - EPOCH) // MICROSECOND) >= EXACT:
            raise _NotPlain
        return microseconds / 1e6 / dates.DAY

    def _code(self, categories: Categories, value: Any) -> tuple[int, bool]:
        """The value's code, and whether it is missing."""
        kind, numeric = type(value), False
        if kind is str and value.isprintable():
            text = value
        elif kind in BOOLEANS:
            text = "true" if value else "false"
        elif _is_missing(value):
            text = ""
        elif (kind in INTEGERS or kind in FLOATS) and -EXACT < value < EXACT and not value % 1:
            text, numeric = str(int(value)), True
        else:
            raise _NotPlain
        cleaned = None if text.strip() in self.markers else clean_text(text)
        codes = categories.matching(cleaned, numeric)
        if len(codes) > 1:
            raise _NotPlain
        return codes[0] if codes else 0, cleaned is None


def _is_missing(value: Any) -> bool:
    return value is None or (type(value) is float and value != value)

"""A column of ids, which may take millions of values, and the codes that stand for them."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hebelnet.core.errors import InputError
from hebelnet.data.readers.numerals import matches
from hebelnet.data.tables.table import Table

MAX_IDS = 2**24 - 1  # codes travel as float32
MAX_BYTES = 128
WHOLE = r"(0|-?[1-9]\d{0,17})(\.0+)?"
SCIENTIFIC = r"-?\d(\.\d+)?[eE]\+\d+"
ROUNDED = "may have lost its last digits; store the ids as whole numbers or as text"


class Cells(NamedTuple):
    """Some rows' ids. Whole numbers are far quicker to look up than texts, so they stay apart."""

    is_number: np.ndarray
    is_text: np.ndarray
    numbers: np.ndarray
    texts: np.ndarray

    @classmethod
    def of(cls, table: Table, name: str) -> Self:
        kind = table.type(name)
        if pa.types.is_floating(kind):
            x = np.asarray(table.values(name))
            if (rounded := abs(x) > 2.0 ** (np.finfo(x.dtype).nmant + 1)).any():
                table.refuse(name, rounded, ROUNDED)
            if not table.markers and (x[given := ~np.isnan(x)] % 1 == 0).all():
                return cls(
                    given, np.zeros_like(given), x[given].astype(np.int64), np.empty(0, "S1")
                )
        if pa.types.is_signed_integer(kind) and not table.markers:
            values = table.values(name)
            numbers, given = np.asarray(values.drop_null(), np.int64), np.asarray(values.is_valid())
            if (abs(numbers) < 10**18).all():
                return cls(given, np.zeros_like(given), numbers, np.empty(0, "S1"))
        text = pc.utf8_trim_whitespace(table.text(name)).fill_null("")
        if (rounded := matches(text, SCIENTIFIC)).any():
            table.refuse(name, rounded, ROUNDED)
        lengths, is_number = np.asarray(pc.binary_length(text)), matches(text, WHOLE)
        if (too_long := lengths > MAX_BYTES).any():
            table.refuse(name, too_long, f"is too long for an id, with over {MAX_BYTES} bytes")
        digits = pc.replace_substring_regex(text.filter(is_number), r"\.0+$", "")
        is_text = (lengths > 0) & ~is_number
        texts = np.array(text.filter(is_text).cast(pa.large_binary()).to_pylist(), "S")
        return cls(is_number, is_text, np.asarray(digits.cast(pa.int64())), texts)


@dataclass
class Ids:
    """The ids of training, sorted. The `numbers` have the codes from 1 on, and the `texts` follow.

    Any other id, and a missing one, has the code 0.
    """

    numbers: np.ndarray
    texts: np.ndarray

    def __len__(self) -> int:
        return len(self.numbers) + len(self.texts)

    def codes(self, table: Table, name: str) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's code, and whether it is missing."""
        cells, codes = Cells.of(table, name), np.zeros(len(table), np.int32)
        codes[cells.is_number] = _codes(self.numbers, cells.numbers, 1)
        codes[cells.is_text] = _codes(self.texts, cells.texts, 1 + len(self.numbers))
        return codes, ~(cells.is_number | cells.is_text)

    def values(self) -> list[str]:
        """In the order of their codes."""
        return [*map(str, self.numbers.tolist()), *map(bytes.decode, self.texts.tolist())]

    def state(self) -> dict[str, Any]:
        texts = self.texts.view(np.uint8).reshape(-1, self.texts.itemsize)
        return {"numbers": self.numbers, "texts": texts}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls(state["numbers"], state["texts"].view(f"S{state['texts'].shape[1]}").ravel())


class IdCollector:
    """The different ids so far. Blocks are merged once they outweigh the rest, to sort seldom."""

    def __init__(self) -> None:
        self.parts = [Ids(np.empty(0, np.int64), np.empty(0, "S1"))]
        self.missing = 0

    def add(self, table: Table, name: str) -> None:
        cells = Cells.of(table, name)
        self.missing += len(table) - len(cells.numbers) - len(cells.texts)
        self.parts.append(Ids(cells.numbers, cells.texts))
        if sum(map(len, self.parts[1:])) > len(self.parts[0]):
            self.merged(name)

    def merged(self, name: str) -> Ids:
        each = zip(*((part.numbers, part.texts) for part in self.parts), strict=True)
        self.parts = [ids := Ids(*(_distinct(np.concatenate(arrays)) for arrays in each))]
        if len(ids) > MAX_IDS:
            raise InputError(
                f"column {name!r} has over {MAX_IDS:,} ids; give the rarest of them a common one"
            )
        return ids


def _distinct(x: np.ndarray) -> np.ndarray:
    x.sort(kind="stable" if x.dtype.kind == "S" else None)  # which uses the order of the first part
    return x.compress(np.append(True, x[1:] != x[:-1])[: len(x)])


def _codes(known: np.ndarray, wanted: np.ndarray, first: int) -> np.ndarray:
    if not (len(known) and len(wanted)):
        return np.zeros(len(wanted), int)
    if known.dtype.kind == "i" and known[-1] - known[0] + 1 == len(known):  # they are numbered
        return np.where((known[0] <= wanted) & (wanted <= known[-1]), wanted - known[0] + first, 0)
    # In the known ones' type, or NumPy would convert all of those.
    places = np.minimum(np.searchsorted(known, wanted.astype(known.dtype)), len(known) - 1)
    return np.where(known[places] == wanted, first + places, 0)

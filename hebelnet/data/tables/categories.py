"""A column of categories, and the codes that stand for them."""

import functools
import re
from collections import Counter
from dataclasses import dataclass
from decimal import Decimal
from typing import Self

import numpy as np

from hebelnet.core.errors import listing
from hebelnet.core.spelling import Spellings, fold_truth, loose_key, single_spaced, value_key
from hebelnet.data.provider import FLOAT32_MAX
from hebelnet.data.readers.numerals import NO_NUMBER
from hebelnet.data.readers.source import Source
from hebelnet.data.tables.table import Table
from hebelnet.data.tables.text import is_number

NUMBER = r"[-+]?\d*\.?\d+([eE][-+]?\d+)?"
WHOLE = re.compile(r"[-+]?\d+")
MAX_ONE_HOT = 12
MAX_CATEGORIES = 20_000


class CategoryCounts(Counter[str | None]):
    """How often each category occurs. To bound its memory, it forgets the rarest of very many."""

    pruned = False  # of values that had been seen more than once

    def add(self, table: Table, name: str) -> None:
        found, places = table.categories(name)
        for text, count in zip(found, np.bincount(places).tolist(), strict=True):
            self[text and fold_truth(text)] += count
        if len(self) > 10 * MAX_CATEGORIES:
            kept = dict(self.most_common(5 * MAX_CATEGORIES))
            self.pruned = self.pruned or min(kept.values()) > 1
            self.clear()
            self.update(kept)


@dataclass
class Categories:
    """The values of a column of categories, and their codes.

    `values[i]` has the code i + 1, and any other 0. None, a missing value, can be among them.
    `blanked` is a value such as "NA", which pandas would have turned into a missing one.
    """

    values: list[str | None]
    embedded: bool
    blanked: str | None

    @classmethod
    def fitted(cls, source: Source, name: str, counts: CategoryCounts) -> Self:
        embedded = len(counts) > MAX_ONE_HOT
        # Those seen once share code 0, so that training also learns what to do with a new one.
        common = [v for v, count in counts.most_common(MAX_CATEGORIES) if count > embedded]
        if counts.pruned or sum(count > 1 for count in counts.values()) > MAX_CATEGORIES:
            source.warn_once(
                f"column {name!r} has too many categories: only the {MAX_CATEGORIES:,} commonest "
                "can be told apart, and the others count as unknown"
            )
        texts = sorted(value for value in common if value is not None)
        warn_of_twins(source, name, texts)
        blanked = [text for text in texts if text in _PANDAS_BLANKS]
        values: list[str | None] = [None] * (None in common)
        return cls(
            [*values, *texts], embedded, blanked[0] if blanked and not source.from_pandas else None
        )

    def counts_by_code(self, counts: CategoryCounts) -> np.ndarray:
        known = [counts[value] for value in self.values]
        return np.array([counts.total() - sum(known), *known])

    def codes(self, table: Table, name: str) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's code, and whether it is missing."""
        found, places = table.categories(name)
        if self.blanked and table.source.from_pandas and table.column(name).null_count:
            table.refuse(
                name,
                np.asarray(table.column(name).is_null()),
                f"may have been {self.blanked!r}, a category that pandas reads as missing; read "
                'the file with keep_default_na=False, or write "" where a value is missing',
            )
        codes, numeric = [], is_number(table.type(name))
        for i, text in enumerate(found):
            alike = self.matching(text, numeric)
            if numeric and len(alike) > 1:
                texts = listing(self.values[code - 1] for code in alike)
                table.refuse(name, places == i, f"could be any of {texts}; read the column as text")
            codes.append(alike[0] if len(alike) == 1 else 0)
        missing = np.array([text is None for text in found], bool)
        return np.array(codes, np.int32)[places], missing[places]

    def matching(self, text: str | None, numeric: bool) -> list[int]:
        """The codes of the values that a clean text may stand for. `numeric`: it was a number."""
        if text is None:
            return [1] if self.values[:1] == [None] else []
        if numeric:  # 007 became 7 when the frame was read
            if codes := self._by_number.get(number := float(text)):
                return [code for code in codes if not _differ(text, self.values[code - 1] or "")]
            if number % 1 and (codes := self._by_single.get(_single(number))):
                return codes
        elif code := self._exactly.get(fold_truth(text)):
            return [code]
        if not (places := self._spellings.find(text)) and self._has_no_words:
            return self.matching(None, False) if text.lower() in NO_NUMBER else []
        return [place + 1 for place in places]

    @functools.cached_property
    def _exactly(self) -> dict[str | None, int]:
        return {value: code for code, value in enumerate(self.values, 1)}

    @functools.cached_property
    def _spellings(self) -> Spellings:
        return Spellings(self.values, [single_spaced, loose_key, value_key])

    @functools.cached_property
    def _has_no_words(self) -> bool:
        """Then NA cannot be a category that training happened not to see."""
        return all(re.fullmatch(NUMBER, value_key(value)) for value in filter(None, self.values))

    @functools.cached_property
    def _by_single(self) -> dict[float, list[int]]:
        return {_single(number): codes for number, codes in self._by_number.items()}

    @functools.cached_property
    def _by_number(self) -> dict[float, list[int]]:
        codes: dict[float, list[int]] = {}
        for value, code in self._exactly.items():
            if value and re.fullmatch(NUMBER, value):
                codes.setdefault(float(value), []).append(code)
        return codes


_PANDAS_BLANKS = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None")


def _differ(a: str, b: str) -> bool:
    """Whether they are two whole numbers, which float64 cannot tell apart beyond 2^53."""
    return bool(WHOLE.fullmatch(a) and WHOLE.fullmatch(b)) and Decimal(a) != Decimal(b)


def _single(number: float) -> float:
    """The number as float32 holds it, if it can."""
    return float(np.float32(number)) if abs(number) <= FLOAT32_MAX else number


def warn_of_twins(source: Source, name: str, texts: list[str]) -> None:
    first: dict[str, str] = {}
    for text in texts:
        if (twin := first.setdefault(loose_key(text).rstrip("."), text)) != text:
            source.warn_once(
                f"column {name!r} has both {twin!r} and {text!r}, which count as different"
            )
            return

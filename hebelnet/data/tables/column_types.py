"""Telling what a column holds."""

import itertools
import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hebelnet.data.readers.arrow_types import unmarked
from hebelnet.data.readers.numerals import AMOUNT, ANY_NUMBER, DURATION, matches, tidy
from hebelnet.data.tables import dates
from hebelnet.data.tables.table import Table
from hebelnet.data.tables.text import is_date, is_number, is_text, per_column

FEW = 10
PLAIN_NUMBER = r"-?((0|[1-9]\d{0,14})|\d+\.\d+)(e[-+]?\d+)?"  # and no code, such as 007
MAX_BINS = 128
COUNT, UNIT = r"\p{Sc}?-?\d+", r"( ?[\pL%]+)?"
OPEN_END = (
    rf"([<>≤≥]=?|under|over|below|above|less than|more than|up to|at least) ?{COUNT}{UNIT}"
    rf"|{COUNT}{UNIT} ?(\+|plus|more|(or|and) \pL+){UNIT}"
)
ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|key|index)$)|[a-z]I[dD]$")


def infer_types(sample: Table, names: Sequence[str]) -> dict[str, str]:
    """`infer_type` for each of these columns. Clear cases among the texts are settled at once."""
    texts = [name for name in names if is_text(sample.stored_type(name))]
    types: dict[str, str] = {}
    if (parsed := sample.source.parsed(sample.cells, texts)) is not None:
        clear = ~np.isinf(parsed).any(axis=1) & (parsed > np.floor(parsed)).any(axis=1)
        types = dict.fromkeys(itertools.compress(texts, clear), "number")
    tests = {"number": _unlike_numbers, "category": _unlike_words}
    if sample.source.options.date_format:  # whose dates may be all words
        del tests["category"]
    for kind, against in tests.items():
        if texts := [name for name in texts if name not in types]:
            text = sample.source.stacked(sample.cells, texts, pa.large_string())
            coded = text.dictionary_encode(null_encoding="encode")  # as a rule, most cells repeat
            unlike = against(unmarked(coded.dictionary, sample.markers))
            counts = per_column(unlike[np.asarray(coded.indices)], texts)
            types |= {name: kind for name in texts if not counts[name]}
    return {name: types.get(name) or infer_type(sample, name) for name in names}


def infer_type(sample: Table, name: str) -> str:
    """What a column holds: "number", "date" or "category".

    A column of numbers with a few words in it is one of numbers. Reading it then fails at the
    first word, which is better than learning each number as a category of its own.
    """
    if pa.types.is_dictionary(sample.stored_type(name)):
        return "category"
    if is_number(sample.type(name)):
        return "number"
    if is_date(sample.type(name)):
        return "date"
    text = tidy(sample.text(name)).drop_null()
    if not len(text):
        return "number"
    counted = pc.value_counts(text)
    cells, counts = counted.field("values"), np.asarray(counted.field("counts"))
    numbers = matches(cells, ANY_NUMBER)
    if _are_codes(cells, numbers) or _are_bins(cells):
        return "category"
    if matches(cells, DURATION).all():
        return "number"
    if not numbers.all() and _are_dates(cells, sample.source.options.date_format):
        return "date"
    words = counts[~numbers].sum()
    if words < counts[numbers].sum() and (words <= 0.05 * len(text) or words == 1):
        return "number"
    amounts = numbers | matches(cells, AMOUNT)
    strays = (~amounts).sum() <= 3 or counts[~amounts].sum() <= 0.05 * len(text)
    return "number" if amounts.sum() > FEW and strays else "category"


def index_columns(names: Sequence[str]) -> list[str]:
    """The first columns, if they have no name: pandas and R save their row labels so."""
    unnamed = (re.fullmatch(rf"Unnamed: ({i}|0(\.\d+)?)", name) for i, name in enumerate(names))
    return [match[0] for match in itertools.takewhile(bool, unnamed) if match]


def are_row_numbers(sample: np.ndarray) -> bool:
    """They may repeat, as after frames were joined end to end."""
    return bool((sample == np.floor(sample)).all())


def looks_like_ids(name: str, sample: np.ndarray, rows: int) -> bool:
    """Whole numbers, all different, and either named like an id or counting the rows."""
    if len(sample) < 2 * FEW or (sample != np.floor(sample)).any():
        return False
    distinct = len(np.unique(sample)) == len(sample)
    return distinct and bool(ID_NAME.search(name) or np.ptp(sample) < 1.5 * rows)


def _unlike_numbers(text: pa.Array) -> np.ndarray:
    """Which cells are neither missing nor plain numbers."""
    odd = np.asarray(text.is_valid()) & ~matches(text, PLAIN_NUMBER)
    rest = tidy(text.filter(odd))
    odd[odd] = np.asarray(rest.is_valid()) & ~matches(rest, PLAIN_NUMBER)
    return np.asarray(odd)


def _unlike_words(text: pa.Array) -> np.ndarray:
    """Which cells might be numbers or dates."""
    return matches(text, r"(?is).*(\pN|inf).*")


def _are_codes(cells: pa.Array, numbers: np.ndarray) -> bool:
    """As numbers, 007 would lose its zeros, and a card's number its last digits."""
    digits = matches(cells, r"\d+")
    if not digits.any() or (numbers & ~digits).any():
        return False
    return bool(matches(cells, r"0\d+").any() or matches(cells, r"\d{16,}").all())


def _are_bins(cells: pa.Array) -> bool:
    """Whole numbers, few enough to be categories, beside an open end such as <1 or 20+."""
    if len(cells) > MAX_BINS or not (ends := matches(cells, OPEN_END)).any():
        return False
    return bool((ends | matches(cells, rf"{COUNT}( ?(-|to) ?\d+)?{UNIT}|\D*")).all())


def _are_dates(cells: pa.Array, date_format: str | None) -> bool:
    some = cells[:100].to_pylist()
    return 2 * dates.best_formats(some, [*dates.ORDERS, date_format or "%Y-%m-%d"])[1] > len(some)

"""A column of text as numbers or dates, or an error that names the first cell that is neither."""

from typing import TYPE_CHECKING

import numpy as np

from hebelnet.data.dates import parse_date
from hebelnet.data.numerals import NUMBER, Notation, matches, parse_numbers, tidy
from hebelnet.data.reading import DATE_FORMATS, setting

if TYPE_CHECKING:
    from hebelnet.data.table import Table


def numbers_in(table: "Table", name: str, remedy: str) -> np.ndarray:
    text, notation = table.text(name), table.source.notation(name)
    if notation.doubtful == table.trained.decimal == ",":  # no cell here speaks for the point
        notation = notation._replace(doubtful=".,")
    numbers, words, ambiguous = parse_numbers(text, notation)
    if ambiguous.any() and (mark := table.trained.decimal):
        notation = Notation(mark, sign=notation.sign)
        table.source.notice(f"the numbers in {name!r} are read as in training (decimal {mark!r})")
        numbers, words, ambiguous = parse_numbers(text, notation)
    if ambiguous.any():
        cause = "has either a decimal mark or a thousands separator"
        table.refuse(name, ambiguous, f"{cause}; set {setting('decimal')} to '.' or ','")
    if not words.any():
        return numbers
    if notation.sign:
        cause = f" with {notation.sign!r} like the others; mend it, or set {setting('missing')}"
    elif matches(text, NUMBER["," if notation.mark == "." else "."])[words.argmax()]:
        cause = f" with the decimal mark {notation.mark!r}; mend it, or set {setting('decimal')}"
    else:
        cause = f"; mend it, or list it under {setting('missing')}{remedy}"
    table.refuse(name, words, f"is not a number{cause}")


def days_in(table: "Table", name: str) -> np.ndarray:
    """The readings that the column leaves possible must agree, or else training's decides."""
    coded = tidy(table.text(name)).dictionary_encode()
    places = np.asarray(coded.indices.fill_null(-1))
    readings, days = table.source.date_readings(name), []
    for i, cell in enumerate(coded.dictionary.to_pylist()):
        found = {parse_date(cell, reading) for reading in readings}
        if (len(found) > 1 or None in found) and (format := table.trained.date_format):
            day = parse_date(cell, format)
            if day is not None and (day in found or found == {None}):
                found = {day}
                table.source.notice(f"the dates in {name!r} are read as in training ({format})")
        if len(found) > 1 or None in found:
            cause = f"could be {' or '.join(readings)}" if len(found) > 1 else "is not a date"
            remedy = f"; mend it, or set {setting('date_format')} to {DATE_FORMATS}"
            table.refuse(name, places == i, cause + remedy)
        days.append(found.pop())
    return np.take([*days, np.nan], places)

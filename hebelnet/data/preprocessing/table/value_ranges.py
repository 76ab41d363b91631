"""What training saw of a column of numbers, by which to notice a later change of unit."""

import math
from dataclasses import dataclass

from hebelnet.data.tables.table import Table
from hebelnet.data.tables.text import is_text

FAR_SPANS = 3  # beyond either end, in lengths of training's range


@dataclass
class ValueRange:
    """The least and the greatest number in a column's training rows."""

    least: float
    most: float
    sign: str  # of a currency, or %

    @property
    def bounds(self) -> tuple[float, float]:
        """Numbers beyond these are far out. A column that was constant has no effect, so none."""
        margin = FAR_SPANS * (self.most - self.least) or math.inf
        return self.least - margin, self.most + margin


def check_sign(table: Table, name: str, before: str) -> None:
    """A sign that is merely gone, or a currency's that is merely added, is just a format."""
    sign = sign_in(table, name)
    if sign and sign != before and (before or sign == "%"):
        then = repr(before) if before else "no sign"
        effect = "5% is read as 0.05" if sign == "%" else "nothing is converted"
        table.source.notice(f"{name!r} has {sign!r}, but had {then} in training; {effect}")


def sign_in(table: Table, name: str) -> str:
    if table.format.all_plain or not is_text(table.type(name)):
        return ""
    return table.format.notation(name).sign

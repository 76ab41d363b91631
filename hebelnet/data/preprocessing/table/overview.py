"""The short table of a table's columns, and the warnings that go with it."""

import logging
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from hebelnet.core.errors import listing
from hebelnet.core.remedies import remedy
from hebelnet.data.preprocessing.statistics import ColumnStatistics
from hebelnet.data.readers.numerals import ANY_NUMBER, NO_NUMBER, matches
from hebelnet.data.readers.source import Source
from hebelnet.data.tables.categories import Categories, CategoryCounts
from hebelnet.data.tables.column_types import FEW

SHOWN = 24
MAX_LABELS = 1000
log = logging.getLogger("hebelnet")


@dataclass
class TargetSummary:
    """What a target has held so far. Of very many labels, only some are kept."""

    kind: str = "number"
    missing: int = 0
    labels: set[Any] = field(default_factory=set)

    def add(self, y: np.ndarray) -> None:
        if y.dtype.kind in "iuf":
            self.missing += int(np.isnan(y).sum())
            found = np.unique(y[~np.isnan(y)])
            self.labels.update(found[: FEW + 1].tolist(), found[-1:].tolist())
            return
        known = [label for label in y.ravel().tolist() if label is not None and label == label]
        self.missing += y.size - len(known)
        if any(isinstance(label, str | bytes | bool) for label in known):
            self.kind = "category"
        if len(self.labels) <= MAX_LABELS:
            self.labels.update(known)
        elif known and self.kind == "number":
            self.labels.update([min(known), max(known)])

    def __str__(self) -> str:
        if self.kind == "number" and len(self.labels) > FEW:
            return _range("number", min(self.labels), max(self.labels))
        if len(self.labels) > MAX_LABELS:
            return f"over {MAX_LABELS:,} values"
        return listing(sorted(self.labels, key=None if self.kind == "number" else str), FEW)


class Overview:
    """A line for each column, and warnings, to be shown once all rows have been seen."""

    def __init__(self) -> None:
        self.lines: list[tuple[str, str, str, str]] = []
        self.targets: dict[str, TargetSummary] = {}
        self.warnings: list[str] = []

    def count_targets(self, y: Mapping[str, np.ndarray]) -> None:
        for name, values in y.items():
            self.targets.setdefault(name, TargetSummary()).add(values)

    def add_numbers(self, name: str, kind: str, s: ColumnStatistics, i: int, is_id: bool) -> None:
        empty = s.missing[i] == s.rows
        about = "left out: empty" if empty else _range(kind, s.least[i], s.most[i])
        self.lines.append((name, kind, f"{int(s.missing[i]):,}", about))
        self.warnings += [_id_warning(name)] * is_id

    def add_column(self, name: str, kind: str, gaps: int, about: str) -> None:
        self.lines.append((name, kind, f"{gaps:,}", about))

    def add_index(self, name: str) -> None:
        self.lines.append((name, "number", "0", "left out: row numbers"))

    def add_categories(
        self, name: str, counts: CategoryCounts, categories: Categories, is_free_text: bool
    ) -> None:
        gaps, count = counts[None], len(counts) - (None in counts)
        about = f"{count:,} values, {'embedded' if categories.embedded else 'one-hot'}"
        if not any(categories.values):
            about = f"left out: {'no value repeats' if count else 'empty'}"
        self.lines.append((name, "category", f"{gaps:,}", about))
        if is_free_text:
            advice = "to learn from its words, give it the type text under columns"
            self.warnings.append(f"column {name!r} looks like free text; {advice}")
        elif count >= 2 * FEW and count > 0.9 * (counts.total() - gaps):
            self.warnings.append(_id_warning(name))

    def check_for_marker(self, name: str, counts: CategoryCounts) -> None:
        """One word among a few numbers is either a category like them, or marks a gap."""
        texts = [text for text in counts if text is not None]
        if len(texts) < 3 or sum(text.isalpha() for text in texts) > 2:  # spares a call of Arrow
            return
        numbers = matches(pa.array(texts, pa.string()), ANY_NUMBER)
        if numbers.sum() == len(texts) - 1 > 1:
            self.warnings.append(
                f"column {name!r} is taken for categories, as it has {texts[numbers.argmin()]!r} "
                f"among its numbers; if that stands for no value, {_mark_as_missing()}"
            )

    def show(self, source: Source) -> None:
        """Log it. In a wide table, the plain columns of numbers are the first to go unlisted."""
        targets = [(name, "target", f"{t.missing:,}", str(t)) for name, t in self.targets.items()]
        lines = self.lines + targets
        if len(lines) > SHOWN:
            by_interest = sorted(self.lines, key=lambda line: line[1:3] == ("number", "0"))
            shown = {*by_interest[: SHOWN // 2], *targets[:3]}
        else:
            shown = set(lines)
        rows = [("column", "type", "missing", "values"), *(line for line in lines if line in shown)]
        width = max(len(row[0]) for row in rows)
        text = [f"{name:{width}}  {kind:8}  {gaps:>7}  {about}" for name, kind, gaps, about in rows]
        if rest := Counter(line[1] for line in lines if line not in shown):
            text.append("and " + ", ".join(f"{n:,} more of type {k}" for k, n in rest.items()))
        log.info("%s", "\n".join(text))
        for warning in self.warnings:
            source.warn_once(warning)
        for name, target in self.targets.items():
            for label in target.labels:
                if isinstance(label, str) and label.lower() in NO_NUMBER:
                    advice = f"if it stands for no label, {_mark_as_missing()}"
                    source.warn_once(f"{label!r} counts as a class of {name!r}; {advice}")


def _id_warning(name: str) -> str:
    return f"column {name!r} looks like an id; if it is one, {remedy('id', 'list it under drop')}"


def _mark_as_missing() -> str:
    return remedy("missing", "list it under missing")


def _range(kind: str, least: float, most: float) -> str:
    if kind == "date":
        return " to ".join(str(np.datetime64(int(days // 1), "D")) for days in (least, most))
    return " to ".join(f"{x:,.0f}" if 1e4 <= abs(x) < 1e15 else f"{x:.5g}" for x in (least, most))

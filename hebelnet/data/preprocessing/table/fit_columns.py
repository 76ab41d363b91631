"""One pass over a table's training rows, to learn its columns and to show them."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa

from hebelnet.core.errors import InputError, SettingError, listing
from hebelnet.core.remedies import remedy
from hebelnet.data.preprocessing.statistics import ColumnStatistics
from hebelnet.data.preprocessing.table.columns import Columns
from hebelnet.data.preprocessing.table.overview import Overview
from hebelnet.data.preprocessing.table.value_ranges import ValueRange, sign_in
from hebelnet.data.provider import Provider, each_block, read_rows, sample_of
from hebelnet.data.readers.numerals import matches
from hebelnet.data.tables.categories import Categories, CategoryCounts
from hebelnet.data.tables.column_types import (
    are_row_numbers,
    index_columns,
    infer_types,
    looks_like_ids,
)
from hebelnet.data.tables.frames import as_table
from hebelnet.data.tables.ids import IdCollector
from hebelnet.data.tables.table import Table, joined
from hebelnet.data.tables.text import is_text
from hebelnet.data.tables.words import SIGN, WordCounts, is_free_text
from hebelnet.data.tables.zones import training_zone

LOOKED_AT, WORDY = 1000, rf"(?s).*((\pL\pM*\PL+\pL.*){{4}}|{SIGN}).*"


def fit_columns(
    data: Provider, given: Mapping[str, str], drop: Collection[str], known: Mapping[str, str]
) -> tuple[Columns, ColumnStatistics, list[np.ndarray]]:
    """The columns that tell something, the statistics of their numbers, and their codes' counts.

    `given` are the types that the user has stated, and `known` is empty or from `column_types`.
    """
    sample, given = _sample(data, given)
    stated, types = sample.source.options, dict(known) or _types(sample, given, drop)
    columns = Columns(types, {}, {}, list(stated.missing or ()), stated.decimal, None)
    hint = f"; if the column holds categories, {remedy('categories', 'say so under columns')}"
    numbers = columns.numbers(sample, hint)
    statistics, overview = ColumnStatistics(numbers), Overview()
    counts = {name: CategoryCounts() for name, kind in types.items() if kind == "category"}
    ids = {name: IdCollector() for name, kind in types.items() if kind == "id"}
    words = {name: WordCounts() for name, kind in types.items() if kind == "text"}
    collectors: dict[str, CategoryCounts | IdCollector | WordCounts] = {**counts, **ids, **words}
    for rows in each_block(data):
        table = columns.table(rows.x)
        statistics.add(columns.numbers(table, hint))
        overview.count_targets(rows.y)
        for name, seen in collectors.items():
            seen.add(table, table.source.require([name])[0])

    unnamed, constant = index_columns(sample.source.names), statistics.constant()
    places, kept, categories = columns.places, {}, {}
    for name, kind in types.items():
        if kind == "id":
            kept[name], columns.ids[name] = kind, ids[name].merged(name)
            overview.add_column(name, kind, ids[name].missing, f"{len(columns.ids[name]):,} values")
            continue
        if kind == "text":
            kept[name], columns.words[name] = kind, words[name].fitted()
            terms = len(columns.words[name].hashes)
            overview.add_column(
                name, kind, words[name].missing, f"{terms:,} words and pairs, hashed"
            )
            continue
        if kind == "category":
            fitted = Categories.fitted(sample.source, name, counts[name])
            is_wordy = name not in given and is_free_text(sample, name)
            overview.add_categories(name, counts[name], fitted, is_wordy)
            if name not in given:
                overview.check_for_marker(name, counts[name])
            if any(fitted.values):
                kept[name], categories[name] = kind, fitted
            continue
        i = places[name]
        if name not in given and name in unnamed and are_row_numbers(numbers[:, i]):
            overview.add_index(name)
            continue
        is_id = kind == "number" and looks_like_ids(name, numbers[:, i], statistics.rows)
        overview.add_numbers(name, kind, statistics, i, is_id)
        if statistics.missing[i] < statistics.rows:
            kept[name] = kind
        if kept.get(name) == "number":
            least = float(statistics.least[i])
            ends = least, least if constant[i] else float(statistics.most[i])
            columns.value_ranges[name] = ValueRange(*ends, sign_in(sample, name))
        if kept.get(name) == "date" and (zone := training_zone(sample, name)):
            columns.zones[name] = zone
    overview.show(sample.source)
    if not kept:
        raise InputError(f"{sample.source.name} has no column to learn from")
    statistics.keep([i for i, name in enumerate(columns.owners) if name in kept])
    columns.note_targets(overview, sample)
    columns.date_format = stated.date_format or _date_order(sample, kept)
    columns = replace(columns, types=kept, categories=categories)
    return columns, statistics, [c.counts_by_code(counts[name]) for name, c in categories.items()]


def column_types(data: Provider, given: Mapping[str, str], drop: Collection[str]) -> dict[str, str]:
    return _types(*_sample(data, given), drop)


def text_columns(data: Provider, given: Mapping[str, str], drop: Collection[str]) -> list[str]:
    some, _ = _sample(data, {}, brief=True)  # which rules out most tables far sooner
    some = some[np.arange(0, len(some), -(-len(some) // LOOKED_AT))]
    names = [name for name in some.columns if is_text(some.stored_type(name))]
    if not (
        names and matches(some.source.stacked(some.cells, names, pa.large_string()), WORDY).any()
    ):
        return []
    sample, given = _sample(data, given)
    inferred = (
        n for n, k in _types(sample, given, drop).items() if k == "category" and n not in given
    )
    return [name for name in inferred if is_free_text(sample, name)]


def _sample(
    data: Provider, given: Mapping[str, str], brief: bool = False
) -> tuple[Table, dict[str, str]]:
    """Rows from all over the table, and the `given` types under its spelling of their names."""
    width = len(as_table(read_rows(data, 0, 1).x).columns)
    sample = joined([as_table(rows.x)[some] for rows, some in sample_of(data, width, brief)])
    names = sample.source.named_by("columns", list(given))
    return sample, dict(zip(names, given.values(), strict=True))


def _date_order(sample: Table, types: Mapping[str, str]) -> str | None:
    """Such as "day first", if the dates that are written in an order agree on one."""
    texts = [name for name, kind in types.items() if kind == "date" and is_text(sample.type(name))]
    each = [sample.format.date_orders(name) for name in texts]
    orders = {possible[0] for possible in each if len(possible) == 1}
    return orders.pop() if len(orders) == 1 else None


def _types(sample: Table, given: Mapping[str, str], drop: Collection[str]) -> dict[str, str]:
    dropped = set(sample.source.named_by("drop", list(drop)))
    kept = [name for name in sample.columns if name not in dropped]
    if idle := given.keys() - kept:
        cause = "which is not an input, but dropped, a target, the weights or the group"
        raise SettingError(f"columns names {listing(idle)}, {cause}", "columns")
    inferred = infer_types(sample, [name for name in kept if name not in given])
    return {name: given.get(name) or inferred[name] for name in kept}

"""Holding rows out for validation."""

import logging
import math
from collections.abc import Iterable, Iterator
from typing import Any, Literal, cast, get_args

import numpy as np

from hebelnet.backends.sparse import is_scipy
from hebelnet.core.errors import InputError, is_number, require, require_choice, require_count
from hebelnet.core.remedies import remedy
from hebelnet.data import old_splits
from hebelnet.data.provider import Name, Provider, blocks_of, read_rows
from hebelnet.data.subset import Subset, weighted_rows
from hebelnet.data.tasks import MAX_WHOLE_CLASSES
from hebelnet.data.time_split import periods_of

Split = Literal["stratified", "random", "ordered"]
LARGE_CELLS = 1 << 28
LARGE_ROWS = 1 << 24
MAX_STRATA = 1000  # more different numbers than this are no classes, even if whole
MAX_COLUMNS = 32
READ_ROWS = 1 << 16
log = logging.getLogger("hebelnet")


def hold_out(
    data: Provider,
    validation: float = 0.1,
    split: Split = "stratified",
    seed: int = 0,
    *,
    time: Name | None = None,
) -> tuple[Provider, Provider]:
    """The training rows and the validation rows, which are the part `validation` of `data`.

    "stratified" takes that part of each class, or of each tenth of a numeric target's range, and
    "ordered" takes the last rows. If the provider has groups, whole groups are taken: at random,
    or the last to appear. Nothing is copied, and rows keep their order. Rows of weight 0 are in
    neither part. With `time`, an input column of dates or numbers, the latest rows are taken.
    """
    require(isinstance(data, Provider), "data", type(data), "a provider: DataProvider(x, y)")
    ok = is_number(validation) and 0 < validation < 1
    require(ok, "validation", validation, "a fraction between 0 and 1")
    require_choice("split", split, get_args(Split))
    require_count("seed", seed, least=0)
    whole, data = data, weighted_rows(data)
    rng, wanted = np.random.default_rng([seed, 1]), max(1, round(validation * len(data)))
    held = np.zeros(len(data), bool)
    if time is not None:
        require(split != "random", "split", split, "left out when time is given")
        held = periods_of(data, time, np.array([1 - validation])) > 0
    elif len(data) < 2:
        pass
    elif data.read_groups(0, 1) is not None:
        held = _by_group(data, wanted, None if split == "ordered" else rng)
    elif split == "ordered":
        held[-wanted:] = True
    elif blocks := _large_blocks(data, validation):
        log.info("holding out whole blocks from all over the data, so that they are read alone")
        for i in np.flatnonzero(_evenly(len(blocks), round(validation * len(blocks)), rng)):
            held[slice(*blocks[i])] = True
        for codes in _classes(data):
            _share_out(codes, held, validation, rng)
    else:
        held = _stratified(list(strata(data)) if split == "stratified" else [], held, wanted, rng)
    if held.all() or not held.any():
        advice = remedy("fraction", "use another fraction, or 0 for no validation")
        raise InputError(
            f"validation: {validation} of {len(data):,} rows leaves one part empty; {advice}"
        )
    parts = Subset(data, ~held), Subset(data, held)
    if time is None and not old_splits.in_force():
        for place, part in enumerate(parts):
            part.origin = place, whole, validation, split, seed
    return parts


def split_again(part: Provider) -> Provider:
    """The rows that the first release gave in place of these, if its splits are in force.

    A program calls `hold_out` before `train` can tell whose run it resumes.
    """
    if not (old_splits.in_force() and isinstance(part, Subset) and part.origin):
        return part
    i, whole, *settings = part.origin
    old = cast(Subset, hold_out(old_whole := split_again(whole), *settings)[i])
    if old_whole is whole and np.array_equal(old.chosen, part.chosen):
        return part
    if not i:
        log.warning("the run goes on with its own split; `hold_out` now holds out other rows")
    old.batch_size, old.shuffle, old.stream = part.batch_size, part.shuffle, part.stream
    return old


def _large_blocks(data: Provider, fraction: float) -> list[tuple[int, int]]:
    """The blocks of a file so large that scattered validation rows would cost a pass of its own."""
    x = read_rows(data, 0, 1).x
    width = math.prod(x.shape[1:]) if hasattr(x, "shape") else len(getattr(x, "columns", x))
    if (
        data.in_memory
        or is_scipy(x)
        or (len(data) * width < LARGE_CELLS and len(data) < LARGE_ROWS)
    ):
        return []
    blocks = blocks_of(data, 1 + (1 << 18) // max(1, width))
    return blocks if len(blocks) * min(fraction, 1 - fraction) >= 4 else []


def _share_out(
    codes: np.ndarray, held: np.ndarray, fraction: float, rng: np.random.Generator
) -> None:
    """Mend the split for a class that fills few blocks, by holding out one run of its rows."""
    sizes, shares = np.bincount(codes), np.bincount(codes[held], minlength=codes.max() + 1)
    for code in np.flatnonzero(
        (shares < sizes * fraction / 3) | (shares > sizes * (1 + fraction) / 2)
    ):
        rows = np.flatnonzero(codes == code)
        count = min(round(fraction * len(rows)), len(rows) - 1)
        first = rng.integers(len(rows) - count + 1)
        held[rows] = False
        held[rows[first : first + count]] = True


def _stratified(
    columns: list[np.ndarray], held: np.ndarray, wanted: int, rng: np.random.Generator
) -> np.ndarray:
    order = np.lexsort([rng.permutation(len(held)), *columns])
    held[order] = _evenly(len(held), wanted, rng)
    for codes in columns:  # training must see every class, however rare
        first = np.unique(codes, return_index=True)[1]
        held[first[np.bincount(codes, ~held) == 0]] = False
    if not held.any():
        raise InputError(
            "no row could be held out for validation, as each one drawn is alone in its class; "
            f"check the target, or {remedy('no validation', 'set validation to 0')}"
        )
    return held


def _evenly(total: int, wanted: int, rng: np.random.Generator) -> np.ndarray:
    chosen = np.zeros(total, bool)
    chosen[(np.arange(wanted) * total + rng.integers(total)) // wanted] = True
    return chosen


def strata(data: Provider) -> Iterator[np.ndarray]:
    """For each target column, each row's class or tenth."""
    for y in _target_columns(data):
        if y.dtype.kind in "iuf":
            known = np.unique(y[~np.isnan(y)])
            if len(known) > min(MAX_STRATA, len(y) // 4 + 10) or (known % 1).any():
                y = np.searchsorted(np.nanquantile(y, np.arange(1, 10) / 10), y)
        yield numbered([y])


def _classes(data: Provider) -> Iterator[np.ndarray]:
    """The codes of each target column of classes: text, or whole numbers, few or without gaps."""
    for y in () if old_splits.in_force() else _target_columns(data):
        if y.dtype.kind not in "biuf":
            yield numbered(np.array_split(y, 1 + len(y) // READ_ROWS))
            continue
        known = np.unique(y[y == y]).astype(float)
        few = len(known) <= (MAX_STRATA if (np.diff(known) == 1).all() else MAX_WHOLE_CLASSES)
        if few and not (known % 1).any():
            yield np.searchsorted(known, y)


def _target_columns(data: Provider) -> Iterator[np.ndarray]:
    blocks = [data.read_targets(*block) for block in blocks_of(data, READ_ROWS)]
    columns = []
    for name in blocks[0]:
        y = np.concatenate([block[name] for block in blocks]).reshape(len(data), -1)
        columns += [y.argmax(axis=1)] if y.shape[1] > MAX_COLUMNS else list(y.T)
    for y in columns[:MAX_COLUMNS]:
        numbers = y.dtype == object and not any(isinstance(label, str | bytes) for label in y)
        yield y.astype(float) if numbers else y


def group_numbers(data: Provider) -> np.ndarray:
    """Each row's group, counted from 0."""
    return numbered(data.read_groups(*block) for block in blocks_of(data, READ_ROWS))


def _by_group(data: Provider, wanted: int, rng: np.random.Generator | None) -> np.ndarray:
    groups = group_numbers(data)
    sizes = np.bincount(groups)
    if len(sizes) < 2:
        raise InputError("all rows are in one group, so none can be held out for validation")
    order = rng.permutation(len(sizes)) if rng else np.arange(len(sizes))[::-1]

    def first_of(order: np.ndarray) -> np.ndarray:
        count = 1 + abs(np.cumsum(sizes[order])[: len(sizes) - 1] - wanted).argmin()
        return np.isin(groups, order[:count])

    held, classes = first_of(order), list(_classes(data)) if rng else []
    if all(np.bincount(codes, ~held).all() for codes in classes):
        return held
    # Of the groups that have a class, the one that would be taken last stays in training.
    ranks, staying = np.argsort(order)[groups], np.zeros(len(sizes), bool)
    for codes in classes:
        last = np.zeros(codes.max() + 1, int)
        np.maximum.at(last, codes, ranks)
        for code in np.argsort(np.bincount(codes)):
            if not staying[ranks[codes == code]].any():
                staying[last[code]] = True
    return held if staying.all() else first_of(order[~staying])


def numbered(blocks: Iterable[Any]) -> np.ndarray:
    """A number for each label, by first appearance, so that renaming changes no split."""
    seen: dict[Any, int] = {}
    parts = []
    for y in blocks:
        labels = y.tolist() if y.ndim == 1 else map(tuple, y.reshape(len(y), -1).tolist())
        numbers = [seen.setdefault(v if v == v else None, len(seen)) for v in labels]
        parts.append(np.array(numbers, np.int32))
    return np.concatenate(parts)

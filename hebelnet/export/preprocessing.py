"""The graph from raw columns to the numbers that the first layer reads: `Preprocessing.encode`."""

import logging
import unicodedata
from typing import Any

import numpy as np

from hebelnet.core.errors import InputError
from hebelnet.core.spelling import NO_TEXT, TRUTH, single_spaced, value_key
from hebelnet.data import Preprocessing
from hebelnet.data.preprocessing.bypass import LEAST_EXPOSURE, Bypass
from hebelnet.data.preprocessing.scaling import CLIP, Scaler
from hebelnet.data.preprocessing.table.columns import Columns
from hebelnet.data.tables import dates
from hebelnet.data.tables.cells import numeric_markers
from hebelnet.data.tables.ids import Ids
from hebelnet.export.graph import Shape, Value, node, side_by_side
from hebelnet.layers.embeddings.piecewise_linear import ramp

NULLS = ("None", "nan", "<NA>", "NaT")  # ONNX Runtime calls `str` on whatever it is given as text
log = logging.getLogger("hebelnet")


class Inputs(dict[str, tuple[Value, Shape]]):
    """The graph's inputs by name. The members of an ensemble share them."""

    def declare(self, name: str, dtype: Any, *shape: int) -> Value:
        value, known = self.setdefault(name, (Value("", [], dtype), ["rows", *shape]))
        if value.dtype != dtype or list(known[1:]) != list(shape):
            raise InputError(f"cannot export an ensemble whose members read {name!r} differently")
        return value


def encoded(preprocessing: Preprocessing, inputs: Inputs, array_type: Any) -> Value:
    table, scaler, whitener = preprocessing.table, preprocessing.scaler, preprocessing.whitener
    codes: list[Value] = []
    if table and scaler:
        numbers = _numbers(table, inputs)
        dense = _scaled(x := side_by_side(numbers), scaler) if numbers else []
        for name, categories in table.categories.items():
            code = _codes(table, name, inputs.declare(name, object)).with_axis()
            one_hot = node("Equal", code, np.arange(1, len(categories.values) + 1))
            (codes if categories.embedded else dense).append(
                code if categories.embedded else one_hot
            )
        for name, ids in table.ids.items():
            codes.append(_id_codes(ids, inputs.declare(name, object)).with_axis())
    else:
        pixels = preprocessing.scale == "pixels"
        x = inputs.declare("x", np.uint8 if pixels else array_type, preprocessing.raw_width)
        dense = _scaled(x, scaler) if scaler else [x.astype(np.float32) / 255 if pixels else x]
    dense, codes = ([part.astype(np.float32) for part in parts] for parts in (dense, codes))
    if bypass := preprocessing.bypass:
        width = (
            scaler.width + (table.one_hot_width if table else 0)
            if scaler
            else preprocessing.raw_width
        )
        dense = [side_by_side(dense) * ~np.isin(range(width), preprocessing.bypassed_columns)]
        raw = x.astype(float) / (255 if x.dtype == np.uint8 else 1)
        codes += [part.astype(np.float32) for part in _bypassed(raw, bypass)]
    if preprocessing.padding:
        width, row = preprocessing.padding, side_by_side(dense or codes[:1])
        padded = node("Pad", row, np.array([0, 0, 0, width]))
        dense = [padded if dense else padded.columns(1)]
    if whitener:
        centered = side_by_side(dense).astype(float) - whitener.mean
        dense = [centered.astype(np.float32) @ whitener.matrix]
    return side_by_side(dense + codes)


def needs_float64(preprocessing: Preprocessing) -> bool:
    return bool(preprocessing.scaler and preprocessing.scaler.is_far_from_zero)


def _numbers(table: Columns, inputs: Inputs) -> list[Value]:
    """Declares all columns, so that they stand in the table's order."""
    parts = []
    for name, kind in table.types.items():
        x = inputs.declare(name, object if kind in ("category", "id") else float).with_axis()
        if kind == "date":
            parts += _date_features(x / dates.DAY)
        elif kind == "number":
            for marker in sorted(numeric_markers(table.missing)):
                x = node("Where", x == marker, np.nan, x)
            parts.append(x)
    return parts


def _date_features(days: Any) -> list[Value]:
    turns = days / [365.2425, 7, 1]
    angles = 2 * np.pi * (turns - np.floor(turns))
    # The cosine as a sine, which more runtimes have in float64.
    waves = np.sin(side_by_side([angles, np.pi / 2 - angles]))
    return [days, node("Where", np.isnan(waves), 0.0, waves)]


def _scaled(x: Any, scaler: Scaler) -> list[Value]:
    missing = np.isnan(x)
    z = (node("Where", missing, scaler.median, x) - scaler.center) * scaler.gain
    z = node("Clip", z, -scaler.limit, scaler.limit).astype(np.float32)
    if scaler.clip:
        z = z / np.sqrt(1 + z * z / CLIP**2)
    parts = [z, node("Gather", missing, scaler.flagged, axis=1)] if len(scaler.flagged) else [z]
    if scaler.copies:
        parts += _scaled(node("Gather", x, scaler.copied, axis=1), scaler.copies)
    return parts


def _bypassed(numbers: Any, bypass: Bypass) -> list[Value]:
    """See `Bypass.encode`. A missing or negative offset gives NaN, as a graph cannot refuse it."""
    parts: list[Any] = []
    u = []
    if bypass.offset is not None:
        exposure = numbers.columns(bypass.offset, bypass.offset + 1) / bypass.mean_offset
        parts.append(np.where(exposure >= 0, np.log(np.maximum(exposure, LEAST_EXPOSURE)), np.nan))
    for i, place in enumerate(bypass.monotone.tolist()):
        x = numbers.columns(place, place + 1)
        x = node("Where", np.isnan(x), bypass.median[i], x)
        parts.append(ramp(x, bypass.middle[i], bypass.slope[i]))
        u.append(parts[-1] @ bypass.shares[i, :, None] + 0.5)
    for i, j in bypass.pairs:
        parts += [u[i] * u[j] - 0.25, 0.25 - (1 - u[i]) * (1 - u[j])]
    return parts


def _codes(table: Columns, name: str, text: Value) -> Value:
    """ONNX cannot tidy text. So the usual spellings are listed, each with the code it gets here."""
    categories = table.categories[name]
    spellings = {*NO_TEXT, *table.missing}
    for value in filter(None, categories.values):
        spellings |= _spellings(value)
    keys = sorted({form for key in spellings for form in (key, f" {key}", f"{key} ")})
    cells = table.table({name: np.array(keys, object)})
    codes = dict(zip(keys, categories.codes(cells, name)[0].tolist(), strict=True))
    codes |= {key: codes[""] for key in NULLS if key not in categories.values}
    if "None" in categories.values:
        log.warning('%r has the category "None", so give "" and not None where it is missing', name)
    return _label_codes(text, [*codes], [*codes.values()])


def _id_codes(ids: Ids, text: Value) -> Value:
    """Whole numbers are also listed as floats, which one gap makes of them in a frame."""
    keys, floats = ids.values(), [f"{number}.0" for number in ids.numbers.tolist()]
    return _label_codes(text, keys + floats, [*range(1, len(keys) + 1), *range(1, len(floats) + 1)])


def _label_codes(text: Value, keys: list[str], codes: list[int]) -> Value:
    """Any other text gets 0."""
    keys, codes = keys or [""], codes or [0]
    return node("LabelEncoder", text, keys_strings=keys, values_int64s=codes, default_int64=0)


def _spellings(value: str) -> set[str]:
    """How a category may be written by hand, or by `str` for a value of another type."""
    key = value_key(value)
    forms = {value, key, single_spaced(value), unicodedata.normalize("NFD", value)}
    forms |= {word for word, digit in TRUTH.items() if digit == key}
    forms |= {f"{key}.0"} if key.removeprefix("-").isdecimal() else set()
    forms |= {key.replace("T", " "), key.removesuffix("T00:00:00")}
    for low, high in (form.split(" to ") for form in [*forms] if form.count(" to ") == 1):
        bins = f"({low}, {high}]", f"[{low}, {high})"  # as `cut` of pandas writes them
        forms |= {each for each in bins if value_key(each) == key}
    cases = str, str.lower, str.upper, str.title, str.capitalize
    return {case(form) for form in forms for case in cases}
